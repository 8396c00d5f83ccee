"""study=rates: tuned risks over n, and their exponents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from torchlin.algorithms import GD, SGD, Ridge
from torchlin.evaluate.spec import Spec
from torchlin.modes import MAX_N
from torchlin.problems import PowerLaw
from torchlin.problems.spectrum import Array
from torchlin.report.content import Panel, Printed, Report, Section, Series, Trace
from torchlin.report.legends import readable
from torchlin.settings import SettingError, whole
from torchlin.studies import exponents
from torchlin.studies.answers import AS_KEYS, FOR_PAPER, Words, who_won
from torchlin.studies.experiment import Maker, Rows, Unit
from torchlin.studies.selecting_study import SelectingStudy, oracle_text
from torchlin.tune.axes import SearchSpace
from torchlin.tune.rows import SettingRow, best_of, of_oracle
from torchlin.wording import brief, listed, number, without_empty_columns

_PAPERS = {GD: "gd", Ridge: "ridge", SGD: "sgd"}
_BLACK = 6  # In the palette.


def _in_theory(spec: Spec) -> PowerLaw | None:
    """The problem, if Section 5 gives its rates."""
    problem = spec.problem
    if not isinstance(problem, PowerLaw) or spec.features:
        return None
    return problem if problem.a > 1 and problem.noise_var * problem.signal > 0 and spec.spectrum.d >= spec.n else None


def as_prescribed(space: SearchSpace, spec: Spec) -> SearchSpace:
    """The space with the setting of the algorithm's corollary, if it has one and the user gave no other."""
    algo, problem, scales = space.at(), _in_theory(spec), spec.scales()
    if not problem:
        raise SettingError(
            "study.tune=paper needs problem=power_law with a > 1, noise, signal, d ≥ n and no features. "
            "Use study.tune=best."
        )
    lr = scales.step(algo.lr) if isinstance(algo, GD) else 1.0
    base = algo.log_base if isinstance(algo, SGD) else 2
    keys = exponents.prescribed(_PAPERS.get(type(algo), ""), problem.a, problem.r, spec.n, scales.trace, lr, base)
    return space if space.grid else replace(space, fixed={**keys, **space.fixed})


@dataclass(frozen=True, kw_only=True)
class RateRow(SettingRow):
    paper_exponent: float | None


def _with_claim(unit: Unit, claim: float | None) -> list[RateRow]:
    return [row.extended(RateRow, paper_exponent=claim) for row in unit.work() if isinstance(row, SettingRow)]


def _has_papers_schedule(row: SettingRow) -> bool:
    keys = row.fixed | row.setting
    return "algo.log_base" in keys and keys.get("algo.schedule", "paper") in ("paper", "restart")


class _Rate(NamedTuple):
    """One algorithm's tuned risks over n, and the exponent fitted to those that are not rounding error."""

    algo: str
    best: Sequence[RateRow]  # Its best row at each n.
    used: Sequence[RateRow]
    exponent: float
    se: float
    local_slopes: Array  # Between neighbouring sizes, and NaN next to a risk that was not used.
    drifts: bool

    @property
    def claim(self) -> float | None:
        return self.best[0].paper_exponent


def _fitted(best: Sequence[RateRow]) -> _Rate:
    used = [row for row in best if not row.lost_in_rounding]
    measured = [row.n for row in used], [row.risk for row in used], [row.risks for row in used]
    slopes = exponents.local_slopes(
        [row.n for row in best], [np.nan if row.lost_in_rounding else row.risk for row in best]
    )
    return _Rate(best[0].algo, best, used, *exponents.fit(*measured), slopes, exponents.drifts(*measured))


def _rounding_warning(rate: _Rate) -> str:
    rest = f"is fitted to the other {len(rate.used)}" if len(rate.used) > 1 else "can't be fitted"
    return f"{rate.algo}: {len(rate.best) - len(rate.used)} of its risks may be rounding error, so the exponent {rest}."


def _drift_note(rate: _Rate) -> str:
    first, *_, last = exponents.local_slopes([row.n for row in rate.used], [row.risk for row in rate.used])
    return (
        f"The local slopes of {rate.algo} drift from {number(first)} {'up' if last > first else 'down'} to "
        f"{number(last)}, which is the last. The fitted exponent is only their average, and larger n may give another."
    )


def _exponents_table(rates: Sequence[_Rate], minimax: float | None, words: Words) -> list[list[str]]:
    table = [["algorithm", "exponent", "the paper's", "minimax", "local slopes"]]
    for rate in rates:
        exponent = f"{number(rate.exponent)}, drifting" if rate.drifts else number(rate.exponent, rate.se)
        slopes = ", ".join(map(number, rate.local_slopes))
        table.append([words.algo(rate.algo), exponent, number(rate.claim), number(minimax), slopes])
    return table


def _settings_table(rates: Sequence[_Rate], words: Words) -> list[list[str]]:
    rows = (row for rate in rates for row in rate.best)
    lines = [
        [words.algo(row.algo), brief(row.n), words.setting(row), row.risk_text, oracle_text(row), row.edge or ""]
        for row in rows
    ]
    return without_empty_columns(
        [["algorithm", "n", "tuned setting", "excess risk", "oracle's risk", "at an edge"], *lines]
    )


def _answer(rates: Sequence[_Rate]) -> str:
    """How fast each risk falls, fastest first, and who wins at the largest size."""

    def of_rate(rate: _Rate) -> str:
        error = f" (± {rate.se:.2g} in the exponent)" if rate.se > 0 and not rate.drifts else ""
        return f"n^{round(-rate.exponent, 3) + 0:g} for {readable(rate.algo)}{error}"

    fitted = sorted((rate for rate in rates if np.isfinite(rate.exponent)), key=lambda rate: -rate.exponent)
    powers = f"The tuned risk goes like {listed(list(map(of_rate, fitted)))}." if fitted else "No exponent was fitted."
    if drifting := [readable(rate.algo) for rate in fitted if rate.drifts]:
        powers += f" For {listed(drifting)}, the exponent still drifts with n."
    return f"{powers} {who_won([rate.best[-1] for rate in rates])}"


def _risks_panel(rates: Sequence[_Rate], n: Array, minimax: float | None, overlay: Iterable[str]) -> Panel:
    series = []
    for colour, (algo, best, *_) in enumerate(rates):
        series.append(Series(algo, n, [row.risk for row in best], colour, se=[row.risk_se for row in best]))
        for name in (name for name in overlay if name in best[0].bounds):
            values = [row.bounds[name].value if name in row.bounds else np.nan for row in best]
            series.append(Series(f"{name}, for {readable(algo)}", n, values, colour, "dashes", False))
    if minimax is not None:
        anchor = np.fmin.reduce([rate.best[0].risk for rate in rates])
        series.append(Series("minimax slope", n, anchor * (n / n[0]) ** -minimax, _BLACK, ":", False))
    return Panel("n", "excess risk", series)


def _slopes_panel(rates: Sequence[_Rate], n: Array, minimax: float | None) -> Panel:
    between = np.sqrt(n[1:] * n[:-1])
    series = [Series(rate.algo, between, rate.local_slopes, colour) for colour, rate in enumerate(rates)]
    levels = [] if minimax is None else [("minimax exponent", minimax, _BLACK)]
    for colour, rate in enumerate(rates):
        if rate.claim is not None:
            levels.append((f"the paper's for {readable(rate.algo)}", rate.claim, colour))
    return Panel("n", "local slope", series, log=(True, False), levels=levels)


def _summary(rates: Sequence[_Rate], minimax: float | None) -> dict[str, Any]:
    fits = {
        rate.algo: {
            "value": rate.exponent,
            "se": rate.se,
            "paper": rate.claim,
            "minimax": minimax,
            "local_slopes": rate.local_slopes,
            "drifts": rate.drifts,
        }
        for rate in rates
    }
    return {"exponents": fits, "best": {rate.algo: rate.best[-1].summary for rate in rates}}


@dataclass(frozen=True, kw_only=True)
class Rates(SelectingStudy):
    n: Sequence[int] = (64, 128, 256, 512)
    tunings: ClassVar = ("best", "free", "paper")
    reads: ClassVar = tuple(key for key in SelectingStudy.reads if key != "n")

    def _sizes(self) -> list[int]:
        sizes = sorted({whole("study.n", n, high=MAX_N) for n in (self.n if isinstance(self.n, list | tuple) else ())})
        if len(sizes) < 2:
            raise SettingError(f"study.n={self.n} has no two sizes to fit. Give a list such as [128,256,512].")
        return sizes

    def units(self, spec: Spec, makers: Mapping[str, Maker]) -> dict[str, Unit]:
        units: dict[str, Unit] = {}
        problem = _in_theory(replace(spec, n=self._sizes()[-1]))
        for at in (replace(spec, n=n) for n in self._sizes()):
            spaces = [as_prescribed(space, at) if self.tune == "paper" else space for space in self._spaces(makers)]
            for space, (name, unit) in zip(spaces, self._units(at, spaces).items(), strict=True):
                claim = exponents.claimed(_PAPERS.get(type(space.at()), ""), problem.a, problem.r) if problem else None
                units[name] = unit._replace(work=partial(_with_claim, unit, claim), row=RateRow)
        return units

    def traces(self, unit: str, rows: Sequence[RateRow]) -> Iterator[Trace]:
        best = best_of(rows)
        yield Trace(best.algo, "tuned_risk_by_n", [best.n], [best.risk], is_geometric=True)

    def _notes(self, rates: Sequence[_Rate], rows: Rows) -> list[str]:
        notes = ["Risk ∝ n^-exponent.", *(_drift_note(rate) for rate in rates if rate.drifts)]
        if halving := " and ".join(rate.algo for rate in rates if any(map(_has_papers_schedule, rate.best))):
            notes.append(
                f"With the paper's schedule, rates are in n/log n. So the exponent of {halving} comes out low."
            )
        if self.tune == "paper":
            note = "Settings are those of Corollaries 5.2 to 5.4."
            tuned = ", ".join(dict.fromkeys(unit[0].algo for unit in rows.values() if len(of_oracle(unit)) > 1))
            notes.append(f"{note} Tuned, for want of one: {tuned}." if tuned else note)
        return notes

    def report(self, spec: Spec, rows: Rows) -> Report:
        problem, n = _in_theory(replace(spec, n=self._sizes()[-1])), np.array(self._sizes(), dtype=float)
        minimax = exponents.minimax(problem.a, problem.r) if problem else None
        by_algo: dict[str, list[RateRow]] = {}
        for row in map(best_of, rows.values()):
            by_algo.setdefault(row.algo, []).append(row)
        rates = list(map(_fitted, by_algo.values()))

        printable = [_exponents_table(rates, minimax, AS_KEYS), _settings_table(rates, AS_KEYS)]
        table, settings = _exponents_table(rates, minimax, FOR_PAPER), _settings_table(rates, FOR_PAPER)
        notes, settings_notes = self._notes(rates, rows), self._held_fixed(rows) + self._of_large_steps(rows)
        panels = [_risks_panel(rates, n, minimax, spec.overlay), _slopes_panel(rates, n, minimax)]
        sections = [
            Section("rates", "Exponents", figures={"rates": panels}, table=table, notes=notes),
            Section("settings", "Settings", table=settings, notes=settings_notes),
            *self._sections_of_rule(rows),
        ]
        introduction = self._introduction(spec, rows)
        printed = Printed(_answer(rates), [introduction], printable, notes + settings_notes, [table, settings])
        warnings = self._warnings(rows) + [_rounding_warning(rate) for rate in rates if len(rate.used) < len(rate.best)]
        return Report("Rates in n", introduction, sections, _summary(rates, minimax), printed, warnings)
