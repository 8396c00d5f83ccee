"""Scores many settings of many algorithms on the same samples."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from torchlin import memory
from torchlin.algorithms.plan import Algorithm
from torchlin.data import Sample, modes
from torchlin.problems.spectrum import Array
from torchlin.runner import methods
from torchlin.runner.job import Job, Spec
from torchlin.settings import SettingError


@dataclass
class Score:
    """One setting's final risk in each trial, which is NaN where it diverged."""

    risks: list[float] = field(default_factory=list)
    variances: list[float] = field(default_factory=list)  # 0 where the method doesn't tell.
    extremes: list[Array] = field(default_factory=list)
    warnings: dict[str, None] = field(default_factory=dict)
    refusal: str | None = None


class _Task(NamedTuple):
    """One curve, and the scores that are read off it."""

    job: Job
    steps: list[int]
    scores: list[Score]


class Bench:
    def __init__(
        self, spec: Spec, algos: Sequence[Algorithm], tune_trials: int, variants: Sequence[Algorithm] = ()
    ) -> None:
        """Trials 0 … trials − 1 are reported, as in a plain run. The next `tune_trials` are for tuning."""
        self.spec, jobs = spec, [Job(spec, algo, prefer="exact") for algo in algos]
        for variant in variants:
            with suppress(SettingError):  # It will be listed as refused.
                jobs.append(Job(spec, variant, prefer="exact"))
        self.source, self.keep = None, False
        self.reported = self.tuning = range(1)
        self._samples: dict[range, Sample] = {}
        if spec.method != "predict":
            needs = max((job.needs for job in jobs), key=modes.NEEDS.index)
            self.source = modes.choose(spec.spectrum, spec.n, spec.mode, spec.design, needs)
            self.reported, self.tuning = range(spec.trials), range(spec.trials, spec.trials + tune_trials)
            size = self.tuning.stop * max(self.job(algo).lane_bytes for algo in algos)
            self.keep = size < memory.limit() / 3

    def job(self, algo: Algorithm) -> Job:
        job = Job(self.spec, algo, prefer="exact")
        if self.source:
            job.source = self.source
        return job

    def _groups(self, trials: range, size: int) -> Iterator[Sample | None]:
        if not self.source:
            yield None
            return
        for first in range(0, len(trials), size):
            group = trials[first : first + size]
            sample = self._samples.get(group) or self.source.draw(self.spec.seed, group, torch.device(self.spec.device))
            if self.keep:
                overlapping = [old for old in self._samples if old.start < group.stop and group.start < old.stop]
                self._samples = {old: s for old, s in self._samples.items() if old not in overlapping} | {group: sample}
            yield sample

    def scores(self, jobs: Sequence[Job], trials: range, path: bool = False) -> list[Score]:
        """With `path`, the jobs differ only in how long they run, ascending, and the last passes all others."""
        if not jobs:
            return []
        scores = [Score(warnings=dict.fromkeys(methods.conditioning_warnings(job))) for job in jobs]
        tasks = [_Task(job, [job.last_step], [s]) for job, s in zip(jobs, scores, strict=True)]
        if path:
            tasks = [_Task(jobs[-1], [task.steps[0] for task in tasks], scores)]
        with_gram = self.source is not None and trials == self.reported and jobs[0].bounds_need_gram
        for sample in self._groups(trials, min(job.group_size for job in jobs)):
            for task in tasks:
                try:
                    if not task.scores[0].refusal:
                        self._score(task, sample, with_gram)
                except SettingError as error:  # Such as a penalty too negative for this sample.
                    for score in task.scores:
                        score.refusal = str(error)
        return scores

    def _score(self, task: _Task, sample: Sample | None, with_gram: bool) -> None:
        job, lanes = task.job, len(sample.trials) if sample else 1
        extremes = np.tile([np.inf, self.spec.scales().gram], (lanes, 1))
        if sample and (job.reads or with_gram):
            extremes = methods.extremes(sample)
        risks, row = np.full((len(task.steps), lanes), np.nan), 0
        variances = np.zeros_like(risks)
        warnings: list[str] = []
        for piece in methods.pieces(job, job.plan_for(extremes[0]), sample, job.steps if job.is_solver else task.steps):
            new, warnings = piece.columns["risk"], [*warnings, *piece.warnings]
            if job.is_solver:  # Only its last iterate counts, whenever that comes.
                row, new = 0, new[-1:]
            risks[row : row + len(new)] = new
            variances[row : row + len(new)] = piece.columns.get("variance", 0)
            row += len(new)
            if piece.final:
                break
        risks[np.logical_or.accumulate(methods.diverged(job, risks))] = np.nan
        for score, values, variance in zip(task.scores, risks, variances, strict=True):
            score.risks += values.tolist()
            score.variances += variance.tolist()
            score.extremes += list(extremes)
            score.warnings |= dict.fromkeys(warnings)
