"""The HTML page and the Markdown summary. No Paddle."""
