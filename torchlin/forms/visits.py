"""SGD: which rows each step visits, and with what step size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from torchlin.forms.batches import Batches
from torchlin.forms.schedules import Schedule
from torchlin.problems.spectrum import Array


@dataclass(frozen=True)
class Visits:
    """From w = 0, step s = 1, 2, … visits its batch with the step size `rate(s)`."""

    batches: Batches
    lr: float
    schedule: Schedule
    average_after: int | None = None  # The estimate is the mean of the iterates after this step.

    @property
    def last_step(self) -> int:
        return self.batches.steps

    def factor(self, step: int) -> float:
        """A torch scheduler also asks for the step after the last."""
        return self.schedule.factor(min(step, self.last_step)) if self.last_step else 1.0

    def rate(self, step: int) -> float:
        return self.lr * self.factor(step)

    def stages(self) -> Iterator[tuple[int, float]]:
        """The runs of equal steps, as (length, step size). Lengths are exact at any n."""
        return ((length, self.lr * factor) for length, factor in self.schedule.stages())

    def step_sums(self, steps: Sequence[int]) -> Array:
        """Σ_{s≤t} η_s for each of the ascending steps t."""
        sums, row, done, total = np.zeros(len(steps)), 0, 0, 0.0
        for length, lr in self.stages():
            while row < len(steps) and steps[row] <= done + length:
                sums[row] = total + lr * (steps[row] - done)
                row += 1
            done, total = done + length, total + lr * length
        return sums
