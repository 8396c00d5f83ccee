"""Which rows each step visits: a pure function of the seed, the trial and the step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from torchlin.machine.streams import Stream, generator
from torchlin.settings.checks import SettingError

Order = Callable[[int, int, np.random.Generator], ArrayLike]  # (n, epoch from 0, rng) -> n row indices


def fixed(n: int, epoch: int, rng: np.random.Generator) -> ArrayLike:
    return np.arange(n)


def reshuffle(n: int, epoch: int, rng: np.random.Generator) -> ArrayLike:
    """The first epoch is in the sample's order, which is random already, so it is one-pass SGD."""
    return rng.permutation(n) if epoch else np.arange(n)


def replacement(n: int, epoch: int, rng: np.random.Generator) -> ArrayLike:
    return rng.integers(n, size=n)


ORDERS: dict[str, Order] = {"reshuffle": reshuffle, "fixed": fixed, "replacement": replacement}


class Trials(Protocol):
    seed: int
    trials: range


class Run(NamedTuple):
    """Consecutive steps of one epoch whose batches have one size."""

    steps: int
    size: int


class Stretch(NamedTuple):
    """Consecutive steps of one run."""

    done: int  # The steps before it.
    steps: int
    size: int  # Of each batch.
    rows: slice | np.ndarray  # The same for all trials, or indices (trials, visits).


@dataclass(frozen=True)
class Batches:
    """Epochs of n visits, cut into batches of `size`. The last batch of an epoch may be smaller."""

    n: int
    size: int
    epochs: int
    order: Order = fixed

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        """Those of each epoch. Whatever follows the batches step by step takes their sizes from here."""
        full, rest = divmod(self.n, self.size)
        return tuple(run for run in (Run(full, self.size), Run(1, rest)) if run.steps and run.size)

    @cached_property
    def per_epoch(self) -> int:
        return sum(run.steps for run in self.runs)

    @property
    def steps(self) -> int:
        return self.epochs * self.per_epoch

    @property
    def one_pass(self) -> bool:
        return self.epochs == 1 and self._in_order(0)

    @property
    def is_full(self) -> bool:
        """Whether every step takes each row once, as GD's does."""
        return self.per_epoch == 1 and self.order in (fixed, reshuffle)

    def samples_seen(self, step: int) -> int:
        epoch, within = divmod(step, self.per_epoch)
        seen = epoch * self.n
        for steps, size in self.runs:
            seen += min(within, steps) * size
            within = max(within - steps, 0)
        return seen

    def _in_order(self, epoch: int) -> bool:
        return self.order is fixed or (self.order is reshuffle and epoch == 0)

    def _visits(self, sample: Trials, epoch: int) -> np.ndarray:
        rngs = (generator(sample.seed, trial, Stream.ORDER, epoch) for trial in sample.trials)
        lanes = [np.asarray(self.order(self.n, epoch, rng)) for rng in rngs]
        for rows in lanes:
            if rows.shape != (self.n,) or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= self.n:
                raise SettingError(f"algo.order must return n = {self.n} integers from 0 to n − 1 each epoch.")
        return np.stack(lanes).astype(np.int64)

    def walk(self, sample: Trials, length: int, done: int = 0) -> Iterator[Stretch]:
        """The steps after the first `done`, in stretches of at most `length` steps."""
        for epoch in range(done // self.per_epoch, self.epochs):
            visits = None if self._in_order(epoch) else self._visits(sample, epoch)
            before = epoch * self.per_epoch
            for run in self.runs:
                end = before + run.steps
                for step in range(max(done, before), end, length):
                    steps, first = min(length, end - step), self.samples_seen(step) - epoch * self.n
                    rows = slice(first, first + steps * run.size)
                    yield Stretch(step, steps, run.size, rows if visits is None else visits[:, rows])
                before = end
