"""What a predictor returns."""

from typing import NamedTuple

from torchlin.caveats import Caveat, Kind
from torchlin.problems.spectrum import Array

ROUNDING = Caveat(Kind.ROUNDING, "The predicted risk is so small that it may be rounding error.")


class Prediction(NamedTuple):
    """Expectations over the sample, at each step asked for."""

    bias: Array
    variance: Array
    caveats: list[Caveat]

    @property
    def risk(self) -> Array:
        return self.bias + self.variance
