"""Rates in n: the paper's for the power law, and those fitted to measurements. Risk ∝ n^-exponent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from torchlin.forms.schedules import LogBase, logarithm
from torchlin.problems.spectrum import Array

LEAST_DRIFT = 0.001  # Exponents are read to three decimals.
TUNING_ERROR = 0.001  # The most by which a tuned risk is too high, since its setting is within 5% of the best.
_CONFIDENCE = 0.995  # On each side, which makes the 99% interval.


def minimax(a: float, r: float) -> float:
    """Proposition 5.1."""
    return 2 * a * r / (1 + 2 * a * r)


def claimed(algo: str, a: float, r: float) -> float | None:
    """Corollaries 5.2 to 5.4. SGD's is an exponent of N = n/log n."""
    return {"gd": minimax(a, r), "ridge": minimax(a, min(r, 1)), "sgd": min(minimax(a, r), 2 * r)}.get(algo)


def prescribed(algo: str, a: float, r: float, n: int, trace: float, gd_lr: float, base: LogBase) -> dict[str, Any]:
    """The setting in the algorithm's corollary, where it gives one."""
    b = 1 + 2 * a * r
    if algo == "gd":
        return {"steps": max(1, round(n ** (a / b) / gd_lr))}
    if algo == "ridge" and r <= 1:
        return {"penalty": n ** (-a / b)}
    if algo == "sgd" and b >= a and n > 1:
        return {"lr": (n / logarithm(n, base)) ** (a / b - 1) / (4 * trace)}
    return {}


def sampling_error(weights: Array, by_trial: Sequence[Sequence[float]]) -> float:
    """The standard error of a weighted sum of the logarithms of mean risks. It is NaN without two trials of each.

    Trial k shares its seed across n, so its effects at all sizes are added up before they are squared. A size may
    have more trials than another.
    """
    counts = [len(trials) for trials in by_trial]
    if min(counts, default=0) < 2:
        return math.nan
    effects = np.zeros(max(counts))
    for weight, trials, count in zip(weights, by_trial, counts, strict=True):
        effects[:count] += weight * (np.array(trials) / np.mean(trials) - 1) / math.sqrt(count * (count - 1))
    return float(np.linalg.norm(effects))


def _error(weights: Array, by_trial: Sequence[Sequence[float]], stated: Sequence[float]) -> float:
    """That sampling error, or what the `stated` relative errors of predictions add up to. It is NaN with neither."""
    return float(abs(weights) @ stated) if any(stated) else sampling_error(weights, by_trial)


def fit(
    n: Sequence[float], risk: Sequence[float], by_trial: Sequence[Sequence[float]] = (), stated: Sequence[float] = ()
) -> tuple[float, float]:
    """The least-squares exponent of the risks, and its standard error.

    The error is the larger of the one from the risks' own errors and the one that the scatter about the line implies.
    """
    x, means = np.log(np.array(n, dtype=float)), np.array(risk, dtype=float)
    if len(x) < 2 or not (means > 0).all():
        return math.nan, math.nan
    x, y = x - x.mean(), np.log(means)
    weights = -x / (x @ x)
    exponent = float(weights @ y)
    scatter = math.sqrt(np.sum((y - y.mean() + exponent * x) ** 2) / (len(x) - 2) / (x @ x)) if len(x) > 2 else math.nan
    return exponent, float(np.fmax(_error(weights, by_trial, stated), scatter))


def local_slopes(n: Sequence[float], risk: Sequence[float]) -> Array:
    values = np.array(risk, dtype=float)
    return -np.diff(np.log(np.where(values > 0, values, np.nan))) / np.diff(np.log(np.array(n, dtype=float)))


def errors_of_slopes(n: Sequence[float], by_trial: Sequence[Sequence[float]], stated: Sequence[float] = ()) -> Array:
    """The error of each local slope."""
    spans = np.diff(np.log(np.array(n, dtype=float)))
    with np.errstate(invalid="ignore"):  # A risk may be 0.
        return (
            np.array([_error(np.array([1, -1]), by_trial[i : i + 2], stated[i : i + 2]) for i in range(len(spans))])
            / spans
        )


def drifts(
    n: Sequence[float],
    risk: Sequence[float],
    by_trial: Sequence[Sequence[float]] = (),
    least: float = LEAST_DRIFT,
    error: float | Sequence[float] = TUNING_ERROR,
    stated: Sequence[float] = (),
) -> bool:
    """Whether the last local slope differs from the first by over `least`, beyond what chance can explain.

    That is the sampling error or the `stated` errors, and a relative `error` by which each value may be too high.
    """
    if len(n) < 3 or not min(risk) > 0:
        return False
    spans = np.diff(np.log(np.array(n, dtype=float)))
    weights = np.zeros(len(n))  # Of the risks' logarithms, in the last slope less the first.
    weights[:2] -= np.array([1, -1]) / spans[0]
    weights[-2:] += np.array([1, -1]) / spans[-1]
    change = weights @ np.log(risk)
    uncertain = _error(weights, (), stated) if any(stated) else 0.0
    if trials := min(map(len, by_trial), default=0):  # With one there is no standard error, and so no drift is seen.
        uncertain = scipy.special.stdtrit(trials - 1, _CONFIDENCE) * sampling_error(weights, by_trial)
    explained = np.sum((np.sign(change) * weights).clip(min=0) * error)
    return bool(abs(change) > least + explained + uncertain)
