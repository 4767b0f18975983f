"""Putting a model to use: predicting and exporting."""
