"""The expected risk of one pass of plain SGD, exactly.

With h = ηλ, kurtosis q, D = 2h − (q − 1)h² and u = mh², one step takes each band's risk v to
(1 − D)v + u(Σv + σ²). Long stages are summed by a contour integral. An eigendecomposition of the stage
would lose the small eigenvalues from n = 10¹⁶.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from torchlin.forms.contours import Poles
from torchlin.forms.filters import SHORT, Descent, decay
from torchlin.forms.schedules import Stepwise
from torchlin.forms.visits import Visits
from torchlin.predict.expectation import ERROR_MARGIN, ROUNDING, TINY, Prediction
from torchlin.predict.sgd.cells import DIVERGED, targets
from torchlin.predict.sgd.stability import is_stable
from torchlin.problems.spectrum import UNDERFLOW, Array, Spectrum
from torchlin.settings.checks import SettingError

MAX_LOOP = 10**5  # The most steps that are taken one by one, which limits the time that a prediction takes.
_UNMOVED = 1e-8  # The bands in which λ times the sum of the steps is below this are merged into one.
_LEAST_STEP_SUM = 1e-200  # The sum of the steps is raised to this, since it may be 0.


def is_plain_pass(form: Visits) -> bool:
    """Tell whether this module applies: to one pass of single rows, whose stages can be listed in good time."""
    has_single_rows = all(run.size == 1 for run in form.batches.runs)
    is_plain = form.batches.one_pass and has_single_rows and form.average_after is None and not form.momentum
    has_too_many_stages = isinstance(form.schedule, Stepwise) and form.last_step > MAX_LOOP
    return is_plain and not form.decay_or_ema and not has_too_many_stages


@lru_cache(maxsize=256)
def _poles(steps: int) -> Poles:
    return Descent(1.0, steps).poles(np.array([float(steps)]))


def _leap(v: Array, noise: Array, D: Array, u: Array, steps: int) -> tuple[Array, float]:
    """Return the risks v (targets, bands) after `steps` equal steps, and the numerical error of the bias.

    The steps multiply v by a power of a matrix that is diagonal plus rank one. Cauchy's formula writes that power as a
    sum of resolvents, with the poles zⱼ and weights cⱼ that it has for (1 − μ)^steps in GD. Each resolvent is known by
    Sherman and Morrison's formula:

        Rⱼ = (Σ v/(zⱼ + D) + σ²/zⱼ)/(1 − Σ u/(zⱼ + D))        v ← (1 − D)^steps·v + u Σⱼ cⱼzⱼRⱼ/(zⱼ + D)
    """
    _, (z,), (c,), (precision,) = _poles(steps)
    inverse = 1 / (z[:, None] + D)
    source = v @ inverse.T + noise[:, None] / z
    feedback = inverse @ u
    weight = 2 * c * z * source / (1 - feedback)  # cⱼzⱼRⱼ, doubled for the conjugate pole.
    # The contour's relative error, times the largest term of the bias that it sums.
    error = precision * np.max(np.abs(weight[:-1] / c) * np.abs(feedback))
    return decay(D, float(steps)) * v + u * (weight @ inverse).real, float(error)


def predict(form: Visits, spectrum: Spectrum, kurtosis: float, steps: Sequence[int]) -> Prediction:
    """Predict the risk at the ascending `steps`. It is inf from where the run has diverged."""
    stages = list(form.stages())
    step_sum = sum(length * lr for length, lr in stages)
    bands = spectrum.bands().coarse(_UNMOVED / max(step_sum, _LEAST_STEP_SUM))
    lam, m, _ = bands
    v, noise = targets(bands, spectrum.noise_var)
    ceiling = DIVERGED * (spectrum.signal + spectrum.noise_var)
    risks, wanted = {0: v.sum(1)}, set(steps)
    done, rounding = 0, {0: 0.0}  # By step: the numerical error so far, relative to the risk.
    so_far = 0.0

    for length, lr in stages:
        h = lr * lam
        D = 2 * h - (kurtosis - 1) * h**2
        u = m * h * h
        stable = D.max() <= 1 and is_stable(form, h, m, kurtosis)
        end = done + length
        for stop in sorted({step for step in wanted if done < step < end} | {end}):
            if stable and stop - done >= SHORT:
                v, error = _leap(v, noise, D, u, stop - done)
                so_far += error / max(float(v.sum()), TINY)
                done = stop
            for _ in range(min(stop - done, MAX_LOOP)):
                v = v - D * v + u * (v.sum(1) + noise)[:, None]
                done += 1
                if v.sum() > ceiling:
                    return _curve(risks, rounding, steps)
            if done < stop:
                raise SettingError(
                    f"method=predict can't follow the unstable step {lr:g} this far. Lower algo.lr or n."
                )
            risks[stop] = v.sum(1)
            rounding[stop] = np.inf if v.sum() < UNDERFLOW * spectrum.signal else so_far
    return _curve(risks, rounding, steps)


def _curve(risks: dict[int, Array], rounding: dict[int, float], steps: Sequence[int]) -> Prediction:
    diverged = risks[0] + np.inf
    found = np.maximum([risks.get(step, diverged) for step in steps], 0).T
    error = np.array([rounding.get(step, 0) for step in steps])
    return Prediction.of_targets(found, {ROUNDING: np.where(ERROR_MARGIN * error > 1, error, 0)})
