"""Oarlock trains image classifiers and attribute recognisers on PaddlePaddle, as a DVC pipeline."""

__version__ = "0.1.0"
