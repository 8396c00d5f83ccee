"""The terms of every order in 1/n near least squares at n = d, where the sample's spectrum reaches down to 0.

With ν = |n − d|, least squares has the variance V/(1 − 1/ν), where V is the deterministic equivalent's. That is exact
for any Σ if d < n, and for Σ = I if d > n. The same happens wherever about n eigenvalues stand far above the others
and above the penalty. So a filter is measured by the ridge penalty that is like it, through two numbers:

    size     = V/Σ mλ/(λ + κ)          the variance for each dimension that is fitted, which for least squares is 1/ν
    likeness = δV/(V·size)             where δV is the term of order 1/n. It is 1 for least squares, and 0 at n = d.

The later terms are taken as a geometric series with the ratio likeness²·size. That is exact for least squares. For
other filters it was chosen against sampling, and so was the estimate of what it leaves out.
"""

from typing import NamedTuple

import numpy as np

from torchlin.predict.expectation import TINY
from torchlin.problems.spectrum import UNDERFLOW, Array, Bands

_MAX_RECOUNT = 1e-3  # A count that is further off is of bands that stand for other sums than the count.
_MAX_RATIO = 0.9  # From here on the series tells nothing. Least squares has the ratio 1/2 at ν = 2, and 1 at ν = 1.
# The relative errors that were measured against sampling, with a margin.
_SECOND_ORDER = 0.15, 0.7  # Times size², for the term of order 1/n². The second counts by the sharpness.
_IF_STEEP = 1.5  # That term is so many times larger for a filter with a steeper residual than ridge's.
_CUT_TAIL = 3.2  # For the rare samples that carry least squares' risk, and that the least regularisation tames.


def coarse(bands: Bands, d: float, negligible: float) -> Bands:
    """Merge the bands of all d coordinates as `Bands.coarse` does, but keep the count of those that are not negligible.

    A quadrature or a merger may miscount by a millionth, which near n = d is more than n − d.
    """
    merged = bands.coarse(negligible)
    counted, kept = (each.eigenvalue > max(negligible, UNDERFLOW) for each in (bands, merged))
    if d < np.inf and kept.any():
        count = bands.multiplicity[counted].sum() * (float(d) / bands.multiplicity.sum())
        if abs((factor := count / merged.multiplicity[kept].sum()) - 1) < _MAX_RECOUNT:
            merged.multiplicity[kept] *= factor
    return merged


class HardEdge(NamedTuple):
    """Each field has a value for each penalty."""

    freedom: Array  # n(1 − γ), which is n − d for least squares with d < n.
    size: Array
    likeness: Array
    sharpness: Array  # From 0 if the eigenvalues around κ decay geometrically, to 1 if there is a gap at κ.

    @classmethod
    def at(cls, bands: Bands, n: float, kappa: Array) -> "HardEdge":
        """Measure ridge at these real κ. Its δV is that of finite_size.py, which for one pole has a closed form."""
        lam, share = bands.eigenvalue, bands.multiplicity / n
        learnt, left = lam / (lam + kappa[:, None]), kappa[:, None] / (lam + kappa[:, None])
        fitted, gamma = learnt @ share, np.maximum(learnt**2 @ share, TINY)
        slope = np.maximum(1 - gamma, np.finfo(float).eps)
        second, third = ((left * learnt**power) @ share / slope for power in (2, 3))
        likeness = (gamma - second - 3 * third + 4 * second**2) / gamma * fitted / gamma
        size = gamma / np.maximum(n * slope * fitted, TINY)
        return cls(n * slope, size, np.clip(likeness, 0, 1), abs(1 - 6 * (second - third)))

    @property
    def ratio(self) -> Array:
        return np.minimum(self.likeness**2 * self.size, _MAX_RATIO)

    def error(self, is_ridge: bool) -> Array:
        """Estimate the relative error that is left in the variance."""
        unlike, ratio = 1 - self.likeness, self.ratio
        second_order = (_SECOND_ORDER[0] + _SECOND_ORDER[1] * self.sharpness) * self.size**2
        cut_tail = _CUT_TAIL * (self.likeness * ratio) ** 2 / (1 - ratio)
        error = np.sqrt(unlike) * (second_order * (1 if is_ridge else _IF_STEEP) + cut_tail)
        return np.where(ratio < _MAX_RATIO, error, 1 / (1 - ratio))
