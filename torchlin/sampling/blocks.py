"""SGD, a block of steps at a time, with the iterates of the step-by-step loop.

Visit i adds δᵢxᵢ to the weights. Given the residuals r at the start of a block, with K = XXᵀ on its rows,
δ solves the triangular system (I + diag(η) · K[earlier steps]) δ = diag(η) r. A block has B visits.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.data import Sample
from torchlin.forms.batches import Stretch
from torchlin.forms.visits import Visits
from torchlin.problems.spectrum import Array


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


def _mean_of_iterates(first: np.ndarray, last: np.ndarray, done: int, step: np.ndarray) -> Array:
    """Rows of `Block.mix`, for the means of the iterates `first` … `last` (T, 1) in a block after `done` steps."""
    before_block = np.maximum(done - first + 1, 0)  # These iterates are in the estimate at the block's start.
    in_block = last - np.maximum(first, done + 1) + 1  # Each of these contains the iterate at the block's start,
    since_visit = np.maximum(last - np.maximum(first, step) + 1, 0)  # and each visit's increment from its step on.
    return np.hstack([before_block, in_block, since_visit]) / (last - first + 1)


def blocks(form: Visits, sample: Sample, steps: Sequence[int], length: int, done: int = 0) -> Iterator[Block]:
    """Blocks of at most `length` steps, after the first `done`, with the ascending `steps` logged."""
    batches = form.batches
    first_averaged = (batches.steps if form.average_after is None else form.average_after) + 1
    for stretch in batches.walk(sample, length, done):
        start, end = stretch.done, stretch.done + stretch.steps
        logged = steps[bisect_right(steps, start) : bisect_right(steps, end)]

        batch = np.arange(batches.samples_seen(end) - batches.samples_seen(start)) // batches.size  # Of each visit.
        step = start + 1 + batch
        batch_size = np.bincount(batch)[batch]
        rate = np.array([form.rate(s) for s in range(start + 1, end + 1)])[batch] / batch_size
        weight = rate[:, None] * (step[:, None] > step)

        last = np.array([end, end, *logged])[:, None]
        first = np.minimum(last, first_averaged)
        first[1] = end  # The second row is the iterate itself.
        mix = _mean_of_iterates(first, last, start, step)
        share = (last[2:] == step) / batch_size
        parts = (torch.from_numpy(part).to(sample.w_star.device) for part in (rate, weight, mix, share))
        yield Block(stretch, logged, *parts)


def advance(block: Block, state: Tensor, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """From `state`, the estimate and the iterate (lanes, 2, columns), to the rows of `block.mix`; and δ."""
    residual = y[:, None] - state[:, 1:] @ X.mT  # (lanes, 1, B)
    delta = block.solve(X @ X.mT, residual.mT).mT
    from_state, from_visits = block.mix[:, :2], block.mix[:, 2:]
    return torch.baddbmm(from_state @ state, from_visits * delta, X), delta[:, 0]
