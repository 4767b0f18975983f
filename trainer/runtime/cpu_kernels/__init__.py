"""Fast stand-ins for Paddle's slow CPU kernels."""
