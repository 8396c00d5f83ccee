"""An algorithm's estimates at many settings on one sample's drawn labels, with what a user could measure of them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from torchlin.algorithms.plan import Plan
from torchlin.data import Sample
from torchlin.data.sample import StoredRows
from torchlin.data.scorer import Diagonal, Scorer
from torchlin.problems.spectrum import Array
from torchlin.sampling import methods
from torchlin.sampling.exact import filters
from torchlin.sampling.exact.schemes import block_scheme

_BLOCK = 64  # Steps of SGD that are taken at once.


def on_rows(sample: Sample, rows: StoredRows, lanes: slice = slice(None)) -> Sample:
    """A sample of these rows for some of the lanes. It knows nothing else: no w*, no test row, no noiseless label."""
    zeros = torch.zeros_like(sample.eigenvalues[lanes])
    blind = Scorer(Diagonal(zeros), zeros, zeros[:, 0])
    return Sample(rows, rows, rows.y.shape[1], sample.seed, sample.trials[lanes], None, blind, sample.mode)


class Fits(Protocol):
    """Each array has the shape (settings, lanes)."""

    def errors(self, rows: StoredRows) -> Array:
        """The mean squared errors on these rows."""

    def training_errors(self) -> Array: ...

    def weights(self, chosen: np.ndarray) -> Tensor:
        """The estimates (lanes, columns) at each lane's chosen setting."""


class OfFilters:
    """Every setting shares one decomposition of each trial's rows."""

    def __init__(self, forms: Sequence[Any], sample: Sample) -> None:
        times = np.array([[1.0 if form.last_step is None else form.last_step] for form in forms], dtype=float)
        is_one_path = forms[0].path is not None and all(form.path == forms[0].path for form in forms)

        def gain_at(mu: Array) -> Array:
            if is_one_path:
                return forms[0].gain(mu, times)
            return np.concatenate([form.gain(mu, t[None]) for form, t in zip(forms, times, strict=True)])

        self._n, self._labels = sample.n, sample.data.batch()[1]
        self._lanes = [filters.gains(gain_at, sample, lane, every_mode=True) for lane in range(len(sample.trials))]

    def errors(self, rows: StoredRows) -> Array:
        by_lane = zip(self._lanes, rows.X, rows.y, strict=True)
        errors = [
            ((gain * modes.observed) @ (X @ modes.right).T - y).square().mean(1) for (modes, gain), X, y in by_lane
        ]
        return torch.stack(errors, dim=1).cpu().numpy()

    def training_errors(self) -> Array:
        errors = []
        for (modes, gain), y in zip(self._lanes, self._labels, strict=True):
            outside = (y @ y - modes.observed @ modes.observed).clamp(min=0) if len(modes.mu) < self._n else 0
            errors.append(((1 - modes.mu * gain).square() @ modes.observed.square() + outside) / self._n)
        return torch.stack(errors, dim=1).cpu().numpy()

    def unfitted_share(self) -> Array:
        """1 − tr H/n, where Hy are the fitted labels."""
        shares = [((1 - modes.mu * gain).sum(1) + self._n - len(modes.mu)) / self._n for modes, gain in self._lanes]
        return torch.stack(shares, dim=1).cpu().numpy()

    def weights(self, chosen: np.ndarray) -> Tensor:
        by_lane = zip(self._lanes, chosen.tolist(), strict=True)
        return torch.stack([modes.right @ (gain[setting] * modes.observed) for (modes, gain), setting in by_lane])


def _trained(plan: Plan, sample: Sample, in_blocks: bool) -> Tensor:
    assert plan.loop
    if in_blocks and block_scheme(plan.form):
        plan = replace(plan, loop=replace(plan.loop, block=max(_BLOCK // plan.loop.batches.size, 1)))
    assert plan.loop
    for segment in methods.segments("train", plan, sample, sorted({0, plan.loop.batches.steps})):
        if segment.final:
            break
    assert segment.weights
    return segment.weights()


def _along_path(plans: Sequence[Plan], sample: Sample) -> Tensor:
    """The plans differ only in how long they run, so the longest passes through the estimates of all."""
    stops = [plan.loop.batches.steps for plan in plans if plan.loop]
    longest, steps = plans[int(np.argmax(stops))], sorted({0, *stops})
    assert longest.loop
    segments = deque(methods.segments("train", replace(longest, loop=replace(longest.loop, block=None)), sample, steps))
    logged = [segment.estimates for segment in segments if segment.estimates is not None]
    return torch.cat([torch.zeros_like(sample.eigenvalues)[None], *logged])[[steps.index(stop) for stop in stops]]


class OfTraining:
    def __init__(self, lines: Sequence[Sequence[Plan]], sample: Sample, in_blocks: bool) -> None:
        """A line of several plans is a path, which takes one run. With `in_blocks`, SGD needs no autograd."""
        each = (
            _along_path(line, sample) if len(line) > 1 else _trained(line[0], sample, in_blocks)[None] for line in lines
        )
        self._weights, self._rows = torch.cat(list(each)), StoredRows(*sample.data.batch())

    def errors(self, rows: StoredRows) -> Array:
        fitted = self._weights.transpose(0, 1) @ rows.X.mT
        return (fitted - rows.y[:, None]).square().mean(2).T.cpu().numpy()

    def training_errors(self) -> Array:
        return self.errors(self._rows)

    def weights(self, chosen: np.ndarray) -> Tensor:
        return torch.stack([self._weights[setting, lane] for lane, setting in enumerate(chosen.tolist())])
