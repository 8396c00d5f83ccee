"""The minimum of a function of a knob, on a geometric grid that grows and is refined."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from torchlin.settings import whole

FINE = 1.1  # The grid is refined until the best point's neighbours are this close.


@dataclass(frozen=True)
class Knob:
    """The key that a study tunes, on a geometric grid from `low` to `high` that may grow to the limits."""

    key: str
    low: float
    high: float
    limits: tuple[float, float] = (1e-100, 1e100)
    integer: bool = False
    also: Sequence[float] = ()  # Values to try in any case.
    path: bool = False  # Whether the value is the number of steps, so that one curve holds all values.


class Point(NamedTuple):
    """A function's value, inf where it has none, and what it knows of the other settings."""

    value: float
    floor_below: float = -math.inf  # At no smaller setting is the value under this.
    floor_above: float = -math.inf  # At no larger one.


Objective = Callable[[Sequence[Any]], Iterable[Point]]  # Of several settings at once, ascending, which may share work.


def grid(knob: Knob, low: float, high: float, number: int) -> list[Any]:
    values = np.clip(np.geomspace(float(low), float(high), max(number, 2)), float(low), float(high)).tolist()
    return sorted({whole(knob.key, np.rint(value)) for value in values} if knob.integer else set(values))


def least(values: Sequence[float]) -> int:
    """The first among those that tie to rounding, so that a plateau's end is not taken for an edge."""
    return int(np.argmax(np.array(values) <= min(values) + 1e-10 * abs(min(values))))


class _Search:
    def __init__(self, objective: Objective, knob: Knob) -> None:
        self.objective, self.knob = objective, knob
        self.points: dict[Any, Point] = {}

    def add(self, settings: Iterable[Any]) -> bool:
        """Whether any was new."""
        if new := sorted(set(settings) - set(self.points)):
            self.points |= zip(new, self.objective(new), strict=True)
        return bool(new)

    def beyond(self, end: float, upward: bool, number: int = 5) -> list[Any]:
        """The next two decades, within the limits."""
        floor, ceiling = self.knob.limits
        low, high = (end, min(100 * end, ceiling)) if upward else (max(end / 100, floor), end)
        return grid(self.knob, low, high, number) if low < high else []

    def look_for_other_valleys(self, upward: bool) -> None:
        """Go on from that end of the grid, until its floor rules out anything better."""
        while True:
            end = max(self.points) if upward else min(self.points)
            point, best = self.points[end], min(point.value for point in self.points.values())
            floor = point.floor_above if upward else point.floor_below
            if point.value == math.inf or floor >= best or not self.add(self.beyond(end, upward)):
                return

    def improve(self, dense: bool) -> bool:
        """Widen the grid if its best point is at an end, or else refine it there. False once that is done."""
        settings = sorted(self.points)
        values = [self.points[setting].value for setting in settings]
        at = least(values)
        around = slice(max(at - 1, 0), at + 2)
        if max(values[around]) <= values[at] + 1e-5 * abs(values[at]) < math.inf:  # A plateau.
            return False
        if at == 0 and self.add(self.beyond(settings[0], upward=False)):
            return True
        if at == len(settings) - 1 and self.add(self.beyond(settings[-1], upward=True, number=40 if dense else 5)):
            return True
        gaps = [(low, high) for low, high in pairwise(settings[around]) if high > FINE * low and not dense]
        return self.add(middle for low, high in gaps for middle in grid(self.knob, low, high, 3)[1:-1])


def minimise(objective: Objective, knob: Knob, dense: bool = False) -> dict[Any, float]:
    """Every setting tried, ascending, with its value.

    `dense` suits an objective whose calls are costly and whose settings are not: it gets one fine grid.
    """
    search, decades = _Search(objective, knob), math.log10(knob.high / knob.low)
    search.add(grid(knob, knob.low, knob.high, 2 + int(30 * decades if dense else min(2.5 * decades, 12))))
    search.add(knob.also)
    for upward in () if dense else (False, True):
        search.look_for_other_valleys(upward)
    for _ in range(60):
        if not search.improve(dense):
            break
    return {setting: search.points[setting].value for setting in sorted(search.points)}
