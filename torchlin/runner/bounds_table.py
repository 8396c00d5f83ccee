"""A job's bounds at each step, and whether they apply in every trial."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from torchlin.problems.spectrum import Array
from torchlin.runner.job import Job
from torchlin.theory.bounds import SLACK

TERMS = ["head_bias", "tail_bias", "effective_variance", "variance", "k_star", "l_star", "D", "D1"]


def step_column(steps: Sequence[int]) -> np.ndarray:
    return np.array(steps, dtype=np.int64 if max(steps, default=0) < 2**63 else float)


def bounds_table(job: Job, extremes: Array, steps: Sequence[int], ended: bool = True) -> pd.DataFrame:
    """One row for each bound and step. Where a /gram step differs by trial, the numbers are trials' means."""
    t, instance, tables = np.array(steps, dtype=float), job.spec.instance, []
    shares = (
        [extremes[trial : trial + 1] for trial in range(len(extremes))] if "gram" in job.reads else [extremes]
    )
    plans = [job.plan_for(share[0]) if "gram" in job.reads else job.plan for share in shares]
    for name in job.plan.bounds:
        numbers: dict[str, Array] = {}
        violations: dict[str, np.ndarray] = {}
        for plan, share in zip(plans, shares, strict=True):
            terms = plan.bounds[name](instance, t)
            for key, value in ({"value": terms.value} | terms.terms | terms.indices).items():
                numbers[key] = numbers.get(key, 0) + value / len(plans)
            found = terms.violations | {
                "η > n/‖XXᵀ‖": (share[:, 1] > SLACK * terms.gram_limit).any(),
                "not the last iterate": terms.last_only & ((t < t[-1]) | (not ended)),
            }
            for reason, where in found.items():
                violations[reason] = violations.get(reason, np.zeros(len(t), dtype=bool)) | where
        reasons = pd.Series(
            [
                "; ".join(r for r, hit in zip(violations, row, strict=True) if hit) or None
                for row in zip(*violations.values(), strict=True)
            ],
        )
        head = {"bound": name, "step": step_column(steps), "applies": reasons.isna(), "reason": reasons}
        tables.append(pd.DataFrame(head | numbers))
    columns = ["bound", "step", "value", "applies", "reason", *TERMS]
    return (
        pd.concat(tables, ignore_index=True).reindex(columns=columns)
        if tables
        else pd.DataFrame(columns=columns)
    )
