"""Checks of the usable images."""
