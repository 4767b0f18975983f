"""A file in templates/ here takes the place of the report's template of that name."""
