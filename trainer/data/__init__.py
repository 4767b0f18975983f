"""Decoding images, the packed format, augmentation and loading."""
