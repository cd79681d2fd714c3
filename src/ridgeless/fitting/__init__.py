"""Plain functions from training data to a `Model`."""
