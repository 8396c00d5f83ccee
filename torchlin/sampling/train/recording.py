"""method=train: the loop, with the risk of its iterates recorded around it."""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data import Sample
from torchlin.data.sample import StoredRows
from torchlin.forms.loop_description import Loop
from torchlin.machine.streams import Stream, generator
from torchlin.sampling.segment import Segment
from torchlin.sampling.train.metrics import Metrics, measured
from torchlin.sampling.train.optimizer_state import OptimizerState, own_randomness
from torchlin.settings.checks import SettingError

# What bounds a stretch of steps:
_HELD_WEIGHTS = 2**19  # The logged weights that wait to be scored, 4 MB.
_FETCHED_ENTRIES = 2**22  # The rows that are fetched for it at once, 32 MB.
_FULL_BATCH_ENTRIES = 2**28  # Or, where none are fetched, its arithmetic.
_MAX_STEPS, _SOLVER_STEPS = 256, 8  # A solver is asked often whether it has converged.
_WELL_CONDITIONED = 1e-7  # Below this ratio of its eigenvalues, the Gram matrix has lost digits that the loop keeps.


def _stretch_length(loop: Loop, sample: Sample) -> int:
    """Steps between two looks at the risk, each of which waits for the device.

    It depends on sizes alone, not on the clock, so a resumed run repeats an unbroken one's arithmetic.
    """
    weights = sample.eigenvalues.numel()
    entries = _FULL_BATCH_ENTRIES if loop.batches.per_epoch == 1 else _FETCHED_ENTRIES
    steps = min(_HELD_WEIGHTS / weights, entries / (weights * loop.batches.size))
    longest = _SOLVER_STEPS if loop.solver else _MAX_STEPS
    return min(2 ** int(max(np.log2(steps), 0)), longest)


def diagonalised(loop: Loop, sample: Sample) -> tuple[StoredRows, Tensor] | None:
    """For a long full-batch loop that commutes with rotations: the data as (s, Uᵀy), and V, where X = U diag(s) Vᵀ.

    The loss of the weights Vu is unchanged, and a step costs n operations. The SVD costs about n steps.
    """
    pays = sample.mode != "dense" and loop.batches.epochs > sample.n
    if not (loop.batches.is_full and (pays or loop.in_span)) or sample.eigenvalues.shape[1] <= sample.n:
        return None
    X, y = sample.data.batch()
    mu, U = sample.eigen
    if (mu[:, 0] > _WELL_CONDITIONED * mu[:, -1]).all():
        s = (sample.n * mu).sqrt()
        V = X.mT @ (U / s[:, None])
    else:
        V, s, Uh = torch.linalg.svd(X.mT, full_matrices=False)
        U = Uh.mT
    return StoredRows(s, (y[:, None] @ U)[:, 0]), V


def _batches(loop: Loop, sample: Sample, length: int, done: int) -> Iterator[tuple[Tensor, Tensor]]:
    size = loop.batches.size
    for stretch in loop.batches.walk(sample, length, done):
        X, y = sample.data.batch(stretch.rows)
        yield from zip(X.split(size, 1), y.unsqueeze(1).split(size, 2), strict=True)


def _has_converged(training: OptimizerState) -> bool:
    """A solver warns if it has stopped short of the solution. Its last iterate is then no estimate."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        converged = training.optimizer.converged  # type: ignore[attr-defined]
    if caught:
        raise SettingError(str(caught[0].message))
    return converged


def autograd_segments(
    loop: Loop, sample: Sample, steps: Sequence[int], state: dict[str, Any] | None, metrics: Metrics
) -> Iterator[Segment]:
    """The logged steps after 0, or after the state's.

    An optimizer that differentiates the gradient, as AdaHessian does, tells so only by failing. It is then trained
    again with the gradient's graph. The others don't get the graph, since their buffers could pile it up.
    """
    reached = 0
    try:
        for segment in _trained_segments(loop, sample, steps, state, metrics, keeps_graph=False):
            reached = segment.reached
            yield segment
        return
    except Exception as error:
        if not re.search(r"create_graph|grad_fn|requires?[ _]grad", str(error)):
            raise
    again = _trained_segments(loop, sample, steps, state, metrics, keeps_graph=True)
    yield from (segment for segment in again if segment.reached > reached)


def _trained_segments(
    loop: Loop, sample: Sample, steps: Sequence[int], state: dict[str, Any] | None, metrics: Metrics, keeps_graph: bool
) -> Iterator[Segment]:
    turned, basis = diagonalised(loop, sample) or (None, None)
    length, logged, lanes = _stretch_length(loop, sample), set(steps), len(sample.trials)
    device, width = sample.w_star.device, sample.eigenvalues.shape[1] if basis is None else sample.n
    with own_randomness(int(generator(sample.seed, sample.trials[0], Stream.OPTIMIZER).integers(2**32)), device):
        training = OptimizerState(loop, lanes, width, device, basis, keeps_graph)
        if state:
            training.restore(state)
        batches = _batches(loop, sample, length, training.step)
        if turned:
            batches = repeat((turned.X, turned.y.unsqueeze(1)), loop.batches.steps - training.step)
        weights, losses, counts = [], [], []
        for loss in training.train(batches):
            pauses = training.step % length == 0 or training.step == loop.batches.steps
            converged = pauses and loop.solver and _has_converged(training)
            if training.step in logged or converged:  # Then it will be the same at the next logged step.
                weights.append(training.estimate())
                losses.append(loss)
                counts.append((training.lr, training.step_sum, training.rows_again))
            if not pauses:
                continue
            estimates = training.unrotated(weights)
            columns, failures = measured(metrics, sample, estimates)
            columns |= {
                "risk": sample.risk(estimates).cpu().numpy(),
                "loss": (torch.stack(losses).cpu().numpy() if losses else np.empty(0))[:, None] / lanes,
            }
            columns |= zip(("lr", "step_sum", "rows_again"), np.reshape(counts, (-1, 3, 1)).swapaxes(0, 1), strict=True)
            state_so_far = training.state if training.resumable else None
            yield Segment(
                training.step,
                columns,
                lambda: training.unrotated([training.estimate()])[0],
                state_so_far,
                converged,
                [*training.caveats, *failures],
                estimates,
            )
            weights, losses, counts = [], [], []
