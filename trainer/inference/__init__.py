"""The one inference loop, and the cache of frozen features."""
