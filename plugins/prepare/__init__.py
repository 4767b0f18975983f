"""Your own parts for the prepare stage, which reruns when a file in this folder changes."""
