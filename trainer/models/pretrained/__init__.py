"""Finding pretrained weights, and converting them. No Paddle."""
