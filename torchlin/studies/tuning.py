"""Tuning one algorithm's knob on some trials, and reporting every setting on others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchlin.algorithms.plan import Knob
from torchlin.runner.bounds_table import bound_columns
from torchlin.runner.job import Job
from torchlin.runner.outcome import standard_error
from torchlin.settings import SettingError
from torchlin.studies.base import Row
from torchlin.studies.bench import Bench, Score
from torchlin.studies.entrant import Entrant, numeric
from torchlin.studies.search import Search


def _edge(values: Sequence[Any], at: int, knob: Knob | None) -> str | None:
    if len(values) < 2 or not numeric(values) or 0 < at < len(values) - 1:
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
    tuned, held_out = (Search(bench, entrant, key, bool(knob and knob.path and method != "predict")) for _ in range(2))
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
