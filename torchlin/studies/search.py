"""Searching a knob for the least risk."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from torchlin.algorithms.plan import Knob
from torchlin.runner.job import Job
from torchlin.settings import SettingError
from torchlin.studies.bench import Bench, Score
from torchlin.studies.entrant import Entrant, points

FINE = 1.1  # The grid is refined until the best point's neighbours are this close.


class Search:
    """The scores of one key's values. With `path`, one curve holds them all."""

    def __init__(self, bench: Bench, entrant: Entrant, key: str | None, path: bool) -> None:
        self.bench, self.entrant, self.key, self.path = bench, entrant, key, path
        self.jobs: dict[Any, Job] = {}
        self.scores: dict[Any, Score] = {}

    def add(self, values: Sequence[Any], trials: range) -> None:
        new = []
        for value in (value for value in values if value not in self.scores):
            try:
                self.jobs[value] = self.bench.job(self.entrant.at(self.key, value))
                new.append(value)
            except SettingError as error:
                self.scores[value] = Score(refusal=str(error))
        self.scores |= zip(new, self.bench.scores([self.jobs[v] for v in new], trials, self.path), strict=True)

    def risk(self, value: Any) -> float:
        score = self.scores[value]
        return math.inf if score.refusal or np.isnan(score.risks).any() else float(np.mean(score.risks))

    def best(self, values: Sequence[Any]) -> int:
        """The first among those that tie to rounding, so that a plateau's end is not taken for an edge."""
        risks = np.array([self.risk(value) for value in values])
        return int(np.argmax(risks <= risks.min() * (1 + 1e-10)))

    def _look_for_later_valleys(self, knob: Knob) -> None:
        """Signal on small eigenvalues is learnt late. So go on toward less regularisation, until the variance
        alone, which only grows, exceeds the best risk, or until the estimate interpolates.
        """
        spectrum, n = self.bench.spec.spectrum, self.bench.spec.n
        least = spectrum.least_sample_eigenvalue(n) / 100
        least = max(least, float(spectrum.eigenvalue(1)) * (1e-11 if self.bench.source else 1e-90))
        while set(ends := (min(self.scores), max(self.scores))) <= set(self.jobs):
            strengths = [self.jobs[end].plan.regularisation for end in ends]
            side = int(strengths[1] < strengths[0])
            end, best = ends[side], min(map(self.risk, self.scores))
            beyond = min(100 * end, knob.limits[1]) if side else max(end / 100, knob.limits[0])
            if beyond == end or self.risk(end) == math.inf or not least < strengths[side] < strengths[1 - side]:
                return
            if np.mean(self.scores[end].variances) >= best:
                return
            self.add(points(knob, min(end, beyond), max(end, beyond), 5), self.bench.tuning)
            if end in (min(self.scores), max(self.scores)):
                return

    def widen_and_refine(self, knob: Knob, trained_path: bool) -> list[Any]:
        trials, decades = self.bench.tuning, math.log10(knob.high / knob.low)
        floor, ceiling = knob.limits[0], min(knob.limits[1], 16 * knob.high) if trained_path else knob.limits[1]
        # Every step of a trained path comes free, and each further run costs the whole path.
        self.add(
            points(knob, knob.low, knob.high, 2 + int(30 * decades if trained_path else min(2.5 * decades, 12))),
            trials,
        )
        self.add(knob.also, trials)
        if not trained_path:
            self._look_for_later_valleys(knob)
        for _ in range(60):
            values = sorted(self.scores)
            at = self.best(values)
            best, around = values[at], values[max(at - 1, 0) : at + 2]
            flat = max(map(self.risk, around)) <= self.risk(best) * (1 + 1e-5) < math.inf
            if flat:
                break
            if at == 0 and best > floor:
                new = points(knob, max(best / 100, floor), best, 5)
            elif at == len(values) - 1 and best < ceiling:
                new = points(knob, best, min(best * 100, ceiling), 40 if trained_path else 5)
            else:
                gaps = [(low, high) for low, high in pairwise(around) if high > FINE * low and not trained_path]
                new = [value for low, high in gaps for value in points(knob, low, high, 3)[1:-1]]
            if not set(new) - set(values):
                break
            self.add(new, trials)
        return sorted(self.scores)
