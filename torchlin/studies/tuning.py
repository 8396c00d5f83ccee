"""Tuning one algorithm's knob on some trials, and reporting every setting on others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from torchlin.algorithms.plan import Algorithm, Knob, Scales
from torchlin.runner.bounds_table import bound_columns
from torchlin.runner.job import Job
from torchlin.runner.outcome import standard_error
from torchlin.settings import SettingError, count, known_keys, real, whole
from torchlin.studies.base import Maker, Row
from torchlin.studies.bench import Bench, Score

FINE = 1.1  # The grid is refined until the best point's neighbours are this close.


@dataclass(frozen=True)
class Entrant:
    """An algorithm in a study, with the user's fixed keys and grid."""

    name: str
    make: Maker
    fixed: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)  # {key: values}, or {key: {low, high}}

    def at(self, key: str | None = None, value: Any = None) -> Algorithm:
        return self.make({**self.fixed, key: value} if key else self.fixed)

    def variants(self, scales: Scales) -> list[Algorithm]:
        """The settings that span its search, any of which may need more of the sample than the default does."""
        plan = self.search(scales)
        key, values = (plan.key, _points(plan, plan.low, plan.high, 2)) if isinstance(plan, Knob) else plan
        return [self.at(key, value) for value in values]

    def search(self, scales: Scales) -> Knob | tuple[str | None, Sequence[Any]]:
        """A knob to search, or a key and the values to try as they are."""
        own = getattr(self.at(), "knob", lambda scales: None)(scales)
        if not self.grid:
            return (None, [None]) if not own else (own.key, [self.fixed[own.key]]) if own.key in self.fixed else own
        key, values = "", self.grid
        while isinstance(values, Mapping) and len(values) == 1:
            ((part, values),) = values.items()
            key = f"{key}.{part}".lstrip(".")
        where = f"study.grid.{self.name}.{key}"
        if not key or (isinstance(values, list) and not values):
            raise SettingError(f"{where.rstrip('.')} must be one key, with a list of values or {{low: …, high: …}}.")
        if key in self.fixed:
            raise SettingError(f"study.set.{self.name}.{key} would be ignored, since {where} is given. Keep one.")
        if not isinstance(values, Mapping):
            values = values if isinstance(values, list) else [values]
            return key, sorted(values) if _numeric(values) else values
        known_keys(f"{where}.", values, ("low", "high"))
        if not values:
            raise SettingError(f"{where} is empty. Give a list of values, or {{low: …, high: …}}.")
        knob = own if own and own.key == key else Knob(key, 1, 1, integer=all(type(v) is int for v in values.values()))
        low, high = (
            count(where, v, scales.n)
            if knob.integer
            else scales.step(v, where)
            if isinstance(v, str)
            else real(where, v, strict=True)
            for v in (values["low"], values["high"])
        )
        if low >= high:
            raise SettingError(f"{where} has low={low:g}, which is not below high={high:g}. Swap them.")
        return replace(knob, low=low, high=high, limits=(min(knob.limits[0], low), max(knob.limits[1], high)))


def _numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _points(knob: Knob, low: float, high: float, number: int) -> list[Any]:
    values = np.clip(np.geomspace(float(low), float(high), max(number, 2)), float(low), float(high)).tolist()
    return sorted({whole(knob.key, np.rint(value)) for value in values} if knob.integer else set(values))


class _Search:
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
        rank = float(min(n, spectrum.d))
        least = (spectrum.eigenvalue(rank) + spectrum.tail_trace(rank) / n) / 100
        least = max(least, spectrum.eigenvalue(1) * (1e-11 if self.bench.source else 1e-90))
        while set(ends := (min(self.scores), max(self.scores))) <= set(self.jobs):
            strengths = [self.jobs[end].plan.regularisation for end in ends]
            side = int(strengths[1] < strengths[0])
            end, best = ends[side], min(map(self.risk, self.scores))
            beyond = min(100 * end, knob.limits[1]) if side else max(end / 100, knob.limits[0])
            if beyond == end or self.risk(end) == math.inf or not least < strengths[side] < strengths[1 - side]:
                return
            if np.mean(self.scores[end].variances) >= best:
                return
            self.add(_points(knob, min(end, beyond), max(end, beyond), 5), self.bench.tuning)
            if end in (min(self.scores), max(self.scores)):
                return

    def widen_and_refine(self, knob: Knob, trained_path: bool) -> list[Any]:
        trials, decades = self.bench.tuning, math.log10(knob.high / knob.low)
        floor, ceiling = knob.limits[0], min(knob.limits[1], 16 * knob.high) if trained_path else knob.limits[1]
        # Every step of a trained path comes free, and each further run costs the whole path.
        self.add(
            _points(knob, knob.low, knob.high, 2 + int(30 * decades if trained_path else min(2.5 * decades, 12))),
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
                new = _points(knob, max(best / 100, floor), best, 5)
            elif at == len(values) - 1 and best < ceiling:
                new = _points(knob, best, min(best * 100, ceiling), 40 if trained_path else 5)
            else:
                gaps = [(low, high) for low, high in pairwise(around) if high > FINE * low]
                new = [value for low, high in gaps for value in _points(knob, low, high, 3)[1:-1]]
            if not set(new) - set(values) or (trained_path and values[0] < new[0] < values[-1] > new[-1]):
                break
            self.add(new, trials)
        return sorted(self.scores)


def _edge(values: Sequence[Any], at: int, knob: Knob | None) -> str | None:
    if len(values) < 2 or not _numeric(values) or 0 < at < len(values) - 1:
        return None
    at_limit = knob and math.isclose(values[at], knob.limits[at > 0], rel_tol=1e-9)
    return f"{'upper' if at else 'lower'} {'limit' if at_limit else 'edge'}"


def _bounds(job: Job, score: Score) -> Row:
    row: Row = {}
    for name in job.plan.bounds:
        bound = bound_columns(job, name, np.array(score.extremes), [job.last_step])
        row |= {name: bound["value"][0], f"{name}_applies": bound["applies"][0]}
    return row


def tune(bench: Bench, entrant: Entrant, problem: str, with_bounds: bool = True) -> list[Row]:
    """One row for each setting tried. The best one also has its risk in each trial."""
    plan = entrant.search(bench.spec.scales())
    knob = plan if isinstance(plan, Knob) else None
    key = plan.key if isinstance(plan, Knob) else plan[0]
    method = bench.job(entrant.at()).method
    tuned, held_out = (_Search(bench, entrant, key, bool(knob and knob.path and method != "predict")) for _ in range(2))
    values = (
        tuned.widen_and_refine(plan, plan.path and method == "train")
        if isinstance(plan, Knob)
        else list(dict.fromkeys(plan[1]))
    )
    tuned.add(values, bench.tuning if len(values) > 1 else bench.reported)
    if all(tuned.scores[value].refusal for value in values):
        raise SettingError(f"{entrant.name}: {tuned.scores[values[0]].refusal}")
    if bench.tuning == bench.reported or len(values) == 1:
        held_out = tuned
    held_out.add(values, bench.reported)

    rows, best = [], tuned.best(values)
    for at, value in enumerate(values):
        job, score = held_out.jobs.get(value), held_out.scores[value]
        refusal = score.refusal or tuned.scores[value].refusal
        risks = np.array([np.nan] if refusal else score.risks)
        diverged = not refusal and math.inf in (held_out.risk(value), tuned.risk(value))
        row = {
            "problem": problem,
            "n": bench.spec.n,
            "algo": entrant.name,
            "key": key and f"algo.{key}",
            "value": value,
            "regularisation": job.plan.regularisation if job else math.nan,
            "risk": risks.mean(),
            "risk_se": 0 * risks[0] if method == "predict" else float(standard_error(risks)),
            "tuning_risk": tuned.risk(value) if tuned.risk(value) < math.inf else math.nan,
            "best": at == best,
            "edge": _edge(values, at, knob) if at == best and tuned.risk(value) < math.inf else None,
            "status": "refused" if refusal else "diverged" if diverged else "finished",
            "diverged_trials": 0 if refusal else int(np.isnan(risks).sum()),
            "method": method,
            "data_mode": bench.source.mode if bench.source else None,
            "note": refusal or " ".join(score.warnings) or None,
            "risks": risks.tolist() if at == best else None,
        }
        if job and not refusal:
            if job.reads:
                row["regularisation"] = np.mean([job.plan_for(trial).regularisation for trial in score.extremes])
            row |= _bounds(job, score) if with_bounds and job.plan.bounds else {}
        rows.append(row)
    return rows
