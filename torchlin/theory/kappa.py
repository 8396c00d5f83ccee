"""κ(z), the penalty on Σ that a penalty z on the sample amounts to: κ(1 − Σ mλ/(λ + κ)/n) = z."""

import numpy as np
import scipy

from torchlin.forms.contours import Complex
from torchlin.problems.spectrum import Array, Bands, Spectrum
from torchlin.settings import SettingError


def on_real_axis(bands: Bands, n: float, z: Array) -> Array:
    """For penalties from 0 up, or for a single negative one."""
    return np.array([_of_negative_penalty(bands, n, z[0])]) if z[0] < 0 else bands.kappa(z, n)


def _of_negative_penalty(bands: Bands, n: float, z: float) -> float:
    """The branch that continues from z > 0 ends where dz/dκ = 0, at the edge of the sample's spectrum."""

    def penalty(kappa: float) -> float:
        return float(bands.penalty_of(np.array(kappa), n)[0])

    def slope(log_size: float) -> float:
        return float(bands.penalty_of(np.array(sign * np.exp(log_size)), n)[1])

    # The edge has 0 < κ < 2 tr Σ/n if d > n, and −λ_d < κ < 0 otherwise.
    d, ceiling = bands.multiplicity.sum(), 2 * (bands.multiplicity @ bands.eigenvalue / n)
    sign, size = (1, ceiling) if d > n else (-1, max(bands.eigenvalue.min(), 1e-290) * (1 - 1e-15))
    low, high = -690, float(np.log(size))
    edge = sign * np.exp(scipy.optimize.brentq(slope, low, high) if slope(low) * slope(high) < 0 else high)
    limit = penalty(edge) if d != n else 0.0
    if z <= limit:
        raise SettingError(
            f"algo.penalty={z:g} makes the loss non-convex on the rows' span. Keep it above {min(limit, 0):.6g}."
        )
    return scipy.optimize.brentq(lambda kappa: penalty(kappa) - z, edge, ceiling, xtol=1e-300, maxiter=2000)


def top_eigenvalue(spectrum: Spectrum, n: int) -> float:
    """The predicted ‖XXᵀ‖/n.

    Among the other coordinates, an eigenvalue s of Σ shows in the sample at μ(s) = −z(−s). That holds down to the s
    where μ is least, which is the edge of their own spectrum.
    """
    top, others = float(spectrum.eigenvalue(1)), spectrum.bands(1)
    share, lam = others.multiplicity * others.eigenvalue / n / top, others.eigenvalue / top

    def shown(log_gap: float) -> float:
        return (1 + np.exp(log_gap)) * (1 + share @ (1 / (1 - lam + np.exp(log_gap))))

    highest = np.log(2 + 2 * abs(share).sum())
    return top * float(scipy.optimize.minimize_scalar(shown, bounds=(-60, highest), method="bounded").fun)


def _newton(bands: Bands, n: float, kappa: Complex, z: Complex) -> Complex:
    """For Im z > 0 there is only one root with Im κ > 0, so no step may cross the real axis."""
    for _ in range(200):
        value, slope = bands.penalty_of(kappa, n)
        step = (z - value) / slope
        # The equation is only known to the rounding of κ, which a small slope magnifies.
        settled = np.abs(step) <= np.abs(kappa) * (1e-9 + 1e-14 / np.abs(slope))
        moved = kappa + step
        kappa = np.where(moved.imag > 0, moved, moved.real + 0.5j * kappa.imag)
        if settled.all():
            return kappa
    raise SettingError("method=predict found no solution for this spectrum. Use method=exact.")


def along_contour(bands: Bands, n: float, start: Array, z: Complex) -> Complex:
    """From κ = `start` (T,) where the contours leave the real axis, each node z (T, M) from the one before."""
    path, kappa = np.empty_like(z), start.astype(complex)
    for node in range(z.shape[1]):
        if z[:, node].imag.any():
            kappa = _newton(bands, n, kappa, z[:, node])
        path[:, node] = kappa
    return path
