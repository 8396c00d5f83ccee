"""A job's bounds at each step, and whether they apply in every trial."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pandas as pd

from torchlin.bounds import NAMES
from torchlin.bounds.terms import SLACK, Instance, Terms
from torchlin.evaluate.curve import Curve
from torchlin.evaluate.job import Job, Resolved
from torchlin.problems.spectrum import Array

TERMS = ["head_bias", "tail_bias", "effective_variance", "variance"]
COLUMNS = ["bound", "step", "value", "applies", "reason", *TERMS, "k_star", "l_star", "D", "D1"]


def step_column(steps: Sequence[int]) -> np.ndarray:
    return np.array(steps, dtype=np.int64 if max(steps, default=0) < 2**63 else float)


def _violations(at: Instance, name: str, terms: Terms, gram: float, t: Array, ended: bool) -> dict[str, Any]:
    """Each reason for which the bound may not apply, and the steps at which it holds."""
    found = terms.violations | {"η > n/‖XXᵀ‖": gram > SLACK * terms.gram_limit}
    if at.spectrum.unmet_assumption and name in NAMES:
        found[at.spectrum.unmet_assumption] = True
    if terms.last_only:
        found["not the last iterate"] = (t < t[-1]) | (not ended)
    return found


def where_it_applies(at: Instance, resolved: Resolved, name: str, steps: Sequence[int]) -> Array:
    """One plan's bound at the steps, and NaN where it doesn't apply."""
    t = np.array(steps, dtype=float)
    terms = resolved.plan.bounds[name](at, t)
    return np.where(reduce(or_, _violations(at, name, terms, resolved.gram, t, True).values()), np.nan, terms.value)


def bound_columns(
    at: Instance, plans: Sequence[Resolved], name: str, steps: Sequence[int], ended: bool = True
) -> dict[str, np.ndarray]:
    """One bound's columns of bounds.csv. Where the plans differ by trial, its numbers are means over the trials."""
    t = np.array(steps, dtype=float)
    numbers: dict[str, np.ndarray] = {}
    violations: dict[str, np.ndarray] = {}
    for plan, last_step, gram in plans:
        terms = plan.bounds[name](at, np.minimum(t, float(last_step)))
        for key, value in ({"value": terms.value} | terms.terms | terms.indices).items():
            numbers[key] = numbers.get(key, 0) + value / len(plans)
        for reason, where in _violations(at, name, terms, gram, t, ended).items():
            violations[reason] = violations.get(reason, np.zeros(len(t), dtype=bool)) | where
    reasons = np.full(len(t), "", dtype=object)
    for reason, where in violations.items():
        reasons[where] += np.where(reasons[where] == "", reason, f"; {reason}")
    return numbers | {"applies": reasons == "", "reason": np.where(reasons == "", None, reasons)}  # type: ignore[call-overload]


def bounds_table(at: Instance, curve: Curve) -> pd.DataFrame:
    """One row for each bound and step."""
    tables = []
    for name in curve.plans[0].plan.bounds:
        columns = {"bound": name, "step": step_column(curve.steps)}
        columns |= bound_columns(at, curve.plans, name, curve.steps, curve.ended)
        tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))


def try_overlay(job: Job, names: Iterable[str]) -> None:
    """A fault in a user's bound shows now, and not after the work."""
    for name in names:
        job.plan.bounds[name](job.spec.instance, np.array([1.0, 2.0]))
