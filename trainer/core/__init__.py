"""What every folder shares: params, labels, paths, files and errors. No Paddle."""
