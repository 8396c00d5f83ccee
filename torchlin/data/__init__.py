"""From a spectrum and a seed to a sample."""

from torchlin.data.modes import draw
from torchlin.data.sample import Sample

__all__ = ["Sample", "draw"]
