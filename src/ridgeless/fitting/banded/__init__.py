"""Banded ridge: each target weighs the terms of a kernel's sum for itself."""
