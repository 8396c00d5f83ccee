"""The sentences with which a comparison of tuned algorithms opens, and its table's words for a terminal or a paper."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import scipy

from torchlin.messages.wording import brief, listed, number
from torchlin.report.legends import in_symbols, readable
from torchlin.tune.rows import SettingRow, paired_ratio

_CONFIDENCE = 0.995  # A sampled ratio decides nothing if this one-sided interval of it holds 1. Risks are skewed.
_TUNING_ERROR = 0.01  # Nor does one this close to 1, since a finer tuning could reverse it.


class Words(NamedTuple):
    """How a table names an algorithm and a setting."""

    algo: Callable[[str], str]
    setting: Callable[[SettingRow], str]


AS_KEYS = Words(str, lambda row: row.setting_text)
FOR_PAPER = Words(readable, lambda row: in_symbols(row.chosen) or "–")


def _with_setting(row: SettingRow) -> str:
    return (
        f"{readable(row.algo)} at {row.setting_text.replace('algo.', '')}"
        if row.chosen and not row.rule
        else readable(row.algo)
    )


def _ties(row: SettingRow, winner: SettingRow) -> bool:
    if len(row.risks) == 1:  # One trial tells nothing of the chance in a ratio.
        return True
    ratio, se = paired_ratio(row, winner)
    chance = scipy.special.stdtrit(len(row.risks) - 1, _CONFIDENCE) * se if row.risks else 0
    return row.risk == winner.risk or ratio - 1 <= max(_TUNING_ERROR, chance)


def who_won(best: Sequence[SettingRow], at: str | None = None, what: str = "excess risk") -> str:
    """Who has the least risk among these best rows of one size, at which setting, and by how much.

    The sentences open with `at`, which by default names the size. `what` is their word for the risk.
    """
    at = at or f"At n={brief(best[0].n)}"
    if best[0].rule:
        at += f", with settings chosen by {best[0].rule}"
    ranked = sorted((row for row in best if not math.isnan(row.risk)), key=lambda row: row.risk)
    if withheld := [readable(row.algo) for row in best if row.status == "withheld"]:
        given = [f"{number(row.risk, row.risk_se)} for {_with_setting(row)}" for row in ranked]
        text = f"{at}, no risk is given for {listed(withheld)}, and a warning says why."
        return f"{text} So there is no winner. The {what} is {listed(given)}." if given else text
    if not ranked:
        return f"{at}, no algorithm has a finite risk."
    winner, *others = ranked
    risk = number(winner.risk, winner.risk_se)
    if not others:
        sentences = [f"{at}, {_with_setting(winner)} has the {what} {risk}."]
    elif tied := [readable(row.algo) for row in others if _ties(row, winner)]:
        sentences = [
            f"{at}, there is no clear winner: {_with_setting(winner)} has the least {what}, {risk}, but "
            f"{listed(tied)} can't be told from it."
        ]
    else:
        sentences = [f"{at}, {_with_setting(winner)} wins, with the {what} {risk}."]
    if others and winner.risk > 0:
        ratios = [f"{number(*paired_ratio(row, winner))} for {readable(row.algo)}" for row in others]
        sentences.append(f"The ratio to that risk is {listed(ratios)}.")
    if lost := [readable(row.algo) for row in best if math.isnan(row.risk)]:
        sentences.append(f"There is no finite risk for {listed(lost)}.")
    if at_edge := [readable(row.algo) for row in ranked if row.edge]:
        sentences.append(f"The best setting of {listed(at_edge)} is at an end of its range: see the warnings.")
    return " ".join(sentences)
