"""The expected risk of a spectral filter, by a deterministic equivalent from random matrix theory.

For a residual Σⱼ cⱼzⱼ/(μ + zⱼ), with κⱼ = κ(zⱼ), and with sums over the bands (λ, m, e):

    left_j   = κⱼ/(λ + κⱼ)                   learnt_j = λ/(λ + κⱼ)
    γⱼₖ      = Σ m·learnt_j·learnt_k/n       Bⱼₖ      = Σ e·left_j·left_k
    bias     = Σ e(Σⱼ cⱼ·left_j)² + Σⱼₖ cⱼcₖ Bⱼₖ γⱼₖ/(1 − γⱼₖ)
    variance = σ² Σⱼₖ cⱼcₖ γⱼₖ/(1 − γⱼₖ)

To both, `finite_size` adds the term of order 1/n. Its size is also the measure of what error is left.
"""

from typing import NamedTuple

import numpy as np

from torchlin.caveats import Caveat, Kind
from torchlin.forms.contours import Poles
from torchlin.forms.filters import SHORT, Descent, RationalFilter, Tikhonov
from torchlin.problems.spectrum import UNDERFLOW, Array, Bands, Spectrum
from torchlin.settings import SettingError
from torchlin.theory import finite_size
from torchlin.theory import kappa as kappas
from torchlin.theory.pairs import band_sum, quadratic_form
from torchlin.theory.prediction import ROUNDING, Prediction

MAX_SHIFT = 0.1  # How much of the risk the term of order 1/n may be, before the next one is in doubt.
_LARGE_N = 1e9  # Beyond, that term is below 1e-5 of any risk that is above rounding, and is left out.
_NEAR_D = Caveat(
    Kind.APPROXIMATION, "The prediction may be off by more than 3%: n is small, or near d. Use method=exact."
)
_OSCILLATES = Caveat(
    Kind.APPROXIMATION, "The prediction is unreliable while so large a step oscillates. Use method=exact."
)
_FLUCTUATES = Caveat(
    Kind.APPROXIMATION,
    "The prediction may be off by more than 5% at {steps}: at this n, the risk turns on how the sample's eigenvalues "
    "fluctuate. Use method=exact, or a larger n.",
)


class _Risk(NamedTuple):
    bias: Array
    variance: Array
    in_doubt: np.ndarray  # Whether the term of order 1/n is too large to be the last.
    rounding: Array  # How far the bias may be off by rounding and by the contour's error.
    freedom: Array  # n(1 − γ) on the real axis, which is n − d for least squares.


def gram_estimate(spectrum: Spectrum, n: int) -> float:
    """(√λ₁ + √(tr Σ/n))², which ‖XXᵀ‖/n exceeds only by its fluctuation."""
    return float((spectrum.eigenvalue(1) ** 0.5 + (spectrum.trace / n) ** 0.5) ** 2)


def _risk(bands: Bands, n: float, noise_var: float, poles: Poles) -> _Risk:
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
    gamma = band_sum(m / n, learnt, learnt)
    B = band_sum(energy, left, left)

    residual = 2 * (poles.c[:, None] @ left).real[:, 0]
    unlearnt = residual**2 @ energy  # A sum of squares: as a quadratic form in B it cancels, and goes negative.
    amplification = gamma / (1 - gamma)
    leak = B * amplification  # What is not learnt acts as noise.
    bias = unlearnt + quadratic_form(poles.c, leak)
    variance = noise_var * quadratic_form(poles.c, amplification)

    bias_shift, variance_shift = np.zeros((2, len(bias)))
    if n <= _LARGE_N:
        added = finite_size.correction(bands, n, left, learnt, 1 + amplification, B)
        # In the exponent, where it belongs: for d = 1, gradient flow's bias is about exp(−2T + 4T²/n).
        exponent = quadratic_form(poles.c, added.bias) / np.maximum(bias, UNDERFLOW)
        bias_shift = bias * np.expm1(np.clip(exponent, -3, 3))
        variance_shift = noise_var * quadratic_form(poles.c, added.variance)
    bias, variance = bias + bias_shift, variance + variance_shift
    risk_in_doubt = abs(bias_shift) + abs(variance_shift) > MAX_SHIFT * (bias + variance)
    bias_in_doubt = (abs(bias_shift) > 2.5 * MAX_SHIFT * bias) & (bias > 0.1 * (bias + variance))

    largest_left = np.minimum(1, abs(kappa).max(axis=1, keepdims=True) / np.maximum(lam, 1e-200))
    cancellation = 1e-16 * quadratic_form(abs(poles.c), abs(leak))
    truncation = poles.error**2 * (largest_left**2 @ energy)
    return _Risk(bias, variance, risk_in_doubt | bias_in_doubt, cancellation + truncation, freedom)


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
    bias, (variance, rounding) = np.full(len(t), spectrum.signal), np.zeros((2, len(t)))
    fine, freedom, in_doubt = spectrum.bands(), np.full(len(t), np.inf), np.zeros(len(t), dtype=bool)
    early, late = np.flatnonzero((t > 0) & (t < SHORT)), np.flatnonzero(t >= SHORT)
    for rows in filter(len, (early, *np.array_split(late, 1 + len(late) // 16))):
        poles = form.poles(t[rows])
        bands = fine.coarse(1e-6 * poles.start.min())
        bias[rows], variance[rows], in_doubt[rows], rounding[rows], freedom[rows] = _risk(
            bands, float(n), spectrum.noise_var, poles
        )
    if not np.isfinite(bias).all():
        raise SettingError("method=predict overflows on this spectrum. Add a penalty, or use method=exact.")
    bias, variance = np.maximum(bias, 0), np.maximum(variance, 0)

    risk = bias + variance
    has_no_cancellation = isinstance(form, Tikhonov) and spectrum.noise_var > 0
    lost = risk < np.maximum(0 if has_no_cancellation else 1e-30 * spectrum.signal, 100 * rounding)
    oscillates = np.full(len(t), _overshoot(form, spectrum, n) > 1)
    # Near n = d, the expansion is in 1/freedom, not 1/n.
    doubts = {_NEAR_D: freedom < 35, _OSCILLATES: oscillates, _FLUCTUATES: in_doubt & ~lost, ROUNDING: lost}
    return Prediction(bias, variance, doubts)
