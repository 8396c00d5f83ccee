"""A run of many epochs as a few groups, in each of which one epoch stands for all."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from torchlin.forms.batches import Batches
from torchlin.forms.schedules import Schedule, Stepwise, mean_factor
from torchlin.problems.spectrum import Array


class Group(NamedTuple):
    """Consecutive epochs that count as equal. Each is cut into the same stretches of equal steps."""

    start: int  # The steps before it.
    repeats: int  # Its epochs.
    places: list[int]  # The edges of the stretches, from 0 to the steps of an epoch.
    factors: Array  # The schedule's mean in each stretch.

    @property
    def ends(self) -> list[int]:
        """The last step of each stretch in its last epoch."""
        return [self.start + (self.repeats - 1) * self.places[-1] + place for place in self.places[1:]]


def _halved(edges: Iterable[int], is_uneven: Callable[[int, int], bool]) -> list[int]:
    """Add edges in the middle until no interval between two is uneven, or it has the length 1."""
    found = set(edges)
    pending = list(pairwise(sorted(found)))
    while pending:
        start, stop = pending.pop()
        if stop - start > 1 and is_uneven(start, stop):
            found.add(middle := (start + stop) // 2)
            pending += [(start, middle), (middle, stop)]
    return sorted(found)


def groups(
    schedule: Schedule,
    batches: Batches,
    steps: Sequence[int],
    ratio: float,
    negligible: float,
    cuts: Collection[int] = (),
) -> list[Group]:
    """Group the epochs of a built-in schedule up to the last of the ascending `steps`.

    Args:
        steps: these end a stretch, and so do the `cuts`. An epoch with one of them inside is a group of its own.
        ratio: the most by which the schedule varies within a stretch, or between the epochs of a group,
        negligible: unless its factors there sum to less than this.
    """
    assert schedule.corners is not None
    per_epoch, (once, each_epoch) = batches.per_epoch, schedule.corners
    last = -(-steps[-1] // per_epoch)
    inside: dict[int, set[int]] = {}
    for step in (*steps, *once, *cuts):
        if step <= last * per_epoch:
            inside.setdefault(step // per_epoch, set()).add(step % per_epoch)

    def varies(samples: Iterable[int], length: int) -> bool:
        factors = list(map(schedule.factor, samples))
        return max(factors) > ratio * min(factors) and max(factors) * length > negligible

    def between_epochs(first: int, stop: int) -> bool:
        starts = [epoch * per_epoch + 1 for epoch in (first, (first + stop) // 2, stop - 1)]
        return varies(starts, (stop - first) * per_epoch)

    def group(first: int, stop: int) -> Group:
        middles = {(first + stop - 1) // 2 * per_epoch, (first + stop) // 2 * per_epoch}  # The starts of epochs.
        at = min(middles)
        places = sorted({0, batches.runs[0].steps, per_epoch, *each_epoch, *inside.get(first, ())})
        if isinstance(schedule, Stepwise):  # The other schedules are constant between their corners.
            places = _halved(places, lambda a, b: varies((at + a + 1, at + (a + b + 1) // 2, at + b), b - a))
        factors = [[mean_factor(schedule, each + a, each + b) for a, b in pairwise(places)] for each in middles]
        return Group(first * per_epoch, stop - first, places, np.mean(factors, axis=0))

    edges = {0, last, *inside, *(epoch + 1 for epoch, places in inside.items() if any(places))}
    return [group(*pair) for pair in pairwise(_halved(edges, between_epochs))]
