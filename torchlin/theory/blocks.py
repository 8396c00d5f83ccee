"""SGD, a block of steps at a time, with the iterates of the step-by-step loop.

Visit i adds δᵢxᵢ to the weights. Given the residuals r at the start of a block, with K = XXᵀ on its rows,
δ solves the triangular system (I + diag(η) · K[earlier steps]) δ = diag(η) r.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.data import Sample
from torchlin.data.batches import Stretch
from torchlin.theory.forms import Visits


class Block(NamedTuple):
    stretch: Stretch
    logged: Sequence[int]  # The logged steps that fall in it.
    rate: Tensor  # Each visit's step size over its batch size: (B,)
    weight: Tensor  # `rate` where the column's step is before the row's: (B, B)
    # From (estimate, iterate, the B visits' increments) to (estimate, iterate) at the end, and then the
    # estimate at each logged step: (2 + logged, 2 + B). The estimate is the iterate, or a running mean.
    mix: Tensor
    share: Tensor  # Each visit's share in the batch of each logged step: (logged, B)

    def solve(self, K: Tensor, residual: Tensor) -> Tensor:
        """δ (lanes, B, k) for k residual vectors."""
        lower = K * self.weight
        return torch.linalg.solve_triangular(lower, self.rate[:, None] * residual, upper=False, unitriangular=True)


def blocks(form: Visits, sample: Sample, steps: Sequence[int], length: int, done: int = 0) -> Iterator[Block]:
    batches = form.batches
    after = batches.steps if form.average_after is None else form.average_after
    for stretch in batches.walk(sample, length, done):
        start, end = stretch.done, stretch.done + stretch.steps
        step = np.arange(batches.samples_seen(end) - batches.samples_seen(start)) // batches.size
        rate = (np.array([form.rate(s) for s in range(start + 1, end + 1)]) / np.bincount(step))[step]
        logged = steps[bisect_right(steps, start) : bisect_right(steps, end)]

        t = np.array([end, end, *logged])[:, None]
        skipped = np.minimum(t - 1, after)  # The estimate at t is the mean of the iterates in (skipped, t].
        skipped[1] = end - 1
        counted = [np.maximum(start - skipped, 0), t - np.maximum(start, skipped)]
        mix = np.hstack([*counted, np.maximum(t - np.maximum(start + step, skipped), 0)]) / (t - skipped)
        weight = rate[:, None] * (step[:, None] > step)
        share = (t[2:] == start + 1 + step) / np.bincount(step)[step]
        parts = (torch.from_numpy(part).to(sample.w_star.device) for part in (rate, weight, mix, share))
        yield Block(stretch, logged, *parts)


def advance(block: Block, state: Tensor, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """From `state`, the estimate and the iterate (lanes, 2, columns), to the rows of `block.mix`; and δ."""
    delta = block.solve(X @ X.mT, (y[:, None] - state[:, 1:] @ X.mT).mT).mT
    return torch.baddbmm(block.mix[:, :2] @ state, block.mix[:, 2:] * delta, X), delta[:, 0]
