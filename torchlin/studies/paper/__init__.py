"""study=paper: each claim of the paper, with its evidence and a verdict by a stated rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from torchlin.report.board import Board
from torchlin.report.page import Section
from torchlin.report.tables import aligned
from torchlin.runner.job import Spec
from torchlin.settings import SettingError, choice
from torchlin.studies.base import Maker, Report, Row, Unit
from torchlin.studies.paper import bound_claims, dominance_claims, measurements, open_questions, rate_claims

OPEN = "open_questions"
_UNORDERED = bound_claims.CLAIMS | dominance_claims.CLAIMS | rate_claims.CLAIMS
_ORDER = """proposition_2_1 proposition_2_2 theorem_3_1 theorem_3_2 theorem_4_1 theorem_4_2 theorem_4_3 example_1
theorem_4_4 proposition_5_1 corollary_5_2 corollary_5_3 corollary_5_4 appendix_a table_1 table_2 figure_1"""
CLAIMS = {name: _UNORDERED[name] for name in _ORDER.split()}
MEASUREMENTS = {
    "survey": measurements.survey,
    "rates": measurements.rates,
    "spike": measurements.spike,
    "log_base": measurements.log_base,
    "spectra": measurements.spectra,
    "fixed_design": measurements.fixed_design,
    OPEN: open_questions.measure,
}
_INTRODUCTION = (
    'The claims of "Risk Comparisons in Linear Regression" (Wu, Bartlett, Kakade, Lee and Yu), measured. Risks at '
    "n ≤ 1024 are on samples, eight trials each, and settings are tuned on four others. Larger n are "
    "predicted: exactly "
    "for SGD, and by a random-matrix approximation for GD and ridge. Predictions that may be rounding error are left "
    "out of the bounds' ratios. A verdict is evidence on these problems, not a proof."
)


def _labelled(measurement: str, unit: Unit) -> list[Row]:
    return [{"measurement": measurement} | row for row in unit()]


@dataclass(frozen=True, kw_only=True)
class Paper:
    claims: str | Sequence[str] = "all"
    jobs: int = 1

    def _chosen(self) -> list[str]:
        every = [*CLAIMS, OPEN]
        given = (
            self.claims if isinstance(self.claims, list | tuple) else every if self.claims == "all" else [self.claims]
        )
        if not given:
            raise SettingError("study.claims is empty. Give all, or a list such as [theorem_4_2].")
        return sorted({choice("study.claims", name, every) for name in given}, key=every.index)

    def units(self, spec: Spec, makers: Mapping[str, Maker]) -> dict[str, Unit]:
        needed = {m for name in self._chosen() for m in (CLAIMS[name].measurements if name in CLAIMS else [OPEN])}
        return {
            f"{name} {index}": partial(_labelled, name, unit)
            for name, measure in MEASUREMENTS.items()
            if name in needed
            for index, unit in enumerate(measure(spec.seed))
        }

    def log(self, board: Board, rows: list[Row]) -> None:
        for row in (row for row in rows if row.get("best") and row["measurement"] != OPEN):
            tag = f"{row['measurement']}/{row['problem']}: tuned risk by 100 log10 n"
            board.scalars(row["algo"], [round(100 * math.log10(row["n"]))], {tag: [row["risk"]]})

    def report(self, spec: Spec, rows: pd.DataFrame) -> Report:
        rows, sections, claims = rows.astype({"n": float}), [], {}
        for name in self._chosen():
            command = f"python -m torchlin study=paper study.claims={name} seed={spec.seed}"
            if name == OPEN:
                sections += [
                    replace(s, command=command) for s in open_questions.sections(rows[rows["measurement"] == OPEN])
                ]
                continue
            claim = CLAIMS[name]
            found = claim.judge(rows[rows["measurement"].isin(claim.measurements)])
            claims[name] = {"verdict": found.verdict, "evidence": found.evidence}
            texts = claim.title, claim.statement, found.rule, found.sentence, found.verdict
            sections.append(Section(name, *texts, figures={name: found.panels}, table=found.table, command=command))
        text = aligned([[section.title, section.verdict or "measured"] for section in sections])
        summary = {"claims": claims, OPEN: {s.id: s.finding for s in sections if not s.verdict}}
        return Report("The paper, checked", _INTRODUCTION, sections, summary, text)
