"""Warnings about a result. Code goes by their kind, and people read their text.

A number that is given is right, or has an estimated error of at most MAX_ERROR, which a warning states. A number that
may be further off is withheld: its place is left empty, and a warning says why.
"""

from enum import StrEnum
from typing import NamedTuple

MAX_ERROR = 0.1  # Relative to the number.


class Kind(StrEnum):
    ROUNDING = "rounding"  # The arithmetic doesn't resolve the number.
    APPROXIMATION = "approximation"  # An approximation has an error worth stating.
    HEAVY_TAIL = "heavy_tail"  # Rare samples carry the expected risk.
    PASSED_OVER = "passed_over"  # The tuner saw that a setting's mean has such a tail, and did not choose it.
    UNSTABLE = "unstable"  # The iterates are on their way to diverge.
    OTHER = "other"


class Caveat(NamedTuple):
    kind: Kind
    text: str
