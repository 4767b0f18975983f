"""Checkpoints, run folders and resuming."""
