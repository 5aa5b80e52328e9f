"""Kernels that gather figures about a tensor, for comparing and calibrating."""
