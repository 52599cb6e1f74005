"""Judging the low-precision calls of a running PyTorch model. Only `entry` is imported without PyTorch."""
