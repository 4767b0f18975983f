"""What every package shares: params, labels, files and errors. No Paddle."""
