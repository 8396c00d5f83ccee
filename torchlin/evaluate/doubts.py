"""What is withheld of a curve that is about to be reported, and the warnings about the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, islice

import numpy as np

from torchlin.bounds.terms import SLACK
from torchlin.evaluate import heavy_tails
from torchlin.evaluate.curve import ROUNDING, Curve
from torchlin.evaluate.heavy_tails import UNSEEN, Tail, expected_risk, is_far_above, large_step
from torchlin.evaluate.job import Job
from torchlin.messages.caveats import Caveat, Kind
from torchlin.messages.wording import brief, steps_text
from torchlin.predict.schemes import scheme_of

BLOWN_UP = 100  # A risk of so many times the labels' variance is taken for the start of a divergence.

Check = Callable[[Job, Curve], Tail | None]
_QUICK_CHECKS = heavy_tails.near_interpolation, heavy_tails.one_large_trial, heavy_tails.scattered_rates


def _is_quick_to_predict(job: Job) -> bool:
    return bool(job.plan.form and scheme_of(job.spec.loss, job.plan.form).is_quick)


def may_be_luck(job: Job, curve: Curve) -> bool:
    """Whether the trials may flatter a large step, in a way that a quick prediction can correct."""
    if not (len(curve.trials) and (step := large_step(job, curve)) and _is_quick_to_predict(job)):
        return False
    return step.varies or bool(is_far_above(expected_risk(job, [curve.steps[-1]]), curve, [-1])[0])


def trusted_risk(job: Job, curve: Curve, by_prediction: bool) -> float:
    """The last risk by which a tuner chooses among settings. An erratic step is one that is unstable in mean square.

    - If the setting can't be predicted quickly, it is the trials' mean, or infinite at an erratic step.
    - If it can, it is the mean until the tuner asks to go `by_prediction`. Then it is the prediction, or infinite at an
      erratic step whose prediction is over UNSEEN times the mean.
    """
    mean, is_quick = float(curve.risk[-1]), _is_quick_to_predict(job)
    if not len(curve.trials) or (is_quick and not by_prediction):
        return mean
    step, expected = large_step(job, curve), float(expected_risk(job, [curve.steps[-1]])[0]) if is_quick else math.nan
    if step and step.is_erratic and not expected <= UNSEEN * mean:
        return math.inf
    return mean if math.isnan(expected) else expected


def _instability(job: Job, curve: Curve) -> Iterator[Caveat]:
    """The signs, under the squared loss, of a divergence that has not yet come far enough to be counted as one."""
    spectrum, plan = job.spec.spectrum, curve.plans[0].plan
    forms = [(each.plan.form, each.gram) for each in curve.plans if each.plan.form]
    products = [form.step_times_gram(gram) for form, gram in forms]
    if any(product > 2 * SLACK for product in products):
        text = f"The step is up to {max(products):.4g}/gram, and GD diverges above 2/gram. Lower algo.lr."
        yield Caveat(Kind.UNSTABLE, text)

    # With full batches, the steps after a long one may undo its overshoot. So only the last risk counts.
    highest = curve.risk[-1] if plan.loop and plan.loop.batches.is_full else curve.risk.max()
    peak = highest / max(spectrum.signal + spectrum.noise_var, 1e-300)
    if peak > BLOWN_UP and not job.is_fit:
        text = f"The risk reaches {peak:.2g} times the labels' variance, so the step is likely unstable. Lower it."
        yield Caveat(Kind.UNSTABLE, text)

    top = float(spectrum.eigenvalue(1))  # It stands for ‖XXᵀ‖/n where that was not computed.
    growths = [form.growth(top if math.isnan(gram) else gram) for form, gram in forms]
    if (growth := max(growths, default=1)) > SLACK:
        text = f"Together, the steps multiply a part of the error by {growth:.3g}, so they are unstable. Lower algo.lr."
        yield Caveat(Kind.UNSTABLE, text)


def _without(curve: Curve, where: np.ndarray, kind: Kind, why: str) -> Curve:
    named = steps_text(list(compress(curve.steps, where)))
    caveat = Caveat(kind, f"No risk is given at {named}, as {why}" if len(where) > 1 else f"No risk is given, as {why}")
    return replace(curve, withheld=curve.withheld | where, caveats=[*curve.caveats, caveat])


def _without_doubtful_means(job: Job, curve: Curve, checks: Sequence[Check]) -> Curve:
    """Withhold the means that rounding errors decide, and those that rare samples would."""
    if not len(curve.trials):
        return curve
    if (where := curve.risk < ROUNDING * job.spec.spectrum.signal).any():
        why = f"it is below {ROUNDING:g} of the signal, where float64 can't tell it from 0."
        curve = _without(curve, where, Kind.ROUNDING, why)
    if not curve.ended or np.isnan(curve.risk[-1]):
        return curve
    for check in checks:
        if (tail := check(job, curve)) and (where := tail.where & ~np.asarray(curve.withheld)).any():
            last = np.flatnonzero(where)[-1]
            median = np.where(where, np.median(curve.trials, axis=0), curve.mean.get("median", np.nan))
            why = f"rare samples carry its expectation. {tail.cause} The median of the trials is {median[last]:.4g}" + (
                f" at step {brief(curve.steps[last])}." if len(where) > 1 else "."
            )
            curve = _without(replace(curve, mean=curve.mean | {"median": median}), where, Kind.HEAVY_TAIL, why)
    return curve


def vetted_quickly(job: Job, curve: Curve) -> Curve:
    """For a setting that a study only lists. It makes no prediction, and gives no warning about a true number."""
    return _without_doubtful_means(job, curve, _QUICK_CHECKS)


def vetted_choices(job: Job, curve: Curve) -> Curve:
    """For risks for which each trial chose its own setting. The job is a typical one of those."""
    return _without_doubtful_means(job, curve, (heavy_tails.one_large_trial,))


def vetted(job: Job, curve: Curve) -> Curve:
    """For a run, or a study's best setting: the curve with all that must be withheld, and all its warnings."""
    warnings = [] if np.isnan(curve.risk[-1]) or not job.spec.is_squared else list(islice(_instability(job, curve), 1))
    if not len(curve.trials) and (form := curve.plans[0].plan.form) and form.assumption:
        warnings.append(Caveat(Kind.OTHER, form.assumption))
    checks = heavy_tails.unseen_tail, *_QUICK_CHECKS
    return _without_doubtful_means(job, replace(curve, caveats=[*curve.caveats, *warnings]), checks)
