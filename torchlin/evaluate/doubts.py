"""The warnings about a curve whose numbers are about to be reported, in a run or as a study's best setting."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import scipy

from torchlin.bounds.terms import SLACK
from torchlin.caveats import Caveat, Kind
from torchlin.evaluate.curve import Curve
from torchlin.evaluate.job import Job
from torchlin.predict.scheme import LargeStep
from torchlin.predict.schemes import predict, scheme_of
from torchlin.problems.population import Population
from torchlin.settings import SettingError
from torchlin.wording import brief

ROUNDING = 1e-20  # Of the signal. A Gram matrix may cost the weights six of their sixteen digits.
NEAR = 7  # Within this of n = d, least squares' risk has no fourth moment, so not even its error bar has one.
NEGLIGIBLE = 0.1  # A penalty below this share of the sample's least eigenvalue leaves the fit that of least squares.
FALSE_ALARMS = 0.003  # The share of runs with exponentially distributed risks in which one trial may seem too large.
LEAST_SHARE = 0.2  # Among many trials, one is not too large unless it carries this much of the mean.
UNSEEN = 1.25  # An expected risk of over so many times the trials' mean is carried by samples that they lack,
CONFIDENCE = 0.999  # if it is also outside this one-sided interval of the mean.
BLOWN_UP = 100  # A risk of so many times the labels' variance is taken for the start of a divergence.
MEMORISED = 0.05  # Fitting over this share of a data set's labels flatters the risk noticeably.
_TWIN = Caveat(
    Kind.APPROXIMATION,
    "This predicts the Gaussian twin, which has the data's Σ, w* and σ². Real rows can have several times its risk. "
    "For theirs, use method=exact.",
)


def _rounding(job: Job, curve: Curve) -> Iterator[Caveat]:
    if (curve.risk < ROUNDING * job.spec.spectrum.signal).any():
        yield Caveat(Kind.ROUNDING, f"A risk below {ROUNDING:g} of the signal may be rounding error.")


def _is_fit(job: Job, curve: Curve) -> bool:
    form = curve.plans[0].plan.form
    return job.is_solver or bool(form and form.is_fit)


def _near_interpolation(job: Job, curve: Curve) -> Iterator[Caveat]:
    """Warn if about n eigenvalues stand so far above the rest and the penalty that the fit is least squares'."""
    spectrum, n, plan = job.spec.spectrum, job.spec.n, curve.plans[0].plan
    if not (_is_fit(job, curve) and spectrum.noise_var):
        return
    keeps_all = plan.form and plan.form.keeps_all_components(min(n, spectrum.d))
    k = np.arange(max(n - NEAR, 1), min(n + NEAR, spectrum.d) + 1, dtype=float)
    # The sample of k coordinates has its lower edge at λ(1 − √(k/n))², which is about λ((n − k)/2n)² near k = n.
    typical_least = spectrum.eigenvalue(k) * ((abs(n - k) + 1) / (2 * n)) ** 2
    penalty = (0 if keeps_all else plan.regularisation) + spectrum.tail_trace(k) / n
    if (penalty < NEGLIGIBLE * typical_least).any():
        text = (
            f"n is within {NEAR} of the dimension and there is next to no regularisation, so rare samples carry the "
            "expected risk, which is infinite within 1 of it. The mean and its standard error can't be trusted."
        )
        yield Caveat(Kind.HEAVY_TAIL, text)


def _one_large_trial(job: Job, curve: Curve) -> Iterator[Caveat]:
    """Cochran's test, at the last step and the best one.

    Of k exponentially distributed risks, the largest has over the share x of their sum with a chance of at most
    k(1 − x)^(k − 1). The limit is the x at which that is FALSE_ALARMS.
    """
    trials = len(curve.trials)
    usable = np.flatnonzero(curve.risk > ROUNDING * job.spec.spectrum.signal)
    if trials < 2 or not len(usable):
        return
    limit = max(1 - (FALSE_ALARMS / trials) ** (1 / (trials - 1)), LEAST_SHARE)
    best = usable[-1] if job.is_solver else usable[curve.risk[usable].argmin()]
    for column in usable[-1], best:
        if (share := curve.trials[:, column].max() / (trials * curve.risk[column])) > limit:
            text = (
                f"One of the {trials} trials carries {share:.0%} of the mean at step {brief(curve.steps[column])}, so "
                "the mean and its standard error can't be trusted. Use many more trials."
            )
            yield Caveat(Kind.HEAVY_TAIL, text)


def _large_step(job: Job, curve: Curve) -> LargeStep | None:
    form = curve.plans[0].plan.form
    return scheme_of(form).large_step(job.spec.target()) if form and not job.spec.predicts_twin else None


def _expected(job: Job) -> float | None:
    """The last risk, where a prediction gives it without doubt."""
    form = job.plan.form
    if not (form and form.last_step) or job.reads or scheme_of(form).obstacle():
        return None
    with suppress(SettingError):
        found = predict(form, job.spec.target(), [form.last_step])
        return None if found.caveats([form.last_step]) else float(found.risk[0])
    return None


def _is_far_above(expected: float, curve: Curve) -> bool:
    """Whether the expected last risk is much above the trials' mean, and by more than chance."""
    mean, quantile = curve.risk[-1], scipy.special.stdtrit(len(curve.trials) - 1, CONFIDENCE)
    return expected > UNSEEN * mean and expected > mean + quantile * curve.se[-1]


def _is_quick_to_predict(job: Job) -> bool:
    return bool(job.plan.form and scheme_of(job.plan.form).is_quick)


def may_be_luck(job: Job, curve: Curve) -> bool:
    """Whether the trials may flatter a large step, in a way that a quick prediction can correct."""
    if not (len(curve.trials) and (step := _large_step(job, curve)) and _is_quick_to_predict(job)):
        return False
    return step.varies or _is_far_above(_expected(job) or 0, curve)


def trusted_risk(job: Job, curve: Curve, by_prediction: bool) -> float:
    """The last risk by which a tuner chooses among settings. An erratic step is one that is unstable in mean square.

    - If the setting can't be predicted quickly, it is the trials' mean, or infinite at an erratic step.
    - If it can, it is the mean until the tuner asks to go `by_prediction`. Then it is the prediction, or infinite at an
      erratic step whose prediction is over UNSEEN times the mean.
    """
    mean, is_quick = float(curve.risk[-1]), _is_quick_to_predict(job)
    if not len(curve.trials) or (is_quick and not by_prediction):
        return mean
    step, expected = _large_step(job, curve), _expected(job) if is_quick else None
    if step and step.is_erratic and (expected is None or expected > UNSEEN * mean):
        return math.inf
    return mean if expected is None else expected


def _unseen_tail(job: Job, curve: Curve) -> Iterator[Caveat]:
    """Past the paper's limit on SGD's step, samples that are too rare to be among the trials may carry the mean."""
    if not (step := _large_step(job, curve)):
        return
    expected = _expected(job) if len(curve.trials) > 1 else None
    if expected and _is_far_above(expected, curve):
        text = (
            f"The last expected risk is {expected:.3g} by method=predict, far above these trials' "
            f"{curve.risk[-1]:.3g}. Rare samples carry it, so the mean and its standard error can't be trusted. "
            "Lower algo.lr, or predict."
        )
        yield Caveat(Kind.HEAVY_TAIL, text)
    elif step.is_erratic and (expected is None or len(curve.steps) > 1):
        text = (
            f"The step {step.size:.3g} is unstable in mean square, so rare samples may carry the expected risk, and "
            "the mean of the trials may be far below it. Lower algo.lr."
        )
        yield Caveat(Kind.HEAVY_TAIL, text)


def _instability(job: Job, curve: Curve) -> Iterator[Caveat]:
    """The signs of a divergence that has not yet come far enough to be counted as one."""
    spectrum, plan = job.spec.spectrum, curve.plans[0].plan
    forms = [(each.plan.form, each.gram) for each in curve.plans if each.plan.form]
    products = [form.step_times_gram(gram) for form, gram in forms]
    if any(product > 2 * SLACK for product in products):
        text = f"The step is up to {max(products):.4g}/gram, and GD diverges above 2/gram. Lower algo.lr."
        yield Caveat(Kind.UNSTABLE, text)

    # With full batches, the steps after a long one may undo its overshoot. So only the last risk counts.
    highest = curve.risk[-1] if plan.loop and plan.loop.batches.is_full else curve.risk.max()
    peak = highest / max(spectrum.signal + spectrum.noise_var, 1e-300)
    if peak > BLOWN_UP and not _is_fit(job, curve):
        text = f"The risk reaches {peak:.2g} times the labels' variance, so the step is likely unstable. Lower it."
        yield Caveat(Kind.UNSTABLE, text)

    top = float(spectrum.eigenvalue(1))  # It stands for ‖XXᵀ‖/n where that was not computed.
    growths = [form.growth(top if math.isnan(gram) else gram) for form, gram in forms]
    if (growth := max(growths, default=1)) > SLACK:
        text = f"Together, the steps multiply a part of the error by {growth:.3g}, so they are unstable. Lower algo.lr."
        yield Caveat(Kind.UNSTABLE, text)


def _fits_the_population(job: Job, curve: Curve) -> Iterator[Caveat]:
    """A model that can fit every row of a data set is scored on the very rows that it was trained on.

    The share of the rows that it has fitted is about its degrees of freedom over their number.
    """
    spectrum = job.spec.spectrum
    if not (isinstance(spectrum, Population) and (spectrum.has_kernel or 2 * spectrum.d > len(spectrum.y))):
        return
    bands, penalty = spectrum.bands(), np.nan_to_num(curve.plans[0].plan.regularisation, posinf=1e100)
    kappa = bands.kappa(np.array([max(penalty, 0)]), float(job.spec.n))[0]
    drawn = -math.expm1(-job.spec.n / len(spectrum.y))
    share = min(float(bands.multiplicity @ (bands.eigenvalue / (bands.eigenvalue + kappa))) / len(spectrum.y), drawn)
    if share > MEMORISED:
        text = (
            f"The {len(spectrum.y):,} rows that are scored include those that were drawn, and the estimate can fit "
            f"about {share:.0%} of their labels, noise and all. So the risk is lower than on new rows. Use a smaller "
            "n, or more rows."
        )
        yield Caveat(Kind.OTHER, text)


def doubts_of_choices(job: Job, curve: Curve) -> list[Caveat]:
    """The warnings about risks for which each trial chose its own setting. The job is a typical one of those."""
    return [*_rounding(job, curve), *_one_large_trial(job, curve), *_fits_the_population(job, curve)]


def doubts_of(job: Job, curve: Curve) -> list[Caveat]:
    """All warnings about the curve. Of each kind of trouble, only the first sign is reported."""
    found = list(curve.caveats)
    is_sampled, has_diverged = len(curve.trials) > 0, np.isnan(curve.risk[-1])
    if not has_diverged:
        found += islice(_instability(job, curve), 1)
    if is_sampled and curve.ended:
        found += _rounding(job, curve)
        if not has_diverged and all(caveat.kind != Kind.UNSTABLE for caveat in found):
            tails = chain(_near_interpolation(job, curve), _one_large_trial(job, curve), _unseen_tail(job, curve))
            found += islice(tails, 1)
    if job.spec.predicts_twin:
        return [*found, *_fits_the_population(job, curve)] if is_sampled else [*found, _TWIN]
    return found
