"""Where samples that are too rare to be among the trials carry the expected risk.

The mean of the trials is then far off, while its standard error may look small. Each check gives the steps at which
that may be so, and the cause with a remedy.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from torchlin.evaluate.curve import ROUNDING, Curve, some_rows
from torchlin.evaluate.job import Job
from torchlin.messages.wording import brief
from torchlin.predict.scheme import LargeStep
from torchlin.predict.schemes import predict, scheme_of
from torchlin.problems.spectrum import UNDERFLOW, Array
from torchlin.settings.checks import SettingError

NEAR = 3  # Within this of n = d, the risk of least squares has no variance, and so its mean has no standard error.
NEGLIGIBLE = 0.1  # A penalty below this share of the sample's least eigenvalue leaves the fit that of least squares.
FALSE_ALARMS = 0.003  # The share of runs with risks like a squared Gaussian in which one trial may seem too large.
LEAST_SHARE = 0.2  # Among many trials, one is not too large unless it carries this much of the mean.
UNSEEN = 1.25  # An expected risk of over so many times the trials' mean is carried by samples that they lack,
CONFIDENCE = 0.999  # if it is also outside this one-sided interval of the mean.
FAR = 2  # So many times the mean is too far above it, whatever the standard error.
# A risk is a remnant of the signal if it is below this share of it, and the noise is below this share of the risk.
_SMALL = 0.01
_FEW_TRIALS = 8  # Fewer trials measure a variance so roughly that they get the limit of this many.
_PREDICTED_STEPS = 24  # About so many steps of a curve are checked against a prediction.


class Tail(NamedTuple):
    where: np.ndarray  # By step.
    cause: str


def near_interpolation(job: Job, curve: Curve) -> Tail | None:
    """Where about n eigenvalues stand so far above the rest and the penalty that the fit is least squares'."""
    spectrum, n, plan = job.spec.spectrum, job.spec.n, curve.plans[0].plan
    if not (job.spec.is_squared and job.is_fit and spectrum.noise_var):
        return None
    fewest, most = spectrum.distinct_rows(n)
    k = np.arange(max(fewest - NEAR, 1), min(most + NEAR, spectrum.d) + 1, dtype=float)
    # The sample of k coordinates has its lower edge at λ(1 − √(k/n))², which is about λ((n − k)/2n)² near k = n.
    typical_least = spectrum.eigenvalue(k) * ((abs(k.clip(fewest, most) - k) + 1) / (2 * n)) ** 2
    negligible = np.max(NEGLIGIBLE * typical_least - spectrum.tail_trace(k) / n, initial=0)
    if negligible <= 0:
        return None
    steps, rank = np.array(curve.steps, dtype=float), min(n, spectrum.d)
    if job.is_solver:
        where = (steps > 0) & (plan.regularisation < negligible)
    elif plan.form and plan.form.keeps_all_components(rank):
        where = steps >= min(rank, steps[-1])
    else:  # The regularisation at step t is like 1/t.
        where = plan.regularisation * max(steps[-1], 1) < negligible * steps
    rows = "The number of distinct rows that are drawn can be" if job.spec.is_data_set else "n is"
    remedy = job.or_predict("Regularise more")
    cause = f"{rows} within {NEAR} of the dimension, with next to no regularisation. {remedy}"
    if abs(n - spectrum.d) <= 1 and not job.spec.is_data_set:
        cause = "n is within 1 of the dimension, where least squares has an infinite expected risk. Regularise more."
    return Tail(where, cause)


def one_large_trial(job: Job, curve: Curve) -> Tail | None:
    """Cochran's test, which must fail at the last step or at the best one.

    A squared Gaussian is the most skewed risk that Gaussian weights can have. Of k such risks, each has a share of
    their sum that is Beta(1/2, (k − 1)/2). The limit is the share that one of them passes with the chance FALSE_ALARMS.
    """
    trials, usable = len(curve.trials), curve.risk > ROUNDING * job.spec.spectrum.signal
    if trials < 2 or not usable.any():
        return None
    limit = max(scipy.special.betainccinv(0.5, (trials - 1) / 2, FALSE_ALARMS / trials), LEAST_SHARE)
    risk = np.where(usable, curve.risk, np.inf)
    shares, last = curve.trials.max(0) / (trials * risk), np.flatnonzero(usable)[-1]
    for column in last, last if job.is_solver else risk.argmin():
        if shares[column] > limit:
            cause = (
                f"One of the {trials} trials carries {shares[column]:.0%} of their sum at step "
                f"{brief(curve.steps[int(column)])}. Take many more trials."
            )
            return Tail(shares > limit, cause)
    return None


def scattered_rates(job: Job, curve: Curve) -> Tail | None:
    """Without noise, each trial's risk falls at its own exponential rate, and the slowest samples carry the mean.

    The risks are then about lognormal. If their logarithms have the variance v, the mean needs over e^v trials.
    """
    trials, spectrum = len(curve.trials), job.spec.spectrum
    if trials < 2 or not job.spec.is_squared:
        return None
    median = np.median(curve.trials, axis=0)
    is_unlearnt_signal = (spectrum.noise_var < _SMALL * median) & (median < _SMALL * spectrum.signal)
    variance = np.log(np.maximum(curve.trials, UNDERFLOW)).var(axis=0, ddof=1)
    cause = f"The trials converge at very different rates. {job.or_predict('Take many more trials')}"
    return Tail(is_unlearnt_signal & (variance > np.log(max(trials, _FEW_TRIALS))), cause)


def large_step(job: Job, curve: Curve) -> LargeStep | None:
    form = curve.plans[0].plan.form
    return scheme_of(job.spec.loss, form).large_step(job.spec.target()) if form and not job.spec.is_data_set else None


def expected_risk(job: Job, steps: list[int]) -> Array:
    """The predicted risk at the ascending steps, and NaN where there is no prediction."""
    form = job.plan.form
    if form and form.last_step and not job.reads and not scheme_of(job.spec.loss, form).obstacle():
        with suppress(SettingError):
            found = predict(form, job.spec.target(), steps)
            return np.where(found.withheld, np.nan, found.risk)
    return np.full(len(steps), np.nan)


def is_far_above(expected: Array, curve: Curve, rows: list[int]) -> np.ndarray:
    """Whether the expected risks at these rows are much above the trials' mean, and by more than chance."""
    mean, quantile = curve.risk[rows], scipy.special.stdtrit(len(curve.trials) - 1, CONFIDENCE)
    return (expected > UNSEEN * mean) & (expected > np.fmin(mean + quantile * curve.se[rows], FAR * mean))


def unseen_tail(job: Job, curve: Curve) -> Tail | None:
    """Past the paper's limit on SGD's step, the mean is compared with a prediction.

    A step that is unstable in mean square is checked along the whole curve, and fails wherever it can't be checked.
    """
    remedy = job.or_predict("Lower the step size")
    if built_in := getattr(job.algo, "as_built_in", None):
        job = Job(job.spec, built_in)
        curve = replace(curve, plans=[job.typical])
    if not (step := large_step(job, curve)):
        return None
    rows = some_rows(curve.steps, _PREDICTED_STEPS)
    expected = np.full(len(rows), np.nan)
    if len(curve.trials) > 1:
        expected = expected_risk(job, [curve.steps[row] for row in rows])
    far = is_far_above(expected, curve, rows)
    if not (step.is_erratic or far[-1]):
        return None
    fails = far | (step.is_erratic & np.isnan(expected))
    beside_a_failure = np.interp(np.arange(len(curve.steps)), rows, fails.astype(float)) > 0
    cause = f"The step {step.size:.3g} is unstable in mean square."
    if far[-1]:
        cause = f"The last expected risk is {expected[-1]:.3g}, far above the mean of these trials."
    remedy = "Lower the step size." if np.isnan(expected[-1]) else remedy
    return Tail(beside_a_failure & np.greater(curve.steps, 0), f"{cause} {remedy}")
