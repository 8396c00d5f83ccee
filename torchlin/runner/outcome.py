"""From the curves of the trials to a Result."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from torchlin.folder import strict
from torchlin.problems.spectrum import Array
from torchlin.results import Result
from torchlin.runner.bounds_table import bounds_table, step_column
from torchlin.runner.evaluate import Curves
from torchlin.runner.job import Job
from torchlin.theory.forms import Filter, Visits


def standard_error(values: Array) -> Array:
    """Of the mean over dimension 0. One trial gives none."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    scale = np.maximum(np.abs(values).max(0), 1e-300)  # Tiny risks would underflow when squared.
    return scale * (values / scale).std(0, ddof=1) / np.sqrt(len(values))


def shown_steps(job: Job, risk: Array) -> int:
    """How many of the steps of `risk` to show. A solver's curve ends where the last trial stops moving."""
    if not job.is_solver:
        return risk.shape[1]
    moved = np.flatnonzero((risk[:, 1:] != risk[:, :-1]).any(0))
    return int(moved[-1]) + 2 if len(moved) else min(risk.shape[1], 1)


def describe_job(job: Job) -> dict[str, Any]:
    """The part of the summary that is known from the start."""
    spectrum, sampled = job.spec.spectrum, job.method != "predict"
    facts = ("d", "trace", "signal", "truncated_trace", "truncated_signal", "assumption_3")
    return {
        "method": job.method,
        "data_mode": job.source.mode if sampled else None,
        "data_meaning": job.source.meaning if sampled else "no sample is drawn",
        "threads": torch.get_num_threads(),
        "diverged_trials": 0,
        "problem": {name: getattr(spectrum, name) for name in facts},
        "risk": dict.fromkeys(("final", "final_se", "best", "best_step")),
        "bounds": {},
    }


def _axes(job: Job, steps: list[int], columns: dict[str, Array], extremes: Array) -> dict[str, Any]:
    """Other measures of progress than the step, on which different algorithms can be laid together."""
    loop, form = job.plan.loop, job.plan.form
    if not loop or loop.solver:
        return {}
    seen = [loop.batches.samples_seen(step) for step in steps]
    forms = [job.plan_for(trial).form for trial in extremes] if "gram" in job.reads else [form]
    if form:
        sums = [
            each.step_sums(steps) if isinstance(each, Visits) else np.array(steps, dtype=float) * (each.lr or np.nan)
            for each in forms
            if isinstance(each, Visits | Filter)
        ]
        step_sum = np.mean(sums, axis=0)
    else:
        step_sum = np.where(np.array(steps) > 0, columns.get("step_sum", 0 * columns["risk"]).mean(0), 0)
    return {
        "epochs": [rows / job.spec.n for rows in seen],
        "samples_seen": step_column(seen),
        "step_sum": step_sum,
    }


def _at(bounds: pd.DataFrame, row: int, risk: float) -> dict[str, Any]:
    summary = {}
    for name, table in bounds.groupby("bound", sort=False):
        value, applies, reason = (table[key].iloc[row] for key in ("value", "applies", "reason"))
        summary[str(name)] = {
            "value": value,
            "applies": applies,
            "reason": None if applies else reason,
            "risk_ratio": risk / value if 0 < value < np.inf else None,
        }
    return summary


def result(job: Job, curves: Curves, summary: dict[str, Any]) -> Result:
    """What the curves show. If the run was cut short: its complete trials, or else the steps it has reached."""
    done, rows = curves.position
    ended = done > 0
    trials = done or min(job.group_size, job.spec.trials)
    rows = shown_steps(job, curves.columns["risk"][:trials, : None if ended else rows])
    columns = {name: values[:trials, :rows] for name, values in curves.columns.items()}
    steps, risk, extremes = job.steps[:rows], columns["risk"], curves.extremes[:trials]
    mean = risk.mean(0)
    se = 0 * mean if job.method == "predict" else standard_error(risk)

    table = {"step": step_column(steps), "excess_risk": mean, "excess_risk_se": se}
    table |= {name: columns[name].mean(0) for name in ("bias", "variance") if name in columns}
    bounds = bounds_table(job, extremes, steps, ended)
    for name, part in bounds.groupby("bound", sort=False):
        table |= {str(name): part["value"].to_numpy(), f"{name}_applies": part["applies"].to_numpy()}
    table |= _axes(job, steps, columns, extremes)

    lost, warnings = int(np.isnan(risk[:, -1]).sum()), list(curves.warnings)
    if lost:
        who = "The expected risk" if job.method == "predict" else f"{lost} of {trials} trials"
        step = steps[int(np.isnan(mean).argmax())]
        warnings.append(f"{who} diverged, and the mean is null from step {step}. Lower the step size.")
    best = rows - 1 if job.is_solver else None if np.isnan(mean).all() else int(np.nanargmin(mean))
    summary = summary | describe_job(job)
    summary |= {
        "status": "interrupted" if done < len(curves.extremes) else "diverged" if lost else "finished",
        "trials": 0 if job.method == "predict" else trials,
        "diverged_trials": lost,
        "warnings": warnings,
        "bounds": _at(bounds, -1, mean[-1]),
    }
    if ended:
        summary["risk"] |= {"final": mean[-1], "final_se": se[-1]}
    if best is not None and (ended or not job.is_solver):
        summary["risk"] |= {
            "best": mean[best],
            "best_se": se[best],
            "best_step": steps[best],
        }
        summary["bounds_at_best"] = _at(bounds, best, mean[best])
    return Result(strict(summary), pd.DataFrame(table), bounds, {"steps": step_column(steps), "risk": risk})
