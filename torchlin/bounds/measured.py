"""Constants with which no counterexample to a bound has been found. They are numerical evidence, and no proof.

benchmarks/constants.py measures each c₁ for the c₂ and c₃ given here, by study=worst_case on Gaussian data.
"""

from typing import NamedTuple

from torchlin.settings.keys import Constants


class Factors(NamedTuple):
    """The constants c₁, c₂ and c₃ of one bound."""

    c1: float
    c2: float
    c3: float


MEASURED = {
    "gd_upper_ridge_type": Factors(4.4, 2, 4),
    "gd_lower": Factors(9.9, 2, 4),
    "gd_upper_sgd_type": Factors(2.5, 1, 1),
    "gd_upper_tight": Factors(2.5, 2, 4),
    "gd_lower_tight": Factors(9.9, 2, 4),
    "ridge_upper": Factors(2.7, 2, 4),
    "ridge_lower": Factors(9.9, 2, 4),
    "sgd_upper": Factors(2.9, 1, 1),
    "sgd_lower": Factors(6.9, 1, 1),
}


def constants_of(bound: str, given: Constants) -> Factors:
    """The bound's measured constants, of which each yields to one that the user has set."""
    measured = MEASURED[bound]
    return Factors(given.c1 or measured.c1, given.c2 or measured.c2, given.c3 or measured.c3)
