"""The pipeline's code. Every __init__ stays empty, so that a light module never loads Paddle."""
