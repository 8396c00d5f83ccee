"""Which rows each step visits: a pure function of the seed, the trial and the step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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


class Stretch(NamedTuple):
    """Consecutive steps of one epoch."""

    done: int  # The steps before it.
    steps: int
    rows: slice | np.ndarray  # The same for all trials, or indices (trials, visits).


@dataclass(frozen=True)
class Batches:
    """Epochs of n visits, cut into batches of `size`. The last batch of an epoch may be smaller."""

    n: int
    size: int
    epochs: int
    order: Order = fixed

    @property
    def per_epoch(self) -> int:
        return -(-self.n // self.size)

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
        return epoch * self.n + within * self.size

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
            for step in range(max(done - before, 0), self.per_epoch, length):
                steps = min(length, self.per_epoch - step)
                rows = slice(step * self.size, min((step + steps) * self.size, self.n))
                yield Stretch(before + step, steps, rows if visits is None else visits[:, rows])
