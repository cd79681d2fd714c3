"""Gaussian processes in linear time: Vecchia's approximation, on top of a few hundred centres.

The centres carry the function's broad shape exactly, and each row's neighbours carry what they leave.
"""
