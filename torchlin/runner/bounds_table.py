"""A job's bounds at each step, and whether they apply in every trial."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from torchlin.problems.spectrum import Array
from torchlin.runner.job import Job
from torchlin.theory.bounds import SLACK

COLUMNS = ["bound", "step", "value", "applies", "reason"]
COLUMNS += ["head_bias", "tail_bias", "effective_variance", "variance", "k_star", "l_star", "D", "D1"]


def step_column(steps: Sequence[int]) -> np.ndarray:
    return np.array(steps, dtype=np.int64 if max(steps, default=0) < 2**63 else float)


def bound_columns(
    job: Job, name: str, extremes: Array, steps: Sequence[int], ended: bool = True
) -> dict[str, np.ndarray]:
    """Where a /gram step differs by trial, the numbers are the means of the trials'."""
    t, instance = np.array(steps, dtype=float), job.spec.instance
    shares = np.split(extremes, len(extremes)) if "gram" in job.reads else [extremes]
    numbers: dict[str, np.ndarray] = {}
    violations: dict[str, np.ndarray] = {}
    for share in shares:
        terms = (job.plan_for(share[0]) if "gram" in job.reads else job.plan).bounds[name](instance, t)
        for key, value in ({"value": terms.value} | terms.terms | terms.indices).items():
            numbers[key] = numbers.get(key, 0) + value / len(shares)
        found = terms.violations | {
            "η > n/‖XXᵀ‖": (share[:, 1] > SLACK * terms.gram_limit).any(),
            "not the last iterate": terms.last_only & ((t < t[-1]) | (not ended)),
        }
        for reason, where in found.items():
            violations[reason] = violations.get(reason, np.zeros(len(t), dtype=bool)) | where
    reasons = np.full(len(t), "", dtype=object)
    for reason, where in violations.items():
        reasons[where] += np.where(reasons[where] == "", reason, f"; {reason}")
    return numbers | {"applies": reasons == "", "reason": np.where(reasons == "", None, reasons)}  # type: ignore[call-overload]


def bounds_table(job: Job, extremes: Array, steps: Sequence[int], ended: bool = True) -> pd.DataFrame:
    """One row for each bound and step."""
    tables = [
        pd.DataFrame({"bound": name, "step": step_column(steps)} | bound_columns(job, name, extremes, steps, ended))
        for name in job.plan.bounds
    ]
    return (pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()).reindex(columns=COLUMNS)
