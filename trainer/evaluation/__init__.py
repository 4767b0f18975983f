"""Scores of a trained model, and the decisions that ship with it."""
