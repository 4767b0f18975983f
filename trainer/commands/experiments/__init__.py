"""Runs against each other. Only --rescore loads Paddle."""
