"""What a run shows: the console, train.log and VisualDL."""
