"""Methods that solve (K + ridge)·α = y."""
