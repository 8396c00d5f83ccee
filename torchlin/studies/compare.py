"""study=compare: tuned algorithms on the same samples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from torchlin.folder import describe
from torchlin.report.board import Board
from torchlin.report.charts import Panel, Series
from torchlin.report.page import Section
from torchlin.report.tables import aligned, name, number
from torchlin.runner.job import Spec
from torchlin.runner.outcome import standard_error
from torchlin.settings import SettingError, brief, known_keys, whole
from torchlin.studies.base import Maker, Report, Row, Unit
from torchlin.studies.bench import Bench
from torchlin.studies.entrant import Entrant
from torchlin.studies.tuning import tune

_BOUND_LINES = {"gd_upper_sgd_type": "-.", "gd_lower": ":", "ridge_lower": ":", "sgd_lower": ":"}


@dataclass(frozen=True, kw_only=True)
class Tuned:
    """The keys that compare and rates share."""

    algos: Sequence[str] = ("gd", "ridge", "sgd")
    tune_trials: int | None = None
    set: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    grid: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    jobs: int = 1

    def _entrants(self, makers: Mapping[str, Maker]) -> list[Entrant]:
        if not makers or len(makers) != len(self.algos):
            raise SettingError(f"study.algos={self.algos} must name algorithms, each once, as in [gd,ridge].")
        for group, keys in (("set", self.set), ("grid", self.grid)):
            known_keys(f"study.{group}.", keys, makers)
            for algo, settings in keys.items():
                if not isinstance(settings, Mapping):
                    raise SettingError(f"study.{group}.{algo} names no key. Write +study.{group}.{algo}.<key>=…")
        return [Entrant(algo, make, self.set.get(algo, {}), self.grid.get(algo, {})) for algo, make in makers.items()]

    def _tuning_trials(self, spec: Spec) -> int:
        given = self.tune_trials
        return max(2, spec.trials // 2) if given is None else whole("study.tune_trials", given, high=10**6)

    def _units(self, spec: Spec, entrants: Sequence[Entrant]) -> dict[str, Unit]:
        variants = [variant for entrant in entrants for variant in entrant.variants(spec.scales())]
        bench = Bench(spec, [entrant.at() for entrant in entrants], self._tuning_trials(spec), variants)
        return {f"{e.name} at n={spec.n}": partial(tune, bench, e, name(describe(spec.problem))) for e in entrants}

    def _introduction(self, spec: Spec, rows: pd.DataFrame) -> str:
        modes = ", ".join(rows["data_mode"].dropna().unique())
        tuning = f" and tuned on {self._tuning_trials(spec)} others" * (not rows["best"].all())
        how = f"reported on {spec.trials} trials{tuning}, data.mode={modes}"
        return f"{rows['problem'].iloc[0]}, {how if modes else 'predicted'}."


def setting(row: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(row["key"], str) or math.isnan(row["tuning_risk"]):  # Every setting diverged.
        return {}
    value = row["value"]
    whole_number = isinstance(value, float) and value.is_integer()
    return {row["key"]: whole(row["key"], value, -(10**100)) if whole_number else value}


def risk_text(row: Mapping[Any, Any]) -> str:
    return number(row["risk"], row["risk_se"]) if row["risk"] >= 0 else row["status"]


def setting_text(row: Mapping[Any, Any]) -> str:
    shown = {
        key: number(v) if isinstance(v, float) else brief(v) if type(v) is int else v for key, v in setting(row).items()
    }
    return ", ".join(f"{key}={value}" for key, value in shown.items()) or "–"


def paired_ratio(top: Sequence[float], bottom: Sequence[float]) -> tuple[float, float]:
    """The ratio of the means, and its standard error by the delta method on the pairs."""
    mean = np.mean(bottom)
    if not mean > 0 or len(top) != len(bottom):
        return math.nan, math.nan
    ratio = np.mean(top) / mean
    return float(ratio), float(standard_error((np.array(top) - ratio * np.array(bottom)) / mean))


def tuning_warnings(rows: pd.DataFrame) -> list[str]:
    warnings = []
    for (algo, n), tried in rows.groupby(["algo", "n"], sort=False):
        who, best = f"{algo} at n={brief(n)}", tried[tried["best"]].to_dict("records")[0]
        for status in ("diverged", "refused"):
            if lost := int((tried["status"] == status).sum()):
                warnings.append(f"{who}: {lost} of {len(tried)} settings {'were ' * (status == 'refused')}{status}.")
        if isinstance(best["edge"], str):
            warnings.append(f"{who}: the best setting, {setting_text(best)}, is at the {best['edge']} of its range.")
        if isinstance(best["note"], str):
            warnings.append(f"{who}: {best['note']}")
    return warnings


def path_panels(rows: pd.DataFrame) -> list[Panel]:
    """All risks against effective regularisation. An algorithm that has none is drawn against its key."""
    series, levels, others = [], [], []
    for colour, (algo, tried) in enumerate(rows.groupby("algo", sort=False)):
        algo, best = str(algo), tried[tried["best"]]
        if not (tried["regularisation"].dropna() > 0).all() or tried["regularisation"].nunique() < min(len(tried), 2):
            levels += [(f"{algo}, best", risk, colour) for risk in best["risk"].dropna()]
            x = pd.to_numeric(tried["value"], errors="coerce")
            numeric = bool(x.notna().all())
            if len(tried) > 1:
                own = [
                    Series(
                        algo,
                        x if numeric else np.arange(len(x)) + 1,
                        tried["risk"],
                        colour,
                        se=tried["risk_se"],
                    )
                ]
                label = f"{tried['key'].iloc[0]}{'' if numeric else ': position in the grid'}"
                others.append(Panel(label, "excess risk", own, log=(numeric and bool((x > 0).all()), True)))
            continue
        tried = tried.sort_values("regularisation")
        series.append(Series(algo, tried["regularisation"], tried["risk"], colour, se=tried["risk_se"]))
        series.append(Series(None, best["regularisation"], best["risk"], colour, "", "*"))
        for bound in (column.removesuffix("_applies") for column in tried if str(column).endswith("_applies")):
            if (applies := tried[f"{bound}_applies"].eq(True)).any():
                line = _BOUND_LINES.get(bound, "--")
                series.append(Series(bound, tried["regularisation"], tried[bound].where(applies), colour, line, False))
    title = "Stars mark the tuned settings. Bounds are up to constants, where they apply."
    main = Panel(
        "effective regularisation: λ, 1/(ηt), 1/(ηN)",
        "excess risk",
        series,
        title if series and not others else "",
        levels=levels,
    )
    return [main] * bool(series or not others) + others


@dataclass(frozen=True, kw_only=True)
class Compare(Tuned):
    def units(self, spec: Spec, makers: Mapping[str, Maker]) -> dict[str, Unit]:
        return self._units(spec, self._entrants(makers))

    def log(self, board: Board, rows: list[Row]) -> None:
        points = {
            round(-100 * math.log10(r["regularisation"])): r["risk"] for r in rows if 0 < r["regularisation"] < math.inf
        }
        steps = sorted(points)
        board.scalars(rows[0]["algo"], steps, {"risk_by_minus_100_log10_regularisation": [points[s] for s in steps]})
        board.scalars(rows[0]["algo"], range(len(rows)), {"risk_by_setting": [row["risk"] for row in rows]})

    def report(self, spec: Spec, rows: pd.DataFrame) -> Report:
        best = {row["algo"]: row for row in rows[rows["best"]].to_dict("records")}
        ratios = {f"{a}/{b}": paired_ratio(best[a]["risks"], best[b]["risks"]) for a, b in permutations(best, 2)}
        winner = min(best, key=lambda algo: np.nan_to_num(best[algo]["risk"], nan=np.inf))
        summary, table = (
            {},
            [["algorithm", "tuned setting", "excess risk", f"ratio to {winner}", "method", "at an edge"]],
        )
        for algo, row in best.items():
            edge = row["edge"] if isinstance(row["edge"], str) else None
            summary[algo] = {key: row[key] for key in ("risk", "risk_se", "method", "diverged_trials")} | {
                "setting": setting(row),
                "edge": edge,
                "diverged_settings": int(((rows["algo"] == algo) & (rows["status"] == "diverged")).sum()),
            }
            ratio = number(*ratios.get(f"{algo}/{winner}", (1 + 0 * row["risk"], None)))
            table.append(
                [
                    algo,
                    setting_text(row),
                    risk_text(row),
                    ratio,
                    row["method"],
                    edge or "",
                ]
            )
        title, introduction = f"{', '.join(best)} at n = {brief(spec.n)}", self._introduction(spec, rows)
        section = Section("compare", "Risk against regularisation", figures={"compare": path_panels(rows)}, table=table)
        fields = {
            "best": summary,
            "ratios": {pair: {"value": value, "se": se} for pair, (value, se) in ratios.items()},
        }
        return Report(
            title,
            introduction,
            [section],
            fields,
            f"{title}\n{introduction}\n\n{aligned(table)}",
            tuning_warnings(rows),
        )
