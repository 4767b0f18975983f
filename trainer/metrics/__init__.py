"""Scores and their intervals. No Paddle."""
