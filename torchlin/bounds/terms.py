"""What a bound is given, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from torchlin.problems.spectrum import Array, Spectrum
from torchlin.settings.keys import Constants


@dataclass(frozen=True)
class Instance:
    """What a bound depends on, apart from the algorithm."""

    spectrum: Spectrum
    n: int
    gaussian: bool = True
    constants: Constants = field(default_factory=Constants)


@dataclass(frozen=True)
class Terms:
    """A bound's terms by name. The bound is `factor` times their sum.

    Attributes:
        indices: the theorem's critical indices and effective dimensions, such as k* and D.
        violations: each way in which a precondition can fail, in words, and at which times it does fail.
        gram_limit: the bound applies only to samples whose ‖XXᵀ‖/n is at most this.
        last_only: whether the bound speaks of the last iterate alone.
    """

    terms: dict[str, Array]
    indices: dict[str, Array]
    factor: float
    violations: dict[str, np.ndarray | bool] = field(default_factory=dict)
    gram_limit: float = math.inf
    last_only: bool = False

    @property
    def value(self) -> Array:
        return self.factor * np.sum(list(self.terms.values()), axis=0)


Bound = Callable[[Instance, Array], Terms]
SLACK = 1 + 1e-12  # A step exactly at a theorem's limit must not fail on rounding.
