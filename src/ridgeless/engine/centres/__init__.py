"""Least squares over all rows with fewer centres: (KᵀWK + ridge·Kₘₘ) α = KᵀWy, where K is rows × centres."""
