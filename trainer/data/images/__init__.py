"""Finding and decoding photos. No Paddle."""
