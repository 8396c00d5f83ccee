"""study=compare: tuned algorithms on the same samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from torchlin.report.content import Panel, Report, Section, Series, Trace
from torchlin.report.tables import aligned, number
from torchlin.runner.spec import Spec
from torchlin.settings import brief
from torchlin.studies.experiment import Maker, Rows, Unit
from torchlin.studies.rows import SettingRow, best_of, paired_ratio, warnings_of
from torchlin.studies.space import numeric
from torchlin.studies.tuned import Tuned

_BOUND_LINES = {"gd_upper_sgd_type": "-.", "gd_lower": ":", "ridge_lower": ":", "sgd_lower": ":"}


def _risks(rows: Sequence[SettingRow], x: Sequence[float], colour: int) -> Series:
    return Series(rows[0].algo, x, [row.risk for row in rows], colour, se=[row.risk_se for row in rows])


def _against_key(rows: Sequence[SettingRow], colour: int) -> Panel:
    ((key, _),) = rows[0].setting.items()
    values = [row.setting[key] for row in rows]
    if numeric(values):
        return Panel(key, "excess risk", [_risks(rows, values, colour)], log=(min(values) > 0, True))
    positions = range(1, len(rows) + 1)
    return Panel(f"{key}: position in the grid", "excess risk", [_risks(rows, positions, colour)], log=(False, True))


def _against_regularisation(rows: Sequence[SettingRow], colour: int) -> Iterator[Series]:
    best = best_of(rows)
    rows = sorted((row for row in rows if row.regularisation > 0), key=lambda row: row.regularisation)
    x = [row.regularisation for row in rows]
    yield _risks(rows, x, colour)
    yield Series(None, [best.regularisation], [best.risk], colour, "", "*")
    for name in best.bounds:
        values = [bound.value if (bound := row.bounds.get(name)) and bound.applies else math.nan for row in rows]
        if not np.isnan(values).all():
            yield Series(name, x, values, colour, _BOUND_LINES.get(name, "--"), False)


def _panels(tunings: Sequence[Sequence[SettingRow]]) -> list[Panel]:
    """All risks against effective regularisation. An algorithm that has none is drawn against its key."""
    series: list[Series] = []
    levels, others = [], []
    for colour, rows in enumerate(tunings):
        best, strengths = best_of(rows), {row.regularisation for row in rows if not math.isnan(row.regularisation)}
        if len(strengths) >= min(len(rows), 2) and min(strengths) > 0:
            series += _against_regularisation(rows, colour)
            continue
        levels += [(f"{best.algo}, best", best.risk, colour)] * (best.risk >= 0)
        others += [_against_key(rows, colour)] if len(rows) > 1 else []
    title = "Stars mark the tuned settings. Bounds are up to constants, where they apply." * bool(series and not others)
    main = Panel("effective regularisation: λ, 1/(ηt), 1/(ηN)", "excess risk", series, title, levels=levels)
    return [main] * bool(series or not others) + others


@dataclass(frozen=True, kw_only=True)
class Compare(Tuned):
    def units(self, spec: Spec, makers: Mapping[str, Maker]) -> dict[str, Unit]:
        return self._units(spec, self._spaces(makers))

    def traces(self, unit: str, rows: Sequence[SettingRow]) -> Iterator[Trace]:
        points = {round(-100 * math.log10(r.regularisation)): r.risk for r in rows if 0 < r.regularisation < math.inf}
        steps = sorted(points)
        yield Trace(rows[0].algo, "risk_by_minus_100_log10_regularisation", steps, [points[step] for step in steps])
        yield Trace(rows[0].algo, "risk_by_setting", range(len(rows)), [row.risk for row in rows])

    def report(self, spec: Spec, rows: Rows) -> Report:
        tunings: dict[str, Sequence[SettingRow]] = {unit[0].algo: unit for unit in rows.values()}
        best = {algo: best_of(tuning) for algo, tuning in tunings.items()}
        ratios = {f"{a}/{b}": paired_ratio(best[a], best[b]) for a, b in permutations(best, 2)}
        winner = min(best, key=lambda algo: np.nan_to_num(best[algo].risk, nan=np.inf))
        table = [["algorithm", "tuned setting", "excess risk", f"ratio to {winner}", "method", "at an edge"]]
        summary = {}
        for algo, row in best.items():
            ratio = number(*ratios.get(f"{algo}/{winner}", (1 + 0 * row.risk, None)))
            table.append([algo, row.setting_text, row.risk_text, ratio, row.method, row.edge or ""])
            summary[algo] = {key: getattr(row, key) for key in ("risk", "risk_se", "method", "diverged_trials")} | {
                "setting": row.chosen,
                "edge": row.edge,
                "diverged_settings": sum(each.status == "diverged" for each in tunings[algo]),
            }
        title, introduction = f"{', '.join(best)} at n = {brief(spec.n)}", self._introduction(spec, rows)
        figures = {"compare": _panels(list(tunings.values()))}
        return Report(
            title,
            introduction,
            [Section("compare", "Risk against regularisation", figures=figures, table=table)],
            {"best": summary, "ratios": {pair: {"value": value, "se": se} for pair, (value, se) in ratios.items()}},
            f"{title}\n{introduction}\n\n{aligned(table)}",
            [warning for tuning in tunings.values() for warning in warnings_of(tuning)],
        )
