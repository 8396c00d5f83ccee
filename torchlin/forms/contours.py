"""A filter's residual r(μ) = 1 − μg(μ) as a sum over poles, Σⱼ cⱼzⱼ/(μ + zⱼ).

By Cauchy's formula r(μ) = ∮ r(−z)/(μ + z) dz/2πi, on any contour around z = −μ. The midpoint rule gives the
poles zⱼ, and the weights cⱼ = r(−zⱼ)·dzⱼ/(2πi·zⱼ).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchlin.problems.spectrum import Array

Complex = NDArray[np.complex128]

PRECISION = 5e-14  # The error of Talbot's contour and of the circles, as measured in the tests.
_DECAYED = 32  # A hyperbola ends where e^(tz) has fallen to e^-32, which is about that error.
_RADIUS_OF_256 = 1.08  # The circle of 256 nodes has this radius. The others have the same radius^nodes, and so error.


class Poles(NamedTuple):
    """The M poles in the upper half plane, for T times. Conjugates are implied, so a real pole has half its weight."""

    start: Array  # The ridge penalty that is like the filter: (T,), or (1,) if every t has the same poles
    z: Complex  # (T or 1, M)
    c: Complex  # (T, M)
    error: Array  # The error of the sum, relative to its largest z/(μ + z): (T,)


class Contour(NamedTuple):
    """The nodes of a contour's upper half, before they are scaled to a filter."""

    start: float  # Where the contour crosses the positive real axis.
    z: Complex
    weight: Complex  # dz/(2πi·z)


def _talbot(nodes: int = 24) -> Contour:
    """Return the contour z(θ) = M(a·θ·cot(bθ) − shift + i·height·θ) for θ in (−π, π), which suits e^z.

    The constants are the optimal ones of Trefethen, Weideman and Schmelzer, "Talbot quadratures and rational
    approximations" (BIT 46, 2006). With M = 24 nodes its error is that of rounding.
    """
    a, b, shift, height = 0.5017, 0.6407, 0.6122, 0.2645
    theta = 2 * np.pi * (np.arange(nodes // 2) + 0.5) / nodes
    z = nodes * (a * theta / np.tan(b * theta) - shift + 1j * height * theta)
    tangent = nodes * (a / np.tan(b * theta) - a * b * theta / np.sin(b * theta) ** 2 + 1j * height)
    return Contour(nodes * (a / b - shift), z, tangent / (1j * nodes * z))


def _circle(nodes: int) -> Contour:
    """Return the circle |1 + z| = radius, which suits (1 + z)^t for t < nodes/4.

    Its relative error is |(1 − μ)/radius|^nodes.
    """
    radius = _RADIUS_OF_256 ** (256 / nodes)
    point = radius * np.exp(2j * np.pi * (np.arange(nodes // 2) + 0.5) / nodes).astype(complex)
    return Contour(radius - 1, point - 1, point / (nodes * (point - 1)))


def hyperbola(shortest: float, longest: float, spacing: float) -> Contour:
    """Return the contour z(u) = a(1 + sin(iu − π/4)), which suits e^(tz) for all times t between the two given.

    Its nodes are at evenly spaced u, and so grow geometrically. The error is about exp(−π²/(2·spacing)).
    """
    a = 1 / longest
    end = np.arccosh(2**0.5 * (1 + _DECAYED * longest / shortest))
    angle = 1j * spacing * (np.arange(np.ceil(end / spacing)) + 0.5) - np.pi / 4
    z = a * (1 + np.sin(angle))
    return Contour(a, z, spacing * a * np.cos(angle) / (2 * np.pi * z))


def _through_spectrum(step: float = 0.25, nodes: int = 40) -> Contour:
    """Return the circle |z| = 1, whose sum is 1 for μ < 1 and 0 for μ > 1.

    The nodes are at the angles π·tanh(s) for evenly spaced s, and so crowd to within about 1e-8 of z = −1.
    """
    s = step * (np.arange(nodes) + 0.5)
    weight = 1 / np.cosh(s) ** 2
    z = -np.exp(-2j * np.pi / (1 + np.exp(2 * s)))
    return Contour(1.0, z, (weight / (2 * weight.sum())).astype(complex))


TALBOT = _talbot()
CUT = _through_spectrum()
CIRCLES = {steps: _circle(4 * steps) for steps in (16, 32, 64)}  # Each serves fewer steps of GD than its key.
