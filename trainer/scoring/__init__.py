"""Top-k and attribute metrics, in NumPy. No Paddle."""
