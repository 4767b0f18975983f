"""The families of backbones, and the Paddle layers that they are made of."""
