"""Kernels that read and print numbers."""
