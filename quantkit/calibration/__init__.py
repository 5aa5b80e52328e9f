"""Choosing quantization parameters from data. Each module is imported on its own, when needed."""
