"""Devices, precision, processes and CPU kernels."""
