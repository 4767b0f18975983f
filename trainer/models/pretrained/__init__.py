"""Finding pretrained weights, and converting them."""
