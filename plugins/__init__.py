"""Your own parts. See docs/extending.md."""
