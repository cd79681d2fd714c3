"""Exact fits of overlapping cells, blended into one function."""
