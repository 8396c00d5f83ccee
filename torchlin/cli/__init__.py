"""Hydra in, typed objects out. The only code that sees a DictConfig."""
