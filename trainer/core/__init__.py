"""What every stage shares: params, labels, file formats and errors. No Paddle."""
