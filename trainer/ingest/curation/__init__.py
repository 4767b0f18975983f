"""What a person decided about the data, in curation/: corrected labels and a pinned split."""
