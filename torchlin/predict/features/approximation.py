"""The approximation error: the least risk that any weights on M random features have, in expectation over them.

It is Σ eL, where L = E zG at z = 0 for a sample of M rows. So filters/finite_size.py has its term of order 1/M.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torchlin.predict.expectation import TINY
from torchlin.predict.filters.hard_edge import HardEdge
from torchlin.problems.spectrum import Spectrum

# The relative error that this term leaves, as measured against sampling, with a margin.
_ERROR_OF_SHIFT = 1.1  # Times the square of the term and the likeness to least squares.
_SECOND_ORDER = 0.05, 0.2  # Over the square of the freedom. The second counts where there is a gap near λ_M.


class Approximation(NamedTuple):
    value: float
    error: float  # Relative to the value.
    kappa: float  # κ(0), for M in place of n.
    freedom: float  # M − Σ mλ²/(λ + κ)², and at least 1.


@lru_cache(maxsize=64)
def approximation(spectrum: Spectrum, features: int) -> Approximation:
    if spectrum.d <= features:
        return Approximation(0.0, 0.0, 0.0, max(float(features - spectrum.d), 1))
    lam, m, energy = bands = spectrum.bands()
    kappa = bands.kappa(np.zeros(1), float(features))
    left, learnt = kappa / (lam + kappa), lam / (lam + kappa)
    freedom = max(float((left * learnt) @ m), 1e-100)
    change = (learnt**2 - learnt * ((left * learnt**2) @ m) / freedom) / max(freedom, 1)
    equivalent = float(energy @ left)
    shift = float(energy @ (left * change)) / max(equivalent, TINY)
    _, _, (likeness,), (sharpness,) = HardEdge.at(bands, float(features), kappa)
    second_order = (_SECOND_ORDER[0] + _SECOND_ORDER[1] * sharpness * (1 - likeness)) / freedom**2
    error = float(_ERROR_OF_SHIFT * likeness * shift**2 + second_order)
    return Approximation(equivalent * (1 + shift), error, float(kappa[0]), max(freedom, 1))
