"""Trying this machine on small made-up runs."""
