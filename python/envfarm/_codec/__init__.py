"""Conversions between Python values and plain data, which trainers and workers both use."""
