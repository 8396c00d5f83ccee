"""The expected risk of a spectral filter, by a deterministic equivalent from random matrix theory.

For a residual Σⱼ cⱼzⱼ/(μ + zⱼ), with κⱼ = κ(zⱼ), and with sums over the bands (λ, m, e):

    left_j   = κⱼ/(λ + κⱼ)                   learnt_j = λ/(λ + κⱼ)
    γⱼₖ      = Σ m·learnt_j·learnt_k/n       Bⱼₖ      = Σ e·left_j·left_k
    bias     = Σ e(Σⱼ cⱼ·left_j)² + Σⱼₖ cⱼcₖ Bⱼₖ γⱼₖ/(1 − γⱼₖ)
    variance = σ² Σⱼₖ cⱼcₖ γⱼₖ/(1 − γⱼₖ)

Arrays are (T, M, bands) or (T, M, 2M), for T times and the M poles of a contour's upper half.
"""

from typing import NamedTuple

import numpy as np

from torchlin.caveats import Caveat, Kind
from torchlin.forms.contours import Complex, Poles
from torchlin.forms.filters import SHORT, Descent, RationalFilter, Tikhonov
from torchlin.problems.spectrum import Array, Bands, Spectrum
from torchlin.settings import SettingError
from torchlin.theory import kappa as kappas
from torchlin.theory.prediction import ROUNDING, Prediction


class _Risk(NamedTuple):
    bias: Array
    variance: Array  # At σ² = 1.
    rounding: Array  # How far the bias may be off by rounding and by the contour's error.
    freedom: Array  # n(1 − γ) on the real axis, which is n − d for least squares.


def gram_estimate(spectrum: Spectrum, n: int) -> float:
    """(√λ₁ + √(tr Σ/n))², which ‖XXᵀ‖/n exceeds only by its fluctuation."""
    return float((spectrum.eigenvalue(1) ** 0.5 + (spectrum.trace / n) ** 0.5) ** 2)


def _pair_sums(f: Complex, weight: Array) -> Complex:
    """Σ weight·fⱼ·fₖ over the bands, for j in the upper half, and k in the upper and then the lower half."""
    weighted = f * weight
    with_upper = weighted @ f.mT
    with_lower = (weighted.conj() @ f.mT).conj()
    return np.concatenate([with_upper, with_lower], axis=-1)


def _quadratic_form(c: np.ndarray, matrix: np.ndarray) -> Array:
    """Σⱼₖ cⱼcₖ·matrixⱼₖ over both halves. The rows j of the lower half are the conjugates of the upper's."""
    both_halves = np.concatenate([c, c.conj()], axis=-1)
    return 2 * (c[:, None] @ matrix @ both_halves[..., None]).real[:, 0, 0]


def _risk(bands: Bands, n: float, poles: Poles) -> _Risk:
    lam, m, energy = bands
    start = kappas.on_real_axis(bands, n, poles.start)
    freedom = n * bands.penalty_of(start, n)[1]
    if freedom.min() <= 1e-9 * n:
        raise SettingError(
            "With d = n and no penalty the expected risk is infinite. Add a penalty, or use method=exact."
        )
    kappa = kappas.along_contour(bands, n, start, poles.z)
    inverse = 1 / (lam + kappa[..., None])
    left = kappa[..., None] * inverse
    learnt = lam * inverse
    gamma = _pair_sums(learnt, m / n)
    amplification = gamma / (1 - gamma)

    residual = 2 * (poles.c[:, None] @ left).real[:, 0]
    unlearnt = residual**2 @ energy  # A sum of squares: as a quadratic form in B it cancels, and goes negative.
    leak = _pair_sums(left, energy) * amplification  # What is not learnt acts as noise.
    bias = unlearnt + _quadratic_form(poles.c, leak)
    variance = _quadratic_form(poles.c, amplification)

    largest_left = np.minimum(1, abs(kappa).max(axis=1, keepdims=True) / np.maximum(lam, 1e-200))
    cancellation = 1e-16 * _quadratic_form(abs(poles.c), abs(leak))
    truncation = poles.error**2 * (largest_left**2 @ energy)
    return _Risk(bias, variance, cancellation + truncation, freedom)


def _overshoot(form: RationalFilter, spectrum: Spectrum, n: int) -> float:
    """η‖XXᵀ‖/n. GD oscillates above 1, and diverges above 2."""
    return form.lr * gram_estimate(spectrum, n) if isinstance(form, Descent) else 0.0


def check(form: RationalFilter, spectrum: Spectrum, n: int) -> None:
    """Refuse what is known beforehand to be out of reach."""
    nth = float(spectrum.eigenvalue(float(min(n, spectrum.d))))
    if isinstance(form, Tikhonov) and max(form.penalty, nth) < 1e-280:
        raise SettingError("The eigenvalues near the n-th underflow, so method=predict needs a penalty. Give one.")
    if isinstance(form, Descent) and _overshoot(form, spectrum, n) > 1.9:
        raise SettingError(
            f"method=predict can't see divergence, which is near at algo.lr={form.lr:g}. "
            f"Keep the step below {1.9 / gram_estimate(spectrum, n):.4g}, or use method=exact."
        )


def predict(form: RationalFilter, spectrum: Spectrum, n: int, t: Array) -> Prediction:
    bias, variance, rounding = np.full(len(t), spectrum.signal), np.zeros(len(t)), np.zeros(len(t))
    fine, freedom = spectrum.bands(), np.full(len(t), np.inf)
    early, late = np.flatnonzero((t > 0) & (t < SHORT)), np.flatnonzero(t >= SHORT)
    for rows in filter(len, (early, *np.array_split(late, 1 + len(late) // 16))):
        poles = form.poles(t[rows])
        bands = fine.coarse(1e-6 * poles.start.min())
        bias[rows], variance[rows], rounding[rows], freedom[rows] = _risk(bands, float(n), poles)
    if not np.isfinite(bias).all():
        raise SettingError("method=predict overflows on this spectrum. Add a penalty, or use method=exact.")
    bias, variance = np.maximum(bias, 0), spectrum.noise_var * np.maximum(variance, 0)

    doubts = []
    if freedom.min() < 35:  # Least squares has n(1 − γ) − 1 where the prediction has n(1 − γ).
        doubts.append("The prediction may be off by more than 3%: n is small, or near d. Use method=exact.")
    if _overshoot(form, spectrum, n) > 1:
        doubts.append("The prediction is unreliable while so large a step oscillates. Use method=exact.")
    caveats = [Caveat(Kind.APPROXIMATION, text) for text in doubts]
    if (bias + variance < np.maximum(1e-30 * spectrum.signal, 100 * rounding)).any():
        caveats.append(ROUNDING)
    return Prediction(bias, variance, caveats)
