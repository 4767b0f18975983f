"""The names of build.py, for the modules that still import them from here."""

from .build import build_backbone, frozen_layers, layers_by_depth

__all__ = ["build_backbone", "frozen_layers", "layers_by_depth"]
