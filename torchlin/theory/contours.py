"""A filter's residual 1 − μg(μ) as a sum over poles, Σⱼ cⱼzⱼ/(μ + zⱼ), by contour integration."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from torchlin.problems.spectrum import Array

Complex = NDArray[np.complex128]

SHORT = 64  # Fewer steps than this are too few for Talbot's contour.

_theta = np.pi * (np.arange(12) + 0.5) / 12
_TALBOT = 24 * (0.5017 * _theta / np.tan(0.6407 * _theta) - 0.6122 + 0.2645j * _theta)
_TANGENT = 24 * (0.5017 / np.tan(0.6407 * _theta) - 0.5017 * 0.6407 * _theta / np.sin(0.6407 * _theta) ** 2 + 0.2645j)
_TALBOT_WEIGHT = _TANGENT / (24j * _TALBOT)
_TALBOT_START = 24 * (0.5017 / 0.6407 - 0.6122)


class Poles(NamedTuple):
    """The upper half of a contour, in order from the real point `start`. The conjugates are implied."""

    start: Array  # (T,), or (1,) if every t has the same contour
    z: Complex  # (T or 1, M)
    c: Complex  # (T, M)
    error: Array  # Of the sum, as measured, relative to its largest z/(μ + z): (T,)


def ridge(t: Array, penalty: float) -> Poles:
    return Poles(np.array([penalty]), np.array([[complex(penalty)]]), np.full((len(t), 1), 0.5 + 0j), np.zeros(len(t)))


def flow(time: Array) -> Poles:
    """exp(−μ·time), on Talbot's contour with 24 nodes."""
    weights = np.exp(_TALBOT) * _TALBOT_WEIGHT
    return Poles(
        _TALBOT_START / time, _TALBOT / time[:, None], np.tile(weights, (len(time), 1)), np.full(len(time), 5e-14)
    )


def descent(t: Array, lr: float) -> Poles:
    """(1 − ημ)^t, for times that are all below SHORT or all not."""
    if t[0] >= SHORT:
        start, z, _, error = flow(lr * t)
        # NumPy's log1p loses a tiny complex argument.
        c = np.exp(t[:, None] * scipy.special.log1p(lr * z)) * _TALBOT_WEIGHT
        return Poles(start, z, c, error + 2e-9 * (SHORT / t) ** 7)
    circle = 1.08 * np.exp(1j * np.pi * (np.arange(128) + 0.5) / 128).astype(complex)  # 1 + ηz
    c = circle ** (t[:, None] + 1) / (256 * (circle - 1))
    return Poles(np.array([0.08 / lr]), (circle[None] - 1) / lr, c, np.full(len(t), 5e-14))
