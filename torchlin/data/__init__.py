"""From a spectrum and a seed to a sample."""

from torchlin.data.sample import Sample
from torchlin.data.source import draw

__all__ = ["Sample", "draw"]
