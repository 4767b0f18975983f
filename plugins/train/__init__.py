"""Your own parts for the train stage, which reruns when a file in this folder changes."""
