"""Warnings about a result. Code goes by their kind, and people read their text."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    ROUNDING = "rounding"  # The number may be rounding error.
    APPROXIMATION = "approximation"  # An approximation is beyond its reach.
    LOG_BASE = "log_base"  # The number is right, but the paper's statements are not about it.
    OTHER = "other"


class Caveat(NamedTuple):
    kind: Kind
    text: str
