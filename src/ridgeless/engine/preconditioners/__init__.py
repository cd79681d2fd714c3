"""Cheap approximations of A⁻¹."""
