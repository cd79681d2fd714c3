"""Dense linear algebra in tiles. Knows nothing of kernels."""
