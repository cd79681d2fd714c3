"""Which rows belong together, so that one of them would give another's target away."""
