"""The device, precision, processes and the one inference loop."""
