"""Which split each image goes to."""
