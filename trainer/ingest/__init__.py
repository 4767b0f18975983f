"""From a user's files to a pack. No Paddle."""
