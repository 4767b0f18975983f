"""The parts of `guess`: which files hold the labels, and which column plays which part."""
