"""study=rates: tuned risks over n, and their exponents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from torchlin.algorithms import GD, SGD, Ridge
from torchlin.problems import PowerLaw
from torchlin.report.board import Board
from torchlin.report.charts import Panel, Series
from torchlin.report.page import Section
from torchlin.report.tables import aligned, number
from torchlin.runner.job import Spec
from torchlin.settings import SettingError, brief, choice, whole
from torchlin.studies import exponents
from torchlin.studies.base import Maker, Report, Row, Unit
from torchlin.studies.compare import Tuned, risk_text, setting_text, tuning_warnings
from torchlin.studies.entrant import Entrant

_PAPERS = {GD: "gd", Ridge: "ridge", SGD: "sgd"}


def _in_theory(spec: Spec) -> PowerLaw | None:
    """The problem, if Section 5 gives its rates."""
    problem = spec.problem
    if not isinstance(problem, PowerLaw):
        return None
    return problem if problem.a > 1 and problem.noise_var * problem.signal > 0 and spec.spectrum.d >= spec.n else None


def as_prescribed(entrant: Entrant, spec: Spec) -> Entrant:
    """With the setting of its corollary, if there is one and the user has not given another."""
    algo, problem, scales = entrant.at(), _in_theory(spec), spec.scales()
    if not problem:
        raise SettingError(
            "study.tune=paper needs problem=power_law with a > 1, noise, signal and d ≥ n. Use study.tune=best."
        )
    lr = scales.step(algo.lr) if isinstance(algo, GD) else 1.0
    keys = exponents.prescribed(_PAPERS.get(type(algo), ""), problem.a, problem.r, spec.n, scales.trace, lr)
    return entrant if entrant.grid else replace(entrant, fixed={**keys, **entrant.fixed})


def _with_claim(unit: Unit, claim: float | None) -> list[Row]:
    return [row | {"paper_exponent": claim} for row in unit()]


@dataclass(frozen=True, kw_only=True)
class Rates(Tuned):
    n: Sequence[int] = (64, 128, 256, 512)
    tune: str = "best"

    def _sizes(self) -> list[int]:
        sizes = sorted({whole("study.n", n, high=10**40) for n in (self.n if isinstance(self.n, list | tuple) else ())})
        if len(sizes) < 2:
            raise SettingError(f"study.n={self.n} has no two sizes to fit. Give a list such as [128,256,512].")
        return sizes

    def units(self, spec: Spec, makers: Mapping[str, Maker]) -> dict[str, Unit]:
        units: dict[str, Unit] = {}
        problem, by_paper = (
            _in_theory(replace(spec, n=self._sizes()[-1])),
            choice("study.tune", self.tune, ("best", "paper")) == "paper",
        )
        for at in (replace(spec, n=n) for n in self._sizes()):
            entrants = [as_prescribed(e, at) if by_paper else e for e in self._entrants(makers)]
            for entrant, (name, unit) in zip(entrants, self._units(at, entrants).items(), strict=True):
                claim = (
                    exponents.claimed(_PAPERS.get(type(entrant.at()), ""), problem.a, problem.r) if problem else None
                )
                units[name] = partial(_with_claim, unit, claim)
        return units

    def log(self, board: Board, rows: list[Row]) -> None:
        best = next(row for row in rows if row["best"])
        board.scalars(best["algo"], [best["n"]], {"tuned_risk_by_n": [best["risk"]]}, self._sizes()[-1])

    def report(self, spec: Spec, rows: pd.DataFrame) -> Report:
        problem, n = _in_theory(replace(spec, n=self._sizes()[-1])), np.array(self._sizes(), dtype=float)
        optimal = exponents.minimax(problem.a, problem.r) if problem else None
        fits, risks, slopes, levels = {}, [], [], []
        table = [["algorithm", "exponent", "the paper's", "minimax", "local slopes"]]
        details = [["algorithm", "n", "setting", "excess risk"]]
        for colour, (algo, best) in enumerate(rows[rows["best"]].groupby("algo", sort=False)):
            algo, claim = str(algo), best["paper_exponent"].astype(float).iloc[0]
            value, se = exponents.fit(n.tolist(), list(best["risks"]))
            local = exponents.local_slopes(n.tolist(), list(best["risk"]))
            fits[algo] = {"value": value, "se": se, "paper": claim, "minimax": optimal, "local_slopes": local}
            table.append([algo, number(value, se), number(claim), number(optimal), " ".join(map(number, local))])
            details += [[algo, brief(r["n"]), setting_text(r), risk_text(r)] for r in best.to_dict("records")]
            risks.append(Series(algo, n, best["risk"], colour, se=best["risk_se"]))
            slopes.append(Series(algo, np.sqrt(n[1:] * n[:-1]), local, colour))
            levels += [(f"{algo}, the paper's", claim, colour)] * bool(claim == claim)
        if optimal is not None:
            anchor = rows[rows["best"]].groupby("algo")["risk"].first().min()
            risks.append(Series("minimax slope", n, anchor * (n / n[0]) ** -optimal, 6, ":", False))
            slopes.append(Series("minimax slope", n[[0, -1]], [optimal] * 2, 6, ":", False))
        panels = [
            Panel("n", "excess risk", risks),
            Panel("n", "local exponent", slopes, log=(True, False), levels=levels),
        ]
        notes = ["Risk ∝ n^-exponent. SGD's rates are in n/log n, so against n its exponent comes out low."]
        if self.tune == "paper":
            tuned = rows.groupby("algo", sort=False).size().loc[lambda size: size > len(n)].index
            notes.append(
                "Settings are those of Corollaries 5.2 to 5.4."
                + f" Tuned, for want of one: {', '.join(tuned)}." * bool(len(tuned))
            )
        sections = [
            Section("rates", "Exponents", figures={"rates": panels}, table=table, notes=notes),
            Section("settings", "Settings", table=details),
        ]
        introduction = self._introduction(spec, rows)
        text = "\n".join([introduction, "", aligned(table), *notes])
        return Report("Rates in n", introduction, sections, {"exponents": fits}, text, tuning_warnings(rows))
