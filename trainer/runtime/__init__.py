"""The device, precision, start-up and fingerprints."""
