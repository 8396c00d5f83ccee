"""The algorithms, and the parts from which a new one describes itself."""

from torchlin.algorithms.any_torch import Torch
from torchlin.algorithms.filters import PCR, GradientFlow, SpectralFilter
from torchlin.algorithms.gd import GD
from torchlin.algorithms.plan import Knob, Loop, Plan, Scales
from torchlin.algorithms.ridge import OLS, Ridge
from torchlin.algorithms.sgd import SGD, MultiEpochSGD, TailSGD
from torchlin.data.batches import Batches

__all__ = [
    "GD", "OLS", "PCR", "SGD", "Batches", "GradientFlow", "Knob", "Loop", "MultiEpochSGD", "Plan", "Ridge",
    "Scales", "SpectralFilter", "TailSGD", "Torch",
]  # fmt: skip
