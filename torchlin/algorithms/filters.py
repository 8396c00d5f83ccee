"""Spectral filters that have no training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from torchlin.algorithms.knobs import Knob
from torchlin.algorithms.plan import AlgorithmKeys, Plan, Scales
from torchlin.forms.filters import Flow, GivenGain, Threshold, TopComponents
from torchlin.problems.spectrum import Array
from torchlin.settings.checks import SettingError, function, real, whole
from torchlin.settings.modes import Needs

if TYPE_CHECKING:
    from torch import Tensor

Gain = Callable[["Tensor", float], "Tensor"]
_GAPS = 24  # Between the top eigenvalues, where the steps of the risk are the highest.


@dataclass(frozen=True, kw_only=True)
class PCR(AlgorithmKeys):
    """Least squares on the sample's top principal components. Step k of its curve uses k of them.

    With a `threshold`, it uses those whose eigenvalues of XXᵀ/n are above that instead.
    """

    components: int = 10
    threshold: float | None = None
    needs: ClassVar[Needs] = "span"

    def __post_init__(self) -> None:
        whole("algo.components", self.components, low=0)
        if self.threshold is not None:
            real("algo.threshold", self.threshold)
            if self.components != PCR.components:
                raise SettingError("algo.components would be ignored, since algo.threshold is given. Keep one.")

    def plan(self, scales: Scales) -> Plan:
        if self.threshold is not None:
            return Plan(form=Threshold(float(self.threshold)), regularisation=float(self.threshold))
        k = int(min(whole("algo.components", self.components, low=0), scales.n, scales.d))  # There are no more.
        return Plan(form=TopComponents(k), regularisation=scales.eigenvalue(k) if k else math.inf)

    def knob(self, scales: Scales) -> Knob:
        """The number of components. A prediction is far quicker by threshold, and tunes that unless they are given."""
        rank, threshold = min(scales.n, scales.d), _threshold_knob(scales)
        if self.threshold is not None:
            return threshold
        predicted = threshold if self.components == PCR.components else None
        return Knob(
            "components", 1, rank, (1, rank), integer=True, path=True, predicted=predicted, excludes=("threshold",)
        )


def _threshold_knob(scales: Scales) -> Knob:
    """The risk is a staircase in the threshold, so the first gaps between eigenvalues are tried in any case."""
    gaps = []
    if spectrum := scales._spectrum:
        k = spectrum.edges[1 : _GAPS + 1]
        middles = (spectrum.eigenvalue(k) + spectrum.next_eigenvalue(k)) / 2 + spectrum.tail_trace(k) / float(scales.n)
        gaps = middles[middles > 1e-200].tolist()
    return Knob("threshold", scales.trace / (4 * scales.n), 2 * scales.trace, also=gaps, excludes=("components",))


@dataclass(frozen=True, kw_only=True)
class GradientFlow(AlgorithmKeys):
    """GD as η → 0 with ηt = `time`. Step t of its curve is at time t, and the last step at `time`."""

    time: float = 100.0
    needs: ClassVar[Needs] = "span"

    def __post_init__(self) -> None:
        real("algo.time", self.time)

    def plan(self, scales: Scales) -> Plan:
        time = float(self.time)
        return Plan(form=Flow(time), regularisation=1 / time if time else math.inf)

    def knob(self, scales: Scales) -> Knob:
        return Knob("time", 1 / scales.trace, 4 * scales.n / scales.trace)


@dataclass(frozen=True)
class _OnArrays:
    """A user's gain, which is written for tensors, as a function of arrays."""

    function: Gain

    def __call__(self, mu: Array, penalty: float) -> Array:
        import torch

        g = torch.as_tensor(self.function(torch.tensor(mu), penalty), dtype=torch.float64)
        if g.shape != mu.shape:
            raise SettingError(f"algo.gain returned the shape {tuple(g.shape)}. Return one gain for each mu.")
        return g.numpy(force=True)


@dataclass(frozen=True, kw_only=True)
class SpectralFilter(AlgorithmKeys):
    """The estimate Xᵀ U g(μ) Uᵀ y/n for a user's g = `gain(mu, penalty)`. Ridge's is 1/(mu + penalty).

    `mu` is a tensor of one trial's positive eigenvalues of XXᵀ/n, descending. Studies tune `penalty`.
    """

    gain: str | Gain
    penalty: float = 1e-3
    needs: ClassVar[Needs] = "span"

    def __post_init__(self) -> None:
        function("algo.gain", self.gain, {})
        real("algo.penalty", self.penalty, low=-1e100)

    def plan(self, scales: Scales) -> Plan:
        form = GivenGain(_OnArrays(function("algo.gain", self.gain, {})), self.penalty)
        return Plan(form=form, regularisation=self.penalty)

    def knob(self, scales: Scales) -> Knob:
        return Knob("penalty", scales.trace / (4 * scales.n), scales.trace)
