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

_MAX_STRETCHES = 20_000
_PLACES = (0, 97, 211, 383, 498, 641, 757, 883, 997)  # Of 997. They are uneven, so that no period can hide.


def check_log_base(key: str, base: Any) -> LogBase:
    if base in ("e", math.e):
        return "e"
    if base in (2, "2"):
        return 2
    raise SettingError(f"{key}={base} is not allowed. Give e or 2.")


def logarithm(n: float, base: LogBase) -> float:
    return math.log2(n) if base == 2 else math.log(n)


def stage(step: int, total: int, base: LogBase) -> int:
    """⌊s/N⌋ for step s = 1, 2, …, with N = total/log(total)."""
    return math.floor(step / total * logarithm(total, base))


def halving(step: int, total: int, base: LogBase = "e") -> float:
    return 0.5 ** stage(step, total, base)


@lru_cache(maxsize=64)
def _halving_stages(total: int, base: LogBase) -> tuple[Stage, ...]:
    """By bisection, so that they are those of `halving` to the last step."""
    stages, done = [], 0
    while done < total:
        factor, end, beyond = halving(done + 1, total, base), done + 1, total + 1
        while beyond - end > 1:
            middle = (end + beyond) // 2
            end, beyond = (middle, beyond) if halving(middle, total, base) == factor else (end, middle)
        stages.append((end - done, factor))
        done = end
    return tuple(stages)


@dataclass(frozen=True)
class Halving:
    """The paper's schedule over `period` steps, `repeats` times."""

    period: int
    log_base: LogBase = "e"
    repeats: int = 1

    def factor(self, step: int) -> float:
        return halving((step - 1) % self.period + 1, self.period, self.log_base)

    def stages(self) -> Iterator[Stage]:
        return (each for _ in range(self.repeats) for each in _halving_stages(self.period, self.log_base))


@dataclass(frozen=True)
class Harmonic:
    """1, ½, ⅓, …, each for `period` steps. With one period it is constant."""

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

    def breaks(self, ratio: float, negligible: float) -> list[int]:
        """The ends of stretches in which the factor stays within `ratio`, or sums to less than `negligible`.

        They are found by bisection, on a few steps of each stretch, so a brief change between those is missed.
        """
        ends, top, bottom = [0], math.inf, 0.0
        pending = list(pairwise(range(0, self.total + 1, self.per_epoch)))[::-1]
        for _ in range(_MAX_STRETCHES):
            if not pending:
                return ends
            start, stop = pending.pop()
            values = [self.factor(start + 1 + (stop - start - 1) * place // 997) for place in _PLACES]
            high, low = max(values), min(values)
            if high > ratio * low and high * (stop - start) > negligible:
                pending += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
            elif max(top, high) <= ratio * min(bottom, low):
                ends[-1], top, bottom = stop, max(top, high), min(bottom, low)
            else:
                ends, top, bottom = [*ends, stop], high, low
        raise SettingError("algo.schedule changes too often for method=predict to follow. Lower n, or smooth it.")


Schedule = Halving | Harmonic | Stepwise


def linear(step: int, total: int, per_epoch: int) -> float:
    return (total - step + 1) / total  # In integers, to keep its digits near the end.


def cosine(step: int, total: int, per_epoch: int) -> float:
    return math.sin(math.pi / 2 * linear(step, total, per_epoch)) ** 2


# From the epochs, the steps in one, and the base of the logarithm.
SCHEDULES: dict[str, Callable[[int, int, LogBase], Schedule]] = {
    "paper": lambda epochs, per_epoch, base: Halving(epochs * per_epoch, base),
    "restart": lambda epochs, per_epoch, base: Halving(per_epoch, base, epochs),
    "constant": lambda epochs, per_epoch, base: Harmonic(epochs * per_epoch),
    "linear": lambda epochs, per_epoch, base: Stepwise(linear, epochs * per_epoch, per_epoch),
    "cosine": lambda epochs, per_epoch, base: Stepwise(cosine, epochs * per_epoch, per_epoch),
    "inverse_epoch": lambda epochs, per_epoch, base: Harmonic(per_epoch, epochs),
}
