"""One job's risks by trial and step, filled a group of trials at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from torchlin.data import Sample
from torchlin.evaluate.curve import Curve, diverged, standard_error
from torchlin.evaluate.job import Job, Resolved
from torchlin.messages.caveats import Caveat
from torchlin.sampling import methods
from torchlin.sampling.segment import Segment
from torchlin.sampling.train.metrics import column_of

State = dict[str, Any]  # From which a method can go on.


class Tick(NamedTuple):
    """A moment at which the tally is consistent."""

    sample: Sample
    segment: Segment
    filled: int  # How many columns the sample's trials have.
    share: float  # Of the work on them. It is 1 only once they are complete.


class Observer(Protocol):
    def restore(self, tally: "Tally") -> State | None:
        """Put a saved part in place. Without the method's state, the open group of trials starts again."""

    def notice(self, tally: "Tally", tick: Tick) -> None: ...


class Tally:
    """The risks that a job has reached so far. Together with its method's state, they make a checkpoint."""

    def __init__(self, job: Job, trials: range, steps: Sequence[int], group_size: int) -> None:
        self.job, self.trials, self.steps, self.group_size = job, trials, steps, group_size
        self.columns = {"risk": np.full((len(trials), len(steps)), np.nan)}  # NaN where not reached, or diverged.
        self.extremes = np.full((len(trials), 2), np.nan)  # Of each trial's Gram eigenvalues, where they are needed.
        self.position = 0, 0  # The trials that are complete, and the columns that the next group has.
        self.caveats: list[Caveat] = []

    def lanes(self, sample: Sample) -> slice:
        return slice(sample.trials.start - self.trials.start, sample.trials.stop - self.trials.start)

    def fill(self, sample: Sample, stops: Sequence[int], state: State | None = None) -> Iterator[Tick]:
        """Fill each column with the risk at its stop. Past the plan's last step, the estimate stays as it is."""
        job, lanes = self.job, self.lanes(sample)
        plan, last, _ = job.resolve(self.extremes[lanes.start])
        steps = sorted({min(stop, last) for stop in stops})
        source = np.array([bisect_left(steps, min(stop, last)) for stop in stops])  # Each column's place in `steps`.
        order = np.argsort(source, kind="stable")
        source = source[order]

        filled = self.position[1] if state else 0
        row = int(source[filled])
        lost = np.isnan(self.columns["risk"][lanes, filled - 1]) & (filled > 0)
        for segment in methods.segments(job.method, plan, sample, steps, state, job.spec.metrics):
            self.caveats += [caveat for caveat in segment.caveats if caveat not in self.caveats]
            if count := len(segment.columns["risk"]):
                losses = lost | diverged(job.spec.spectrum, segment.columns["risk"])
                lost = losses[-1]
                reached = len(order) if segment.final or lost.all() else int(np.searchsorted(source, row + count))
                rows = np.minimum(source[filled:reached] - row, count - 1)
                for name, values in segment.columns.items():
                    if name not in self.columns:
                        self.columns[name] = np.full_like(self.columns["risk"], np.nan)
                    self.columns[name][lanes, order[filled:reached]] = np.where(losses, np.nan, values)[rows].T
                row, filled = row + count, reached
            complete = filled == len(order)
            self.position = (lanes.stop, 0) if complete else (lanes.start, filled)
            yield Tick(sample, segment, filled, 1 if complete else segment.reached / (steps[-1] + 1))
            if complete:
                return

    def _plans(self, job: Job, trials: int) -> list[Resolved]:
        extremes = self.extremes[:trials]
        return [job.resolve(each) for each in (extremes if job.reads else [extremes.max(0)])]

    def _curve(
        self, job: Job, trials: int, columns: slice, steps: Sequence[int] | None = None, **status: bool
    ) -> Curve:
        parts = {name: values[:trials, columns] for name, values in self.columns.items()}
        with np.errstate(invalid="ignore", over="ignore"):  # A metric may be infinite.
            mean, risk = {name: values.mean(0) for name, values in parts.items()}, parts["risk"]
        plans = self._plans(job, trials)
        steps = steps or [max(each.last_step for each in plans)]
        metrics = {name: parts[column_of(name)] for name in job.spec.metrics}
        return Curve(steps, mean, standard_error(risk), risk, plans, list(self.caveats), metrics=metrics, **status)

    def final(self, job: Job, column: int) -> Curve:
        """The job whose last step that column holds."""
        return self._curve(job, len(self.trials), slice(column, column + 1))

    def so_far(self, trials: int, filled: int, **status: bool) -> Curve:
        """The first trials and columns. A solver's curve ends where the last trial stops moving."""
        if self.job.is_solver:
            risk = self.columns["risk"][:trials, :filled]
            moved = np.flatnonzero((risk[:, 1:] != risk[:, :-1]).any(0))
            filled = int(moved[-1]) + 2 if len(moved) else 1
        return self._curve(self.job, trials, slice(filled), self.steps[:filled], **status)

    def curve(self) -> Curve:
        """If the work was cut short: the complete trials, or else the steps that the first group has reached."""
        done, filled = self.position
        if done:
            return self.so_far(done, len(self.steps), complete=done == len(self.trials))
        return self.so_far(min(self.group_size, len(self.trials)), filled, ended=False, complete=False)
