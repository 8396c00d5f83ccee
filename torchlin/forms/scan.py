"""Looking at every step of a user's function, to find where it jumps or bends.

A prediction looks at a few steps of each stretch, and would miss a brief event between them. So the stretches must
end wherever the scan has found one. How many steps are scanned depends on their number alone, and never on a clock.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from torchlin.messages.wording import brief
from torchlin.problems.spectrum import Array
from torchlin.settings.checks import SettingError

# Each of these takes a few seconds at most.
MAX_STEPS = {"algo.schedule": 5 * 10**6, "algo.update": 11 * 10**5}  # A run of up to so many steps is scanned whole.
FIRST_STEPS = 10**6  # Of a longer run, so many first steps are scanned,
LAST_STEPS = 10**5  # and so many last ones, which the last iterate remembers best.

MAX_STRETCHES = 4000  # The prediction must halve them at least once, and has a limit of its own.
BEND = 0.02  # On a stretch, each value is within this share of itself from a parabola,
NEGLIGIBLE = 1e-3  # or else the deviations sum to less than this share of the function's largest value.
_NUMBERS_AT_ONCE = 2 * 10**6  # This limits the memory.
_ROUND_MULTIPLES = 40  # The steps that are not scanned are probed at so many multiples of some round numbers.
_KEPT = 8  # So many results are kept for sharing.

Values = Callable[[Sequence[int]], Array]  # Some functions of the step, at some steps: (steps, functions).
T = TypeVar("T")
_shared: dict[Hashable, tuple[Any, Any]] = {}


class TooRough(SettingError):
    """A function of the step that a prediction can't follow."""


def too_rough(key: str) -> TooRough:
    return TooRough(f"{key} changes too often for method=predict to follow. Lower n, or use method=train.")


class Scan(NamedTuple):
    """What a scan has found. It holds no exception, because training needs no stretches and must go on."""

    ends: set[int]
    refusal: str | None = None
    is_random: bool = False  # Whether a step gave other values when it was asked again.

    def edges(self, breaks: Sequence[int], last: int) -> list[int]:
        """The ends of the stretches, from 0 to `last`. Each of the user's `breaks` is a stretch of its own."""
        if self.refusal:
            raise TooRough(self.refusal)
        declared = {end for step in breaks for end in (step - 1, step) if 0 < end < last}
        return sorted({0, last, *self.ends, *declared})


def shared(function: Callable[..., Any], arguments: Hashable, compute: Callable[[], T]) -> T:
    """Compute something of a user's function once, for all the settings that a tuner tries."""
    parts = (function.func, function.args, function.keywords) if isinstance(function, partial) else (function,)
    key = id(parts[0]), repr(parts[1:]), arguments
    # The newest use comes last. While the function is kept, its id is unique.
    _shared[key] = _shared.pop(key) if key in _shared else (compute(), function)
    if len(_shared) > _KEPT:
        del _shared[next(iter(_shared))]
    return _shared[key][0]


def forget() -> None:
    """Call it before a run or a study. Since the last one, a variable that a function reads may have changed."""
    _shared.clear()


def _windows(key: str, last: int) -> list[tuple[int, int]]:
    """The ranges (start, stop] of the steps that are scanned."""
    if last <= MAX_STEPS[key]:
        return [(0, last)]
    return [(0, FIRST_STEPS), (last - LAST_STEPS, last)]


def is_whole(key: str, last: int) -> bool:
    """Whether every step of a run of `last` steps is scanned."""
    return len(_windows(key, last)) == 1


def assumption(key: str, last: int, breaks: Sequence[int]) -> str | None:
    if is_whole(key, last):
        return None
    remedy = "apart from the steps in algo.breaks" if breaks else "so list any step at which it jumps in algo.breaks"
    return (
        f"The prediction has looked at the first {brief(FIRST_STEPS)} and the last {brief(LAST_STEPS)} steps of {key}. "
        f"It takes the function as smooth between them, {remedy}."
    )


def _cuts(values: Array, peak: Array) -> list[int]:
    """Return where to cut a stretch of values (functions, steps): nowhere, at its clear jumps, or else in half."""
    steps = values.shape[1]
    if steps < 2:
        return []
    first, middle, last = (values[:, [place]] for place in (0, steps // 2, -1))
    x = np.linspace(0, 1, steps)
    if steps < 4:  # A parabola would fit any values.
        smooth = np.broadcast_to(first, values.shape)
    else:
        at = x[steps // 2]
        smooth = first + x * (last - first) + x * (1 - x) * (middle - first - at * (last - first)) / (at * (1 - at))
    deviation = values - smooth
    is_bent = (abs(deviation) > BEND * abs(values) + NEGLIGIBLE * peak[:, None] / steps).any(1)
    if not is_bent.any():
        return []
    is_jump = abs(np.diff(deviation[is_bent])) >= abs(deviation[is_bent]).max(1, keepdims=True) / 2
    return (np.flatnonzero(is_jump.any(0)) + 1).tolist() or [steps // 2]


def _ends(values: Array, peak: Array, most: int) -> list[int]:
    """Return the places inside values (steps, functions) at which smooth stretches end. It stops after `most`."""
    varies = np.ptp(values, axis=0) > 0
    values, peak = np.ascontiguousarray(values.T[varies]), peak[varies]
    ends, pending = list[int](), [(0, values.shape[1])]
    while pending and len(ends) <= most:
        start, stop = pending.pop()
        if cuts := [start + cut for cut in _cuts(values[:, start:stop], peak)]:
            ends += cuts
            pending += pairwise([start, *cuts, stop])
    return ends


def _round_steps(last: int) -> list[int]:
    """Steps all along a long run, at which a periodic reset would likely fall."""
    units = {base ** int(math.log(last / _ROUND_MULTIPLES, base)) for base in (2, 10)} | {last // _ROUND_MULTIPLES}
    return sorted({unit * times + after for unit in units for times in range(1, _ROUND_MULTIPLES) for after in (0, 1)})


def _undeclared_event(values_at: Values, last: int, breaks: Sequence[int], peak: Array) -> int | None:
    """A round step that is not scanned, and whose values stand out from those of both its neighbours."""
    steps = [step for step in _round_steps(last) if FIRST_STEPS < step <= last - LAST_STEPS]
    steps = [step for step in steps if not {step - 1, step, step + 1} & set(breaks)]
    if not steps:
        return None
    before, values, after = (values_at([step + offset for step in steps]) for offset in (-1, 0, 1))
    outside = abs(values - np.clip(values, np.minimum(before, after), np.maximum(before, after)))
    stands_out = (outside > BEND * abs(values) + NEGLIGIBLE * peak).any(1)
    return steps[int(stands_out.argmax())] if stands_out.any() else None


def scan(key: str, values_at: Values, last: int, breaks: Sequence[int]) -> Scan:
    """Find the ends of stretches on which the functions are smooth at every step that is scanned."""
    peak = abs(values_at([1 + (last - 1) * part // _ROUND_MULTIPLES for part in range(_ROUND_MULTIPLES + 1)])).max(0)
    ends, at_once = set[int](), _NUMBERS_AT_ONCE // len(peak)
    for first, final in _windows(key, last):
        for start in range(first, final, at_once):
            steps = range(start + 1, min(start + at_once, final) + 1)
            values = values_at(steps)
            peak = np.maximum(peak, abs(values).max(0))
            places = _ends(values, peak, MAX_STRETCHES)
            again = [0, *places[:MAX_STRETCHES]]
            if not np.allclose(values_at([steps[place] for place in again]), values[again], rtol=1e-9, atol=0):
                return Scan(set(), f"{key} is random, so method=predict can't follow it. Use method=train.", True)
            ends |= {steps[-1], *(start + place for place in places)}
            if len(ends) > MAX_STRETCHES:
                return Scan(set(), str(too_rough(key)))
    if not is_whole(key, last) and (step := _undeclared_event(values_at, last, breaks, peak)):
        refusal = (
            f"{key} jumps at step {step}, where method=predict doesn't look at every step, so it may miss other such "
            "steps. List them all in algo.breaks, or lower n."
        )
        return Scan(set(), refusal)
    return Scan(ends)
