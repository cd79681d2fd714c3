"""Gaussian processes: kernel machines whose kernel and noise are learned by marginal likelihood."""
