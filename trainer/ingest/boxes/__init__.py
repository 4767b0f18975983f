"""Box files of any format, as tables whose rows each have a box. No Paddle."""
