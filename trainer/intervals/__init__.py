"""Confidence intervals of scores. No Paddle."""
