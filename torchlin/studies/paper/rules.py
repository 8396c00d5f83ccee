"""The rules that turn measurements into verdicts. Their thresholds are the same for every claim."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from torchlin.report.content import Panel, Series
from torchlin.studies.paper.measurements import PROBLEMS

REPRODUCED, INCONCLUSIVE, CONTRADICTED = "reproduced", "inconclusive", "contradicted"

BOUNDED = (
    "Each problem is judged by itself, out to the largest n ≤ 10^{40} at which its prediction holds. Its growth is "
    "the worst ratio beyond the square root of that n, over the worst up to it. Reproduced if every problem's growth "
    "is at most 2, contradicted if one is 10 or more."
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
class Statement:
    text: str
    terms: Mapping[str, Any]  # The same, as arguments of a rule.


@dataclass(frozen=True)
class Claim:
    """A statement of the paper, and a near but false twin. One rule judges both, on the same measurements."""

    title: str
    measurements: tuple[str, ...]
    rule: Callable[..., Finding]
    statement: Statement
    control: Statement

    def judge(self, rows: pd.DataFrame, statement: Statement) -> Finding:
        return self.rule(rows[rows["measurement"].isin(self.measurements) & rows["trusted"]], **statement.terms)


def graded(value: float, passes: float, fails: float) -> str:
    """A value that is missing decides nothing."""
    return REPRODUCED if value <= passes else CONTRADICTED if value >= fails else INCONCLUSIVE


def close(gaps: Iterable[float]) -> str:
    return weakest(graded(gap, 0.02, 0.05) for gap in gaps)


def weakest(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=(REPRODUCED, INCONCLUSIVE, CONTRADICTED).index, default=INCONCLUSIVE)


def _growth(worst: pd.Series) -> float:
    """Of one problem's ratio by n."""
    late = worst.index > math.sqrt(worst.index.max())
    return math.inf if math.inf in worst.to_numpy() else worst[late].max() / worst[~late].max()


def bounded(ratios: pd.DataFrame, what: str, title: str = "") -> Finding:
    """Whether the column `ratio`, which is `what`, stays bounded in n on every problem."""
    worst = {str(p): part.groupby("n")["ratio"].max() for p, part in ratios.groupby("problem", sort=False)}
    growth = pd.Series({problem: _growth(each) for problem, each in worst.items()})
    constant, fastest = ratios["ratio"].max(), growth.fillna(0).idxmax()
    by_problem = {
        problem: {"constant": each.max(), "growth": growth[problem], "largest_n": each.index.max()}
        for problem, each in worst.items()
    }
    series = [Series(problem, each.index, each, list(PROBLEMS).index(problem)) for problem, each in worst.items()]
    sentence = f"{what} is at most {constant:.3g}, and its largest growth is {growth[fastest]:.3g} ({fastest})."
    return Finding(
        weakest(graded(each, 2, 10) for each in growth),
        BOUNDED,
        sentence if constant < math.inf else f"{what} is infinite at some setting ({fastest}).",
        {"constant": constant, "growth": growth[fastest], "by_problem": by_problem},
        [Panel("n", f"worst {what}", series, title)],
    )


def together(findings: Mapping[str, Finding], rule: str) -> Finding:
    """All must hold."""
    return Finding(
        weakest(each.verdict for each in findings.values()),
        rule,
        " ".join(f"For {name}, {each.sentence}" for name, each in findings.items()),
        {name: each.evidence for name, each in findings.items()},
        [panel for each in findings.values() for panel in each.panels],
    )
