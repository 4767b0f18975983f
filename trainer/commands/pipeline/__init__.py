"""The four stages, and what each checks before it starts."""
