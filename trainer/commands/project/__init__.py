"""Writing and upgrading a project. No Paddle."""
