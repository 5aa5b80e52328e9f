"""Kernels of the operators that are neither element-wise formulas nor matrix products."""
