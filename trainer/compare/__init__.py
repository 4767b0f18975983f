"""Runs against each other. No Paddle."""
