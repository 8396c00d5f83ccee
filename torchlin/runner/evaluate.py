"""All the trials of a job, in groups that fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from torchlin import memory
from torchlin.data import Sample
from torchlin.problems.spectrum import Array
from torchlin.runner import methods
from torchlin.runner.job import Job
from torchlin.runner.piece import Piece
from torchlin.settings import brief


@dataclass
class Curves:
    """What is known so far. With a method's state, it is a checkpoint."""

    columns: dict[str, Array]  # (trials, steps). NaN where not reached, and from a trial's divergence on.
    extremes: Array  # Each trial's least and largest Gram eigenvalue, where something needs them.
    position: tuple[int, int] = (0, 0)  # The trials that are complete, and the steps that the next group has.
    warnings: list[str] = field(default_factory=list)


class Tick(NamedTuple):
    """A moment at which the curves are consistent."""

    group: range
    rows: int  # How many logged steps the group has.
    piece: Piece
    sample: Sample | None
    complete: bool  # Whether the group is.


def start(job: Job) -> Curves:
    """Empty curves. A plan that depends on its sample is tried on every trial now, before any training."""
    spec = job.spec
    trials = 1 if job.method == "predict" else spec.trials
    what = f"Recording {brief(trials)} trials at {brief(len(job.steps))} steps"
    memory.require(8 * 8 * trials * len(job.steps), what, "Lower trials or log.all_until.")
    extremes = np.full((trials, 2), np.nan)
    if job.method == "predict":
        extremes[0] = np.inf, spec.scales().gram
    else:
        _ = job.lane_bytes
    if job.reads and job.method != "predict":
        for trial in range(trials):
            sample = job.source.draw(spec.seed, range(trial, trial + 1), torch.device(spec.device))
            extremes[trial] = methods.extremes(sample)
        for trial in np.argsort(extremes[:, 0]):
            job.plan_for(extremes[trial])
    risk = np.full((trials, len(job.steps)), np.nan)
    warnings = methods.conditioning_warnings(job)
    if job.method != "predict" and spec.mode == "streamed" and job.source.mode == "dense":
        warnings.append("The true coordinates are needed, so the sample of data.mode=streamed is held as dense.")
    return Curves({"risk": risk}, extremes, warnings=warnings)


def _store(job: Job, curves: Curves, group: range, row: int, piece: Piece) -> tuple[int, bool]:
    """Add a piece. Return how many steps the group then has, and whether that is all."""
    lanes, risk = slice(group.start, group.stop), curves.columns["risk"]
    end = row + len(piece.columns["risk"])
    lost = np.logical_or.accumulate(methods.diverged(job, piece.columns["risk"]), axis=0)
    if row:
        lost |= np.isnan(risk[lanes, row - 1])
    for name, values in piece.columns.items():
        if name not in curves.columns:
            curves.columns[name] = np.full_like(risk, np.nan)
        column = curves.columns[name]
        column[lanes, row:end] = np.where(lost, np.nan, values).T
        if piece.final:
            column[lanes, end:] = column[lanes, end - 1 : end]
    curves.warnings += [warning for warning in piece.warnings if warning not in curves.warnings]
    if piece.final or (end > row and lost[-1].all()):
        end = len(job.steps)
    return end, end == len(job.steps)


def evaluate(job: Job, curves: Curves, state: dict[str, Any] | None = None) -> Iterator[Tick]:
    """Fill the curves from their position on. Without the method's state, the open group starts again."""
    spec, trials = job.spec, len(curves.extremes)
    size, needs_gram = job.group_size, job.bounds_need_gram
    for first in range(curves.position[0], trials, size):
        group, sample = range(first, min(first + size, trials)), None
        if job.method != "predict":
            sample = job.source.draw(spec.seed, group, torch.device(spec.device))
            if needs_gram and not job.reads:
                curves.extremes[first : group.stop] = methods.extremes(sample)
        row = curves.position[1] if state else 0
        for piece in methods.pieces(job, job.plan_for(curves.extremes[first]), sample, job.steps, state):
            row, complete = _store(job, curves, group, row, piece)
            curves.position = (group.stop, 0) if complete else (first, row)
            yield Tick(group, row, piece, sample, complete)
            if complete:
                break
        state = None
        del piece  # It holds the sample, which must go before the next is drawn.
