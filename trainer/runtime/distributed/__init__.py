"""Several training processes, and their collectives."""
