"""A filter on a sample whose rows have unequal weights w of mean 1, so that H = XᵀWX/n.

The formulas of filters/rational.py hold with another κ and another γ. With means over the rows:

    κ = z/Γ        Γ = mean g        g = w/(1 + wK)        K = Σ mλ/(Γλ + z)/n        γⱼₖ is times mean(gⱼgₖ)/(ΓⱼΓₖ)
"""

from typing import NamedTuple

import numpy as np

from torchlin.forms.contours import Complex, Poles
from torchlin.predict.filters import kappa as kappas
from torchlin.predict.filters.pole_pairs import band_sum, quadratic_form
from torchlin.predict.filters.rational import left_and_learnt
from torchlin.problems.spectrum import Array, Bands
from torchlin.settings.checks import SettingError

_POWERS = np.linspace(0, 1, 9)[1:]  # Newton's method follows Γ from equal weights through these powers of the weights.
_STEPS = 40  # At each power, at most.
_ON_THE_WAY, _TOLERANCE = 1e-2, 1e-7  # It stops after a step of this size in log Γ. The next would be its square.
_MAX_STEP = 0.5


class RowWeights(NamedTuple):
    share: Array  # Of the rows, which have
    weight: Array  # this weight.

    @classmethod
    def normalised(cls, share: Array, weight: Array) -> "RowWeights":
        return cls(share, weight / (share @ weight))

    @property
    def mean_square(self) -> float:
        return float(self.share @ self.weight**2)


def _solved(bands: Bands, n: float, z: Complex, rows: RowWeights) -> tuple[Complex, Complex]:
    """Return κ and g/Γ."""
    lam, m, _ = bands
    Gamma = z / kappas.of_poles(bands, n, z)
    for power in _POWERS:
        share, w = RowWeights.normalised(rows.share, rows.weight**power)
        for _ in range(_STEPS):
            response = lam / (Gamma[..., None] * lam + z[..., None])
            g = w / (1 + w * (response @ m / n)[..., None])
            slope = 1 - Gamma * (response**2 @ m / n) * (g**2 @ share) / (g @ share)
            step = np.log(g @ share / Gamma) / slope
            Gamma = Gamma * np.exp(step / np.maximum(abs(step) / _MAX_STEP, 1))
            if abs(step).max() < (_TOLERANCE if power == 1 else _ON_THE_WAY):
                break
        else:
            raise SettingError("method=predict found no solution for this schedule in a fixed order. Use reshuffle.")
    g = w / (1 + w * (lam / (Gamma[..., None] * lam + z[..., None]) @ m / n)[..., None])
    return z / Gamma, g / Gamma[..., None]


def risk(bands: Bands, n: float, noise_var: float, poles: Poles, rows: RowWeights) -> Array:
    """Return the bias and the variance for filters that share their poles, without the terms of order 1/n."""
    lam, m, energy = bands
    kappa, relative = _solved(bands, n, poles.z, rows)
    left, learnt = left_and_learnt(lam, kappa)
    gamma = band_sum(m / n, learnt, learnt) * band_sum(rows.share, relative, relative)
    amplification = gamma / (1 - gamma)
    unlearnt = (2 * (poles.c[:, None] @ left).real[:, 0]) ** 2 @ energy
    bias = unlearnt + quadratic_form(poles.c, band_sum(energy, left, left) * amplification)
    return np.array([bias, noise_var * quadratic_form(poles.c, amplification)])
