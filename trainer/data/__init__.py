"""From a pack to augmented batches. No Paddle."""
