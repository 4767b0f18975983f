"""In no package, so that a new number alone reruns no stage."""

__version__ = "0.3.0"
