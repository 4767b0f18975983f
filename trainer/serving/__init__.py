"""Putting a model to use: predict, score, export and board."""
