"""What the studies share in which a rule may choose the settings from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from torchlin.evaluate.evaluator import Evaluator
from torchlin.evaluate.spec import Spec
from torchlin.messages.wording import brief, number
from torchlin.report.content import Panel, Section, Series
from torchlin.report.legends import readable
from torchlin.settings.checks import SettingError, choice
from torchlin.studies.algorithm_study import AlgorithmStudy, Tuning, tuned_on
from torchlin.studies.experiment import Rows
from torchlin.tune.axes import SearchSpace, magnitudes
from torchlin.tune.rows import SettingRow, best_of, of_oracle, warnings_of

RULES = {
    "holdout": "the least error on a fifth of its rows that is held out, with no refit",
    "cv": "the least error over five folds, and then a refit on all its rows",
    "gcv": "generalised cross-validation",
    "discrepancy": "the most regularisation that brings the training error down to σ²",
}


def oracle_text(row: SettingRow) -> str:
    """The cell of a table's column for the oracle, which is empty without a rule."""
    return number(row.oracle_risk, row.oracle_risk_se) if row.rule else ""


def _spread(tunings: Sequence[Sequence[SettingRow]], key: str) -> Panel:
    """For one algorithm at each n, the share of the trials that chose each value of a key, or a smaller one."""
    best = list(map(best_of, tunings))
    # By n: each trial's value, and last the oracle's.
    values = [
        [each[key] for each in (*row.choices, best_of(of_oracle(tuning)).setting)]
        for row, tuning in zip(best, tunings, strict=True)
    ]
    words = [] if all(map(magnitudes, values)) else sorted({str(value) for each in values for value in each})
    series = []
    for colour, (row, each) in enumerate(zip(best, values, strict=True)):
        places = np.array([words.index(str(value)) for value in each] if words else magnitudes(each), dtype=float)
        chosen, oracle = np.sort(places[:-1]), places[-1]
        shares = (np.arange(len(chosen) + 1) / len(chosen)).repeat(2)[1:-1]
        series.append(Series(f"n={brief(row.n)}", chosen.repeat(2), shares, colour, marker=False))
        series.append(Series(None, [oracle], [np.mean(chosen <= oracle)], colour, "", "*"))
    is_logarithmic = not words and all(min(each.x) >= 0 < max(each.x) for each in series)
    title, label = f"{readable(best[0].algo)}: a star marks the oracle's setting", key.removeprefix("algo.")
    return Panel(label, "share of trials at or below", series, title, (is_logarithmic, False), ticks=words)


@dataclass(frozen=True, kw_only=True)
class SelectingStudy(AlgorithmStudy):
    select: str = "oracle"

    @property
    def _has_rule(self) -> bool:
        return choice("study.select", self.select, ("oracle", *RULES)) != "oracle"

    def _tuning(self, evaluator: Evaluator, space: SearchSpace, problem: str) -> Tuning:
        by_oracle = super()._tuning(evaluator, space, problem)
        if not self._has_rule:
            return by_oracle
        if evaluator.spec.method == "predict":
            raise SettingError(
                f"study.select={self.select} chooses by each sample's own labels, and method=predict draws none. "
                "Leave one of the two out."
            )
        from torchlin.evaluate.by_sampling import Sampler  # These import torch.
        from torchlin.tune.by_data import Selection, with_rule

        assert isinstance(evaluator, Sampler)
        return partial(with_rule, by_oracle, Selection(self.select, evaluator, space))

    def _warnings(self, rows: Rows) -> list[str]:
        if not self._has_rule:
            return super()._warnings(rows)
        of_rule = [text for unit in rows.values() for text in warnings_of([best_of(unit)])]
        oracles = super()._warnings({name: of_oracle(unit) for name, unit in rows.items()})
        return of_rule + [f"the oracle for {text}" for text in oracles if text not in of_rule]

    def _introduction(self, spec: Spec, rows: Rows) -> str:
        text = super()._introduction(spec, rows)
        if not self._has_rule:
            return text
        copies = ", where the copies of a row count as one weighted row" if spec.is_data_set else ""
        return (
            f"{text} Each reported trial chose its own setting by {self.select}: {RULES[self.select]}{copies}. The "
            "table has the median of those settings. The oracle is one setting for all trials, tuned on the "
            f"{tuned_on(spec)}."
        )

    def _sections_of_rule(self, rows: Rows) -> list[Section]:
        by_algo: dict[str, list[Sequence[SettingRow]]] = {}
        for unit in rows.values():
            by_algo.setdefault(unit[0].algo, []).append(unit)
        panels = [
            _spread(tunings, key)
            for tunings in by_algo.values()
            for key in best_of(tunings[0]).setting
            if self._has_rule and key not in best_of(tunings[0]).fixed
        ]
        return [Section("chosen", "The chosen settings", figures={"chosen": panels})] if panels else []
