"""The two mathematical forms that an algorithm can have, which give it exact and predicted risk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from torchlin.data.batches import Batches
from torchlin.problems.spectrum import Array
from torchlin.theory.contours import Poles


@dataclass(frozen=True)
class Filter:
    """The estimate Xᵀ U g(μ, t) Uᵀ y/n, where XXᵀ/n = U diag(μ) Uᵀ."""

    gain: Callable[[Tensor, Tensor], Tensor]  # g: one trial's μ > 0, descending (r,), t (T, 1) -> (T, r)
    steps: int | None = None  # The last t of a curve from t = 0. None for a single estimate.
    poles: Callable[[Array], Poles] | None = None  # For predicted risk.
    lr: float | None = None  # Set if t counts steps of full-batch GD.


@dataclass(frozen=True)
class Visits:
    """SGD from w = 0: step s = 1, 2, … visits its batch with the step size `rate(s)`."""

    batches: Batches
    rate: Callable[[int], float]
    monotone: bool = False  # Whether `rate` never rises, so that its stages can be found by bisection.
    average_after: int | None = None  # The estimate is the mean of the iterates after this step.

    def stages(self) -> Iterator[tuple[int, float]]:
        return stages(self.rate, self.batches.steps, self.monotone)

    def step_sums(self, steps: Sequence[int]) -> Array:
        """Σ_{s≤t} η_s for each of the ascending steps t."""
        sums, row, done, total = np.zeros(len(steps)), 0, 0, 0.0
        for length, lr in self.stages():
            while row < len(steps) and steps[row] <= done + length:
                sums[row] = total + lr * (steps[row] - done)
                row += 1
            done, total = done + length, total + lr * length
        return sums


def stages(rate: Callable[[int], float], total: int, monotone: bool) -> Iterator[tuple[int, float]]:
    """The runs of equal steps among 1 … total, as (length, step size). Lengths are exact at any total."""
    done = 0
    while done < total:
        lr, end, beyond = rate(done + 1), done + 1, total + 1
        while beyond - end > 1:
            probe = (end + beyond) // 2 if monotone else end + 1
            end, beyond = (probe, beyond) if rate(probe) == lr else (end, probe)
        yield end - done, lr
        done = end


def decay(h: Array, t: Array | float) -> Array:
    """(1 − h)^t, also for tiny h and huge t."""
    with np.errstate(over="ignore"):
        return np.where(h < 1, np.exp(t * np.log1p(-np.where(h < 1, h, 0))), (1 - np.maximum(h, 1)) ** t)
