"""A fitted model, as a frozen value, and its parts."""
