"""Your own parts for the evaluate stage, which reruns when a file in this folder changes."""
