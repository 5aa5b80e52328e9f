"""Comparison, diagnosis, calibration and plots. Each module is imported on its own, when needed."""
