"""Kernels that compute each element on its own: a formula on `Lanes`, and one loop for them all."""
