"""The bias from the rare samples in which an eigenvalue falls far below its usual place.

No expansion in 1/n sees it, and without noise it may be nearly all of the risk. It is only estimated, to judge a
prediction's error. A coordinate with c larger eigenvalues before it gives the sample an eigenvalue of about
λχ²/n, where χ² has n − c degrees of freedom. Of a cluster of eigenvalues, only the least is followed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from torchlin.problems.spectrum import Array, Bands

_CLUSTER = 1.5  # Eigenvalues within this factor repel each other in the sample, much as equal ones do.
_SCORES = np.sinh(np.linspace(-5, 2, 36))  # The nodes for a mean over log χ², in standard deviations.
_ERROR_OF_CHANCE = 0.5  # Over √(n − c), this is the error in a chance of crossing a threshold that is not small.


class _Least(NamedTuple):
    """The sample's least eigenvalue for each band that a sample can resolve. Its law is a gamma distribution."""

    mean: Array
    shape: Array
    energy: Array  # Of one coordinate.

    @classmethod
    def of(cls, bands: Bands, n: float) -> "_Least":
        lam, m, energy = (column[np.argsort(-bands.eigenvalue)] for column in bands)
        counts = np.append(0, np.cumsum(m))
        above, before = counts[np.searchsorted(-lam, -_CLUSTER * lam)], counts[1:] - 1
        lam, m, energy, above, before = (each[before < n - 0.5] for each in (lam, m, energy, above, before))
        lower_edge = (np.sqrt(np.maximum(n - above, 0)) - np.sqrt(np.maximum(before - above, 0))) ** 2 / n
        return cls(lam * lower_edge, (n - before) / 2, abs(energy) / np.maximum(abs(m), 1))


def of_residual(bands: Bands, n: float, residual: Callable[[Array], Array]) -> Array:
    """Estimate the error in the bias of a continuous residual, whose values have a row for each time.

    It is the difference between the mean over the whole law and that over two points with the law's variance.
    """
    mean, shape, energy = _Least.of(bands, n)
    deviation = shape[:, None] ** -0.5
    logs = _SCORES * deviation
    weights = np.exp(shape[:, None] * (logs - np.expm1(logs))) * np.hypot(1, _SCORES)
    factors = np.hstack([np.exp(logs), np.maximum(1 + deviation * [-1, 1], 0)])
    weights = np.hstack([weights / weights.sum(1, keepdims=True), np.full((len(mean), 2), -0.5)])
    squares = np.atleast_2d(residual((mean[:, None] * factors).ravel())) ** 2
    return abs((squares.reshape(len(squares), *weights.shape) * weights).sum(2)) @ energy


def of_threshold(bands: Bands, n: float, threshold: float) -> float:
    """Estimate the error in the bias of PCR. A small chance of crossing the threshold is missed altogether."""
    mean, shape, energy = _Least.of(bands, n)
    with np.errstate(divide="ignore", over="ignore"):
        below = scipy.special.gammainc(shape, shape * threshold / mean)
    return float(np.minimum(np.minimum(below, 1 - below), _ERROR_OF_CHANCE / np.sqrt(2 * shape)) @ energy)
