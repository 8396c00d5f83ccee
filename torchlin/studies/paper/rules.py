"""The rules that turn measurements into verdicts. Their thresholds are the same for every claim."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from torchlin.report.charts import Panel, Series
from torchlin.studies.paper.measurements import LARGE_N, PROBLEMS

REPRODUCED, INCONCLUSIVE, CONTRADICTED = "reproduced", "inconclusive", "contradicted"

BOUNDED = (
    "Take the worst ratio over problems and settings at n ≤ 10^{6}, and again at n = 10^{11} and 10^{16}. "
    "Reproduced if it grows at most 2-fold, contradicted if 10-fold or more."
)
CLOSE = "Reproduced if every gap is at most 0.02, contradicted if one is 0.05 or more."


@dataclass(frozen=True)
class Finding:
    verdict: str
    rule: str
    sentence: str
    evidence: dict[str, Any]
    panels: list[Panel]
    table: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class Claim:
    title: str
    statement: str
    measurements: tuple[str, ...]
    judge: Callable[[pd.DataFrame], Finding]


def graded(value: float, passes: float, fails: float) -> str:
    """A value that is missing decides nothing."""
    return REPRODUCED if value <= passes else CONTRADICTED if value >= fails else INCONCLUSIVE


def close(gaps: Iterable[float]) -> str:
    return weakest(graded(gap, 0.02, 0.05) for gap in gaps)


def weakest(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=(REPRODUCED, INCONCLUSIVE, CONTRADICTED).index, default=INCONCLUSIVE)


def bounded(ratios: pd.DataFrame, ylabel: str, title: str = "") -> tuple[str, dict[str, float], Panel]:
    """Whether the column `ratio` stays bounded across problems and n: the verdict, the numbers, the figure."""
    worst = ratios.groupby(["problem", "n"], sort=False)["ratio"].max().reset_index()
    small, large = (worst.loc[side, "ratio"].max() for side in (worst["n"] < LARGE_N, worst["n"] >= LARGE_N))
    growth = math.inf if math.inf in (small, large) else large / small
    series = [
        Series(str(label), part["n"], part["ratio"], list(PROBLEMS).index(str(label)))
        for label, part in worst.groupby("problem", sort=False)
    ]
    return (
        graded(growth, 2, 10),
        {"constant": worst["ratio"].max(), "growth": growth},
        Panel("n", ylabel, series, title),
    )
