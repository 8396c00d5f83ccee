"""Full-batch gradient descent."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from torchlin.algorithms.plan import Knob, Loop, Plan, Scales, parse_step
from torchlin.data.batches import Batches
from torchlin.data.modes import Needs
from torchlin.settings import count
from torchlin.theory import bounds, contours
from torchlin.theory.forms import Filter


def _gain(mu: Tensor, t: Tensor, lr: float) -> Tensor:
    """(1 − (1 − ημ)^t)/μ."""
    h = lr * mu
    return torch.where(h < 1, -torch.expm1(t * torch.log1p(-h)), 1 - (1 - h) ** t) / mu


@dataclass(frozen=True, kw_only=True)
class GD:
    """w ← w − (η/n) Xᵀ(Xw − y), with η = `lr`."""

    lr: float | str = "0.5/trace"
    steps: int | str = "8n"
    needs: ClassVar[Needs] = "span"

    def __post_init__(self) -> None:
        parse_step("algo.lr", self.lr)
        count("algo.steps", self.steps, 1, low=0)

    def plan(self, scales: Scales) -> Plan:
        lr, steps = scales.step(self.lr), count("algo.steps", self.steps, scales.n, low=0)
        covering = bounds.gd_upper_ridge_type, bounds.gd_lower, bounds.gd_upper_sgd_type
        return Plan(
            Loop(partial(torch.optim.SGD, lr=lr), Batches(scales.n, scales.n, epochs=steps), lanes=True),
            Filter(partial(_gain, lr=lr), steps, partial(contours.descent, lr=lr), lr),
            {bound.__name__: partial(bound, lr=lr) for bound in covering},
            1 / (lr * steps) if steps else math.inf,
        )

    def knob(self, scales: Scales) -> Knob:
        oscillates = scales.step(self.lr) * scales.gram > 1 + 1e-12  # Then the risk has no single valley.
        every = range(1, 257) if oscillates else ()
        return Knob("steps", 1, 8 * scales.n, (1, 1e100), integer=True, also=every, path=True)
