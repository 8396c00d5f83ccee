"""Bounds and predicted risk: pure functions of a form and a spectrum, in NumPy and SciPy."""
