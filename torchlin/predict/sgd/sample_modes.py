"""What SGD's noise needs to know of a typical sample: its eigenvalues, and the training loss of gradient flow.

A mode is an eigenvalue μ of H = XᵀX/n. With κ, γ and B as in filters/rational.py, and with Γ = z/κ:

    tr H²(H + z)⁻² = n(1 − Γ)² + nΓ²γ/(1 − γ)            tr ΣH(H + z)⁻² = nγ/(1 − γ)

Each is fitted by a sum of weight·μ²/(μ + z)² over a grid of modes. The residuals that ridge leaves on the sample's rows
at two penalties have the mean product ΓⱼΓₖ(σ² + Bⱼₖ)/(1 − γⱼₖ), and a contour turns that into the flow's training loss.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from torchlin.forms.contours import Complex, hyperbola
from torchlin.predict.expectation import TINY
from torchlin.predict.filters import hard_edge, rational
from torchlin.predict.filters import kappa as kappas
from torchlin.predict.filters.pole_pairs import band_sum, first, second
from torchlin.problems.spectrum import UNDERFLOW, Array, Bands, Spectrum

_SPACING = 0.25  # Of the contour's nodes. Its error is 3e-9, and that of the training loss is the square.
_BAND_WIDTH = 0.25  # Of a merged band in log λ. It moves the training loss by about 0.1%.
_TIME_STEP = 0.1  # Of the table of the training loss, in the logarithm of the time.
_MODE_STEP = 0.4  # Of the grid of modes at level 0, in log μ. Each further level halves it.
_UNMOVED = 0.01  # The grid of modes ends where μ times the longest time is this.
_FIRST_TIME = 0.01  # The table starts where λ₁ times the time is this.
_ROUNDING = 1e4  # The longest time is raised to a power of this, so that a study's settings share the work.
_FIT_ROUNDS = 50  # Times the number of modes.


class Modes(NamedTuple):
    """A variance V in one mode adds `in_loss`·V to the training loss, and `in_risk`·V to the risk."""

    eigenvalue: Array
    in_loss: Array
    in_risk: Array


def _fitted(mu: Array, z: Complex, wanted: Complex) -> Array:
    """Return the weights ≥ 0 of the modes μ that give the sums `wanted` with the least relative error."""
    terms = (mu / (mu + z[:, None])) ** 2 / wanted[:, None]
    matrix = np.vstack([terms.real, terms.imag])
    scale = abs(matrix).max(axis=0)
    ones = np.append(np.ones(len(z)), np.zeros(len(z)))
    return scipy.optimize.nnls(matrix / scale, ones, maxiter=_FIT_ROUNDS * len(mu))[0] / scale


class TypicalSample:
    """It serves the times up to `longest`."""

    def __init__(self, spectrum: Spectrum, n: int, longest: float) -> None:
        self.n, self.longest, self.top = float(n), longest, rational.gram_estimate(spectrum, n)
        lam, m, energy = spectrum.all_bands
        kept = Bands(lam[m > 0], m[m > 0], energy[m > 0]) if not spectrum.is_flat else spectrum.all_bands
        kept = hard_edge.coarse(kept, spectrum.d, _UNMOVED**2 / longest)
        groups = (np.log(self.top / np.maximum(kept.eigenvalue, TINY)) / _BAND_WIDTH).astype(np.intp)
        self.bands = lam, m, energy = kept.merged(groups)
        self._modes: dict[int, Modes] = {}

        shortest = _FIRST_TIME / self.top
        _, z, weight = hyperbola(shortest, longest, _SPACING)
        kappa = kappas.of_poles(self.bands, self.n, z[None])
        left, learnt = rational.left_and_learnt(lam, kappa)
        gamma, B, Gamma = band_sum(m / self.n, learnt, learnt), band_sum(energy, left, left), z / kappa
        amplification = gamma / (1 - gamma)

        diagonal = np.diagonal(amplification[0])
        self._z, self._in_risk = z, self.n * diagonal
        self._in_loss = self.n * ((learnt[0] @ m / self.n) ** 2 + Gamma[0] ** 2 * diagonal)

        self._log_times = np.arange(math.log(shortest), math.log(longest) + _TIME_STEP, _TIME_STEP)
        c = np.exp(np.exp(self._log_times)[:, None] * z) * weight
        leaked = first(Gamma) * second(Gamma) * amplification

        def of_pairs(matrix: Complex) -> Array:
            return 2 * ((c @ matrix[0]) * second(c)[:, 0]).sum(1).real

        of_signal = (2 * (c * Gamma @ left[0]).real) ** 2 @ energy + of_pairs(leaked * B)
        of_noise = spectrum.noise_var * ((2 * (c @ Gamma[0]).real) ** 2 + of_pairs(leaked))
        self._log_losses = np.log(np.maximum([of_signal, of_noise], TINY))

    def training_loss(self, times: Array) -> Array:
        """Gradient flow's mean squared residual, from the signal and from the noise: (times, 2)."""
        at = np.log(np.maximum(times, TINY))
        losses = np.exp(np.transpose([np.interp(at, self._log_times, each) for each in self._log_losses]))
        return np.where(losses > UNDERFLOW, losses, 0)

    def modes(self, level: int) -> Modes:
        if level not in self._modes:
            depth = np.arange(0, math.log(self.top * self.longest / _UNMOVED), _MODE_STEP / 2**level)
            lam = self.bands.eigenvalue
            mu = np.append(self.top * np.exp(-depth), lam[lam * self.longest > _UNMOVED])
            in_loss, in_risk = (_fitted(mu, self._z[::2], each[::2]) for each in (self._in_loss, self._in_risk))
            used = in_loss + in_risk > 0
            self._modes[level] = Modes(mu[used], in_loss[used], in_risk[used])
        return self._modes[level]


_shared = lru_cache(maxsize=16)(TypicalSample)


def typical_sample(spectrum: Spectrum, n: int, time: float) -> TypicalSample:
    """Return one that serves this time."""
    top = float(spectrum.eigenvalue(1))
    return _shared(spectrum, n, _ROUNDING ** max(math.ceil(math.log(max(time * top, 1), _ROUNDING)), 1) / top)
