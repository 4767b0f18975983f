"""The packed data set: its format, read and written. No Paddle."""
