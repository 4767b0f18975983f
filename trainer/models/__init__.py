"""Backbones, the head, starting weights and the saved model folder."""
