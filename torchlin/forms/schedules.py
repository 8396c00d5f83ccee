"""Schedules: the factor on the step size at step 1, 2, …, and its stages, which are runs of equal factors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

from torchlin.settings import SettingError

LogBase = str | int  # "e" or 2
Shape = Callable[[int, int, int], float]  # (step, total, per_epoch) -> factor
Stage = tuple[int, float]  # (length, factor)

_MAX_STRETCHES = 20_000  # The search for a schedule's breaks gives up after it has looked at so many stretches.
_PLACES = (0, 97, 211, 383, 498, 641, 757, 883, 997)  # Where a stretch is sampled: unevenly, so that no period hides.


def check_log_base(key: str, base: Any) -> LogBase:
    if base in ("e", math.e):
        return "e"
    if base in (2, "2"):
        return 2
    raise SettingError(f"{key}={base} is not allowed. Give 2 or e.")


def logarithm(n: float, base: LogBase) -> float:
    return math.log2(n) if base == 2 else math.log(n)


def stage(step: int, total: int, base: LogBase) -> int:
    """⌊s/N⌋ for step s = 1, 2, …, with N = total/log(total)."""
    return math.floor(step / total * logarithm(total, base))


def halving(step: int, total: int, base: LogBase) -> float:
    return 0.5 ** stage(step, total, base)


@lru_cache(maxsize=64)
def _halving_stages(total: int, base: LogBase) -> tuple[Stage, ...]:
    """Find the stages by bisection on `halving` itself, so that the two agree on every step despite rounding."""
    stages, done = [], 0
    while done < total:
        factor = halving(done + 1, total, base)
        end, beyond = done + 1, total + 1  # The step `end` is in this stage, and the step `beyond` is not.
        while beyond - end > 1:
            middle = (end + beyond) // 2
            if halving(middle, total, base) == factor:
                end = middle
            else:
                beyond = middle
        stages.append((end - done, factor))
        done = end
    return tuple(stages)


@dataclass(frozen=True)
class Halving:
    """The paper's schedule over `period` steps, `repeats` times."""

    period: int
    log_base: LogBase
    repeats: int = 1

    def factor(self, step: int) -> float:
        return halving((step - 1) % self.period + 1, self.period, self.log_base)

    def stages(self) -> Iterator[Stage]:
        return (each for _ in range(self.repeats) for each in _halving_stages(self.period, self.log_base))


@dataclass(frozen=True)
class Harmonic:
    """The factors 1, ½, ⅓, …, each for `period` steps. With one period the schedule is constant."""

    period: int
    periods: int = 1

    def factor(self, step: int) -> float:
        return 1 / ((step - 1) // self.period + 1)

    def stages(self) -> Iterator[Stage]:
        return ((self.period, 1 / (done + 1)) for done in range(self.periods))


@dataclass(frozen=True)
class Stepwise:
    """Any function of the step. Its stages can be found only by trying every step."""

    shape: Shape
    total: int
    per_epoch: int

    def factor(self, step: int) -> float:
        value = float(self.shape(step, self.total, self.per_epoch))
        if not 0 <= value < math.inf:
            raise SettingError(f"algo.schedule returned {value} at step {step}. Return a number from 0 up.")
        return value

    def stages(self) -> Iterator[Stage]:
        return ((sum(1 for _ in run), value) for value, run in groupby(map(self.factor, range(1, self.total + 1))))

    def _extremes(self, start: int, stop: int) -> tuple[float, float]:
        """Return the least and the largest factor at a few of the steps in (start, stop]."""
        values = [self.factor(start + 1 + (stop - start - 1) * place // _PLACES[-1]) for place in _PLACES]
        return min(values), max(values)

    def breaks(self, ratio: float, negligible: float) -> list[int]:
        """Return the ends of stretches in which the factor stays within `ratio`, or sums to less than `negligible`.

        They are found by bisection, on a few steps of each stretch, so a brief change between those is missed.
        """
        ends = [0]
        bottom, top = 0.0, math.inf  # The range of the factor in the last stretch that was accepted.
        pending = list(pairwise(range(0, self.total + 1, self.per_epoch)))[::-1]
        for _ in range(_MAX_STRETCHES):
            if not pending:
                return ends
            start, stop = pending.pop()
            low, high = self._extremes(start, stop)
            if high > ratio * low and high * (stop - start) > negligible:
                middle = (start + stop) // 2
                pending += [(middle, stop), (start, middle)]
            elif max(top, high) <= ratio * min(bottom, low):  # The last stretch can take this one in.
                ends[-1] = stop
                bottom, top = min(bottom, low), max(top, high)
            else:
                ends.append(stop)
                bottom, top = low, high
        raise SettingError("algo.schedule changes too often for method=predict to follow. Lower n, or smooth it.")


Schedule = Halving | Harmonic | Stepwise


def linear(step: int, total: int, per_epoch: int) -> float:
    return (total - step + 1) / total  # In integers, to keep its digits near the end.


def cosine(step: int, total: int, per_epoch: int) -> float:
    return math.sin(math.pi / 2 * linear(step, total, per_epoch)) ** 2


# Each makes a schedule from the number of epochs, the steps in one epoch, and the base of the logarithm.
SCHEDULES: dict[str, Callable[[int, int, LogBase], Schedule]] = {
    "paper": lambda epochs, per_epoch, base: Halving(epochs * per_epoch, base),
    "restart": lambda epochs, per_epoch, base: Halving(per_epoch, base, epochs),
    "constant": lambda epochs, per_epoch, base: Harmonic(epochs * per_epoch),
    "linear": lambda epochs, per_epoch, base: Stepwise(linear, epochs * per_epoch, per_epoch),
    "cosine": lambda epochs, per_epoch, base: Stepwise(cosine, epochs * per_epoch, per_epoch),
    "inverse_epoch": lambda epochs, per_epoch, base: Harmonic(per_epoch, epochs),
}
