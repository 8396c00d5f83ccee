"""The expected spectrum of SΣSᵀ, where S is M × d with independent N(0, 1/M) entries.

That matrix is the Gram matrix of a sample of M rows. So with κ(z) for M in place of n, its eigenvalues μ satisfy

    Σ μ/(μ + z) = Σ mλ/(λ + κ),        Σ energy·μ/(μ + z) = Σ eλ/(λ + κ).

The soft step 1/(1 + (μ/ρ)ᵖ) is the mean of zⱼ/(μ + zⱼ) over the p poles zⱼ = ρ·exp(iπ(2j + 1 − p)/p). So means over
these poles give the count and the energy above a threshold ρ, and with factors zⱼ, the sums of μ and μ² below it. The
differences between neighbouring thresholds are the new bands.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torchlin.machine.threads import in_one_thread
from torchlin.messages.wording import brief
from torchlin.predict.features.approximation import approximation
from torchlin.predict.filters import kappa as kappas
from torchlin.problems.sketched import Shapes, Sketched
from torchlin.problems.spectrum import Array, Bands, Spectrum
from torchlin.settings.checks import SettingError

_POLES = 32  # A step then rises from 5% to 95% over the distance between two thresholds.
_RATIO = 1.2  # Between two thresholds.
_BELOW_KAPPA = 1000  # The thresholds start so many times below κ(0), and if d ≤ M so many times below λ_d/M².
_ABOVE_TOP = 3  # They end so many times above the largest eigenvalue that is likely.
_LEAST_THRESHOLD = 1e-140  # Squares of eigenvalues must not underflow.
_GROUPS_PER_E_FOLD = 10  # Σ's eigenvalues are merged into so many groups for each factor of e,
_NEGLIGIBLE = 1e-4  # and those below this share of κ(0) into one.
_THRESHOLDS_AT_ONCE = 16  # So many share Newton's steps, and their arrays stay in the cache.

# A band is rounding error if its count is below this share of the count above it,
_LEAST_COUNT = 1e-7
_STRAY = 2  # or if its eigenvalue is over this factor outside its thresholds.
_APART = 0.03  # A band's energy gets an eigenvalue of its own if it lies so far from the mean of the band's.
_CARRIER = 1e-6  # That takes this share of the band's count.


def _merged(lam: Array, weight: Array, floor: float) -> tuple[Array, Array]:
    """Merge close eigenvalues, and keep Σ weight and Σ weight·λ. A quadrature's negative weights are kept apart."""
    lam, weight = lam[weight != 0], weight[weight != 0]
    place = np.floor(_GROUPS_PER_E_FOLD * np.log(np.maximum(lam, floor)))
    _, groups = np.unique(2 * place + (weight > 0), return_inverse=True)
    total = np.bincount(groups, weight)
    return np.bincount(groups, weight * lam) / total, total.astype(float)


class _Source(NamedTuple):
    """Σ's counts and its energies, each at eigenvalues of its own."""

    counts: Bands  # Their energies are not used.
    energy_at: Array
    energy: Array

    @classmethod
    def of(cls, bands: Bands, floor: float) -> "_Source":
        lam, m, energy = bands
        at, counts = _merged(lam, m, floor)
        return cls(Bands(at, counts, 0 * counts), *_merged(lam, energy, floor))


class _Sums(NamedTuple):
    """By threshold, sums over the eigenvalues μ on one side of it."""

    count_above: Array
    trace_below: Array
    squares_below: Array
    energy_above: Array
    energy_below: Array  # With the approximation error. Unlike the energy above, it keeps a tiny tail's digits.
    weighted_below: Array  # Of energy·μ.


def _sums(source: _Source, features: float, thresholds: Array) -> _Sums:
    z = thresholds[:, None] * np.exp(1j * np.pi * (2 * np.arange(_POLES // 2) + 1) / _POLES)  # The upper half.
    kappa = kappas.of_poles(source.counts, features, z.astype(complex))[..., None]
    lam, m, _ = source.counts
    count, inverse = lam / (lam + kappa) @ m, 1 / (source.energy_at + kappa)
    learnt, left = inverse @ (source.energy_at * source.energy), kappa[..., 0] * (inverse @ source.energy)
    # The mean of z is 0, so a constant may be taken from `learnt`. Its smaller part has more digits.
    weighted = z * np.where((abs(left).mean(1) < abs(learnt).mean(1))[:, None], -left, learnt)
    return _Sums(*(each.real.mean(1) for each in (count, z * count, -z * z * count, learnt, left, weighted)))


def _thresholds(spectrum: Spectrum, source: _Source, features: int, kappa: float) -> Array:
    least = kappa if spectrum.d > features else source.counts.eigenvalue.min() / float(features) ** 2
    top = _ABOVE_TOP * (float(spectrum.eigenvalue(1)) ** 0.5 + (spectrum.trace / features) ** 0.5) ** 2
    if (least := least / _BELOW_KAPPA) < _LEAST_THRESHOLD:
        raise SettingError(
            f"With features={brief(features)}, the model's smallest eigenvalues underflow. Lower features or problem.d."
        )
    return least * _RATIO ** np.arange(math.ceil(math.log(top / least, _RATIO)) + 1)


def _new_bands(sums: _Sums, thresholds: Array, signal: float) -> tuple[Bands, Shapes]:
    """Return the bands between neighbouring thresholds, and their shapes."""
    count = -np.diff(sums.count_above)
    energy = np.where(sums.energy_above[1:] > signal / 2, np.diff(sums.energy_below), -np.diff(sums.energy_above))
    with np.errstate(all="ignore"):
        mean, at_energy = np.diff(sums.trace_below) / count, np.diff(sums.weighted_below) / energy
        spread = np.sqrt(np.maximum(np.diff(sums.squares_below) / count / mean**2 - 1, 0))
        lean = at_energy / mean - 1

    def is_inside(eigenvalue: Array) -> np.ndarray:
        return (thresholds[:-1] / _STRAY < eigenvalue) & (eigenvalue < thresholds[1:] * _STRAY)

    is_real = (count > _LEAST_COUNT * np.maximum(sums.count_above[1:], 1)) & is_inside(mean)
    energy = np.maximum(energy, 0)
    lean = np.where((energy > 0) & is_inside(at_energy), lean, 0)
    is_apart = is_real & (abs(lean) > _APART)
    carried = np.where(is_apart, _CARRIER * count, 0)
    of_counts = np.stack([mean, count - carried, np.where(is_apart, 0, energy), spread, lean])[:, is_real]
    of_energies = np.stack([at_energy, carried, energy, spread, np.zeros_like(lean)])[:, is_apart]
    *columns, spread, lean = np.hstack([of_counts, of_energies])
    return Bands(*columns), Shapes(spread, lean)


@lru_cache(maxsize=64)  # A scaling study asks for the same sizes at every budget.
@in_one_thread()
def sketched(spectrum: Spectrum, features: int) -> Sketched:
    bands, M, rank = spectrum.bands(), float(features), float(min(features, spectrum.d))
    approximation_error, _, kappa, _ = approximation(spectrum, features)
    source = _Source.of(bands, max(_NEGLIGIBLE * kappa, _LEAST_THRESHOLD / _BELOW_KAPPA))
    if kappa:  # The merged bands have a slightly different one, with which the sums below must agree.
        kappa = float(source.counts.kappa(np.zeros(1), M)[0])
    left = float(source.energy @ (kappa / (source.energy_at + kappa))) if kappa else 0.0

    thresholds = _thresholds(spectrum, source, features, kappa)
    at_zero = np.array([[rank], [0], [0], [spectrum.signal - left], [left], [0]])
    parts = (_sums(source, M, some) for some in np.array_split(thresholds, 1 + len(thresholds) // _THRESHOLDS_AT_ONCE))
    sums = _Sums(*np.hstack([at_zero, *map(np.array, parts)]))
    found, shapes = _new_bands(sums, np.append(0, thresholds), spectrum.signal)
    found.multiplicity[found.multiplicity.argmax()] += rank - math.fsum(found.multiplicity)
    largest = found.energy.argmax()
    found.energy[largest] = max(found.energy[largest] + spectrum.signal - approximation_error - found.energy.sum(), 0)
    return Sketched(spectrum, features, found, shapes, approximation_error)
