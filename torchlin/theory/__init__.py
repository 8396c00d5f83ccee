"""Bounds, exact risk and predicted risk: pure functions, with no I/O."""
