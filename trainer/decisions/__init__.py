"""From logits to answers. No Paddle."""
