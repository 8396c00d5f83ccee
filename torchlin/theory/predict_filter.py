"""The expected risk of a spectral filter, by a deterministic equivalent from random matrix theory."""

from typing import NamedTuple

import numpy as np
import scipy

from torchlin.problems.spectrum import Array, Bands, Spectrum
from torchlin.settings import SettingError
from torchlin.theory.contours import SHORT, Complex, Poles
from torchlin.theory.forms import Filter

ROUNDING = "The predicted risk is so small that it may be rounding error."


class Prediction(NamedTuple):
    bias: Array
    variance: Array
    warnings: list[str]


def gram_estimate(spectrum: Spectrum, n: int) -> float:
    """(√λ₁ + √(tr Σ/n))², which ‖XXᵀ‖/n exceeds only by its fluctuation."""
    return float((spectrum.eigenvalue(1) ** 0.5 + (spectrum.trace / n) ** 0.5) ** 2)


def _negative_kappa(bands: Bands, n: float, z: float) -> float:
    """κ on the branch that continues from z > 0. It ends where γ = 1, at the edge of the sample's spectrum."""
    brentq = scipy.optimize.brentq
    high = 2 * (bands.multiplicity @ bands.eigenvalue / n)
    side = 1 if bands.multiplicity.sum() > n else -1
    reach = float(np.log(high if side > 0 else max(bands.eigenvalue.min(), 1e-290) * (1 - 1e-15)))

    def slope(u: float) -> float:
        return float(bands.penalty_of(np.array(side * np.exp(u)), n)[1])

    edge = side * np.exp(brentq(slope, -690, reach)) if slope(-690) * slope(reach) < 0 else side * np.exp(reach)
    limit = float(bands.penalty_of(np.array(edge), n)[0]) if bands.multiplicity.sum() != n else 0.0
    if z <= limit:
        raise SettingError(
            f"algo.penalty={z:g} makes the loss non-convex on the rows' span. Keep it above {min(limit, 0):.6g}."
        )
    return brentq(lambda k: float(bands.penalty_of(np.array(k), n)[0]) - z, edge, high, xtol=1e-300, maxiter=2000)


def _follow(bands: Bands, n: float, kappa: Array, z: Complex) -> Complex:
    """κ along the contour, by Newton's method. For Im z > 0 there is only one root with Im κ > 0."""
    path, current = np.empty_like(z), kappa.astype(complex)
    for node in range(z.shape[1]):
        for _ in range(200 * bool(z[:, node].imag.any())):
            value, slope = bands.penalty_of(current, n)
            step = (z[:, node] - value) / slope
            # The equation is only known to the rounding of κ, which a small slope magnifies.
            settled = np.abs(step) <= np.abs(current) * (1e-9 + 1e-14 / np.abs(slope))
            moved = current + step
            current = np.where(moved.imag > 0, moved, moved.real + 0.5j * current.imag)
            if settled.all():
                break
        else:
            if z[:, node].imag.any():
                raise SettingError("method=predict found no solution for this spectrum. Use method=exact.")
        path[:, node] = current
    return path


def _risk(bands: Bands, n: float, poles: Poles) -> tuple[Array, Array, Array, Array]:
    """Bias, variance per unit of noise, the bias's rounding error, and n(1 − γ) on the real axis."""
    lam, m, energy = bands
    start = np.array([_negative_kappa(bands, n, poles.start[0])]) if poles.start[0] < 0 else bands.kappa(poles.start, n)
    room = n * bands.penalty_of(start, n)[1]
    if room.min() <= 1e-9 * n:  # d = n with no penalty: the expected risk is infinite.
        return *np.full((3, len(poles.c)), np.inf), room
    kappa = _follow(bands, n, start, poles.z)
    inverse = 1 / (lam + kappa[..., None])
    learnt, left, c = lam * inverse, kappa[..., None] * inverse, poles.c[:, None]

    def pairs(f: Complex, weight: Array) -> Complex:
        """Σ weight·f f′, for f on the contour's upper half and f′ on all of it."""
        weighted = f * weight
        return np.concatenate([weighted @ f.mT, (weighted.conj() @ f.mT).conj()], axis=-1)

    def quadratic(matrix: np.ndarray, c: np.ndarray = c) -> Array:
        return 2 * (c @ matrix @ np.concatenate([c, c.conj()], axis=-1).mT).real[:, 0, 0]

    gamma = pairs(learnt, m / n)
    gain = gamma / (1 - gamma)
    coupling = pairs(left, energy) * gain
    # The first term stays a sum of squares: as a quadratic form it cancels, and goes negative.
    bias = (2 * (c @ left).real[:, 0]) ** 2 @ energy + quadratic(coupling)
    largest = np.minimum(1, abs(kappa).max(axis=1, keepdims=True) / np.maximum(lam, 1e-200))
    rounding = 1e-16 * quadratic(np.abs(coupling), np.abs(c)) + poles.error**2 * (largest**2 @ energy)
    return bias, quadratic(gain), rounding, room


def check(form: Filter, spectrum: Spectrum, n: int) -> None:
    assert form.poles
    if (
        form.steps is None
        and max(form.poles(np.ones(1)).start[0], spectrum.eigenvalue(float(min(n, spectrum.d)))) < 1e-280
    ):
        raise SettingError("The eigenvalues near the n-th underflow, so method=predict needs a penalty. Give one.")
    if form.lr and form.lr * gram_estimate(spectrum, n) > 1.9:
        raise SettingError(
            f"method=predict can't see divergence, which is near at algo.lr={form.lr:g}. "
            f"Keep the step below {1.9 / gram_estimate(spectrum, n):.4g}, or use method=exact."
        )


def predict(form: Filter, spectrum: Spectrum, n: int, t: Array) -> Prediction:
    assert form.poles
    bias, variance, rounding = np.full(len(t), spectrum.signal), np.zeros(len(t)), np.zeros(len(t))
    fine, room, warnings = spectrum.bands(), np.inf, []
    late = np.flatnonzero(t >= SHORT)
    for rows in (np.flatnonzero((t > 0) & (t < SHORT)), *np.array_split(late, 1 + len(late) // 16)):
        if len(rows):
            poles = form.poles(t[rows])
            bands = fine.coarse(1e-6 * poles.start.min())
            bias[rows], variance[rows], rounding[rows], rooms = _risk(bands, float(n), poles)
            room = min(room, rooms.min())
    if not np.isfinite(bias).all():
        raise SettingError(
            "With d = n and no penalty the expected risk is infinite. Add a penalty, or use method=exact."
        )
    bias, variance = np.maximum(bias, 0), spectrum.noise_var * np.maximum(variance, 0)

    if room < 35:  # Least squares has n(1 − γ) − 1 where the prediction has n(1 − γ).
        warnings.append("The prediction may be off by more than 3%: n is small, or near d. Use method=exact.")
    if form.lr and form.lr * gram_estimate(spectrum, n) > 1:
        warnings.append("The prediction is unreliable while so large a step oscillates. Use method=exact.")
    if (bias + variance < np.maximum(1e-30 * spectrum.signal, 100 * rounding)).any():
        warnings.append(ROUNDING)
    return Prediction(bias, variance, warnings)
