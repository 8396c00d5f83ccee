"""An optimizer and a scheduler that work on any linear model."""

from torchlin.optim.halving import HalvingLR
from torchlin.optim.ridge_cg import RidgeCG

__all__ = ["HalvingLR", "RidgeCG"]
