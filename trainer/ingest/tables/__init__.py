"""A label file of any format, as rows. No Paddle."""
