"""From a pack to batches of pixels. No Paddle."""
