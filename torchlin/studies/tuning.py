"""Tuning an algorithm on some trials, and reporting every setting on others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchlin.runner.bounds_table import TERMS, bound_columns
from torchlin.runner.curve import Curve
from torchlin.runner.evaluator import Evaluator, evaluator_for
from torchlin.runner.job import Job
from torchlin.runner.review import review
from torchlin.runner.spec import Spec
from torchlin.settings import SettingError
from torchlin.studies.rows import BoundValue, SettingRow
from torchlin.studies.space import SearchSpace, numeric
from torchlin.tuner import Knob, Point, least, minimise


def _typical_jobs(spec: Spec, space: SearchSpace) -> list[Job]:
    """Its default setting, and those that span its search, less any that are refused."""
    jobs, refusals = [], []
    for algo in space.at(), *space.variants(spec.scales()):
        try:
            jobs.append(Job(spec, algo, prefer="exact"))
        except SettingError as refusal:
            refusals.append(refusal)
    if not jobs:
        raise refusals[0]
    return jobs


def shared_evaluator(spec: Spec, spaces: Sequence[SearchSpace], tune_trials: int) -> Evaluator:
    """One that puts every setting of these algorithms on the same samples."""
    jobs = [_typical_jobs(spec, space) for space in spaces]
    return evaluator_for(spec, [each[0] for each in jobs], tune_trials, [job for each in jobs for job in each[1:]])


class _Risks:
    """The final risk on some trials, as a function of one key."""

    def __init__(self, evaluator: Evaluator, trials: range, space: SearchSpace, key: str | None, path: bool) -> None:
        self.evaluator, self.trials, self.space, self.key, self.path = evaluator, trials, space, key, path
        self.jobs: dict[Any, Job] = {}
        self.curves: dict[Any, Curve | SettingError] = {}

    def evaluate(self, values: Sequence[Any]) -> None:
        new = {}
        for value in (value for value in values if value not in self.curves):
            try:
                new[value] = Job(self.evaluator.spec, self.space.at(self.key, value), prefer="exact")
            except SettingError as refusal:
                self.curves[value] = refusal
        self.jobs |= new
        self.curves |= zip(new, self.evaluator.finals(list(new.values()), self.trials, self.path), strict=True)

    def risk(self, value: Any) -> float:
        curve = self.curves[value]
        return math.inf if isinstance(curve, SettingError) or np.isnan(curve.risk[0]) else float(curve.risk[0])

    def __call__(self, values: Sequence[Any]) -> list[Point]:
        """Signal on small eigenvalues is learnt late, so less regularisation may hold a deeper valley. There the
        variance only grows, and so is a floor under the risk, until the estimate interpolates.
        """
        self.evaluate(values)
        spec = self.evaluator.spec
        top, smallest = float(spec.spectrum.eigenvalue(1)), spec.spectrum.least_sample_eigenvalue(spec.n)
        interpolating = max(smallest / 100, self.evaluator.resolution * top)
        strengths = [self.jobs[value].plan.regularisation for value in sorted(self.jobs)] or [math.nan]

        def point(value: Any) -> Point:
            curve, floor = self.curves[value], math.inf
            if isinstance(curve, Curve) and self.jobs[value].plan.regularisation > interpolating:
                floor = curve.mean.get("variance", np.zeros(1))[0]
            below = floor if strengths[0] < strengths[-1] else math.inf
            above = floor if strengths[-1] < strengths[0] else math.inf
            return Point(self.risk(value), below, above)

        return [point(value) for value in values]


def _edge(values: Sequence[Any], at: int, knob: Knob | None) -> str | None:
    if len(values) < 2 or not numeric(values) or 0 < at < len(values) - 1:
        return None
    at_limit = knob and math.isclose(values[at], knob.limits[at > 0], rel_tol=1e-9)
    return f"{'upper' if at else 'lower'} {'limit' if at_limit else 'edge'}"


def _bounds(spec: Spec, curve: Curve) -> dict[str, BoundValue]:
    found = {}
    for name in curve.plans[0].plan.bounds:
        columns = bound_columns(spec.instance, curve.plans, name, curve.steps)
        terms = {term: float(columns[term][0]) for term in TERMS if term in columns}
        found[name] = BoundValue(float(columns["value"][0]), bool(columns["applies"][0]), terms)
    return found


def _measured(row: SettingRow, job: Job, curve: Curve, with_bounds: bool) -> SettingRow:
    return replace(
        row,
        regularisation=float(np.mean([each.plan.regularisation for each in curve.plans])),
        risk=float(curve.risk[0]),
        risk_se=float(curve.se[0]),
        variance=float(curve.mean.get("variance", [math.nan])[0]),
        status="diverged" if np.isnan([curve.risk[0], row.tuning_risk]).any() else "finished",
        diverged_trials=curve.diverged_trials,
        caveats=review(job, curve) if row.best else curve.caveats,
        risks=curve.trials[:, 0].tolist() if row.best else (),
        bounds=_bounds(job.spec, curve) if with_bounds else {},
    )


def tune(evaluator: Evaluator, space: SearchSpace, problem: str, with_bounds: bool = True) -> list[SettingRow]:
    """One row for each setting tried."""
    search = space.search(evaluator.spec.scales())
    method = _typical_jobs(evaluator.spec, space)[0].method
    knob = search if isinstance(search, Knob) else None
    key, values = (search.key, []) if isinstance(search, Knob) else (search[0], list(dict.fromkeys(search[1])))
    trials = evaluator.reported if len(values) == 1 else evaluator.tuning
    tuned = reported = _Risks(evaluator, trials, space, key, bool(knob and knob.path))
    if knob and knob.path and method == "train":  # Every step of a trained path comes free, but each run is slow.
        reach = knob.limits[0], min(knob.limits[1], 16 * knob.high)
        values = list(minimise(tuned, replace(knob, limits=reach), dense=True))
    elif knob:
        values = list(minimise(tuned, knob))
    tuned.evaluate(values)
    if all(isinstance(curve, SettingError) for curve in tuned.curves.values()):
        raise SettingError(f"{space.name}: {tuned.curves[values[0]]}")
    if trials != evaluator.reported:
        reported = _Risks(evaluator, evaluator.reported, space, key, tuned.path)
        reported.evaluate(values)

    rows, best = [], least([tuned.risk(value) for value in values])
    for at, value in enumerate(values):
        job, curve, finite = reported.jobs.get(value), reported.curves[value], tuned.risk(value) < math.inf
        refusal = next((str(each) for each in (curve, tuned.curves[value]) if isinstance(each, SettingError)), None)
        row = SettingRow(
            problem=problem,
            n=evaluator.spec.n,
            algo=space.name,
            setting={f"algo.{key}": value} if key else {},
            regularisation=job.plan.regularisation if job else math.nan,
            risk=math.nan,
            risk_se=math.nan,
            tuning_risk=tuned.risk(value) if finite else math.nan,
            best=at == best,
            edge=_edge(values, at, knob) if at == best and finite else None,
            status="refused",
            diverged_trials=0,
            method=method,
            data_mode=evaluator.data_mode,
            refusal=refusal,
        )
        rows.append(
            _measured(row, job, curve, with_bounds) if job and isinstance(curve, Curve) and not refusal else row
        )
    return rows
