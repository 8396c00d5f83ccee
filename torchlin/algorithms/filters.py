"""Spectral filters that have no training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from torchlin.algorithms.plan import Knob, Plan, Scales
from torchlin.data.modes import Needs
from torchlin.settings import SettingError, function, real, whole
from torchlin.theory import contours
from torchlin.theory.forms import Filter


@dataclass(frozen=True, kw_only=True)
class PCR:
    """Least squares on the sample's top principal components. Step k of its curve uses k of them."""

    components: int = 10
    needs: ClassVar[Needs] = "span"

    def __post_init__(self) -> None:
        whole("algo.components", self.components, low=0)

    def plan(self, scales: Scales) -> Plan:
        def gain(mu: Tensor, k: Tensor) -> Tensor:
            return (torch.arange(len(mu), device=mu.device) < k) / mu

        k = int(min(whole("algo.components", self.components, low=0), scales.n, scales.d))  # There are no more.
        return Plan(form=Filter(gain, k), regularisation=scales.eigenvalue(k) if k else math.inf)

    def knob(self, scales: Scales) -> Knob:
        rank = min(scales.n, scales.d)
        return Knob("components", 1, rank, (1, rank), integer=True, path=True)


@dataclass(frozen=True, kw_only=True)
class GradientFlow:
    """GD as η → 0 with ηt = `time`. Step t of its curve is at time t, and the last step at `time`."""

    time: float = 100.0
    needs: ClassVar[Needs] = "span"

    def __post_init__(self) -> None:
        real("algo.time", self.time)

    def plan(self, scales: Scales) -> Plan:
        time = float(self.time)
        form = Filter(
            lambda mu, t: -torch.expm1(-t.clamp(max=time) * mu) / mu,
            whole("algo.time", np.ceil(time), low=0),
            lambda t: contours.flow(np.minimum(t, time)),
        )
        return Plan(form=form, regularisation=1 / time if time else math.inf)

    def knob(self, scales: Scales) -> Knob:
        return Knob("time", 1 / scales.trace, 4 * scales.n / scales.trace)


@dataclass(frozen=True, kw_only=True)
class SpectralFilter:
    """The estimate Xᵀ U g(μ) Uᵀ y/n for a user's g = `gain(mu, penalty)`. Ridge's is 1/(mu + penalty).

    `mu` is a tensor of one trial's positive eigenvalues of XXᵀ/n, descending. Studies tune `penalty`.
    """

    gain: str | Callable[[Tensor, float], Tensor]
    penalty: float = 1e-3
    needs: ClassVar[Needs] = "span"

    def __post_init__(self) -> None:
        function("algo.gain", self.gain, {})
        real("algo.penalty", self.penalty, low=-1e100)

    def plan(self, scales: Scales) -> Plan:
        def gain(mu: Tensor, t: Tensor) -> Tensor:
            g = torch.as_tensor(function("algo.gain", self.gain, {})(mu.clone(), self.penalty)).to(mu)
            if g.shape != mu.shape:
                raise SettingError(f"algo.gain returned the shape {tuple(g.shape)}. Return one gain for each mu.")
            return g.expand(len(t), -1)

        return Plan(form=Filter(gain), regularisation=self.penalty)

    def knob(self, scales: Scales) -> Knob:
        return Knob("penalty", scales.trace / (4 * scales.n), scales.trace)
