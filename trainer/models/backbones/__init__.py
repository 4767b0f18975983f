"""The backbones: a file for each family, `registry` for their types, and common layers."""
