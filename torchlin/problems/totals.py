"""Rows of a data set that sum up the others, as a spreadsheet's last row often does."""

import re

import numpy as np
import pandas as pd

from torchlin.problems.cells import is_numeric
from torchlin.settings.checks import SettingError

SUMMARY_TOLERANCE = 0.01  # A row within this share of the others' sum or mean counts as equal to it.
_WORD = r"\W*((grand |sub)?totals?|sum|mean|average|all)"
_ONLY_THE_WORD = re.compile(rf"{_WORD}\W*", re.IGNORECASE)
_STARTS_WITH_THE_WORD = re.compile(rf"{_WORD}\b", re.IGNORECASE)  # Such as "Total sales", but also "Mean Creek".


def _sums_up(row: np.ndarray, others: pd.DataFrame) -> bool:
    """Whether most of the row's numbers are the sum or the mean of the others in their column."""
    sums, means = (each.to_numpy(dtype=float, na_value=np.nan) for each in (others.sum(), others.mean()))
    equal = np.isclose(row, sums, SUMMARY_TOLERANCE, 0) | np.isclose(row, means, SUMMARY_TOLERANCE, 0)
    telling = np.isfinite(row) & (row != 0)  # Columns of zeros would agree with any row.
    return len(others) > 1 and 2 * (equal & telling).sum() > telling.sum()


def refuse_totals(labels: pd.Series, numbers: pd.DataFrame, is_index: bool) -> None:
    """Refuse a row whose label reads like a total, and whose numbers sum up all the others or those just above it.

    In an index, a label such as "Total" with no other word is enough. In another column it may be an ordinary value.
    """
    if is_numeric(labels.dtype):
        return
    texts = pd.Series(list(map(str, labels)))
    is_suspect = (texts.str.match(_STARTS_WITH_THE_WORD) & ~texts.duplicated(keep=False)).to_numpy()
    top = 0
    for place in np.flatnonzero(is_suspect):
        row = numbers.iloc[[place]].to_numpy(dtype=float, na_value=np.nan)[0]
        is_plain = is_index and _ONLY_THE_WORD.fullmatch(texts[place])
        if is_plain or _sums_up(row, numbers[~is_suspect]) or _sums_up(row, numbers.iloc[top:place]):
            raise SettingError(f"the row {texts[place]} seems to sum up the others. Delete it, or rename it.")
        top = int(place) + 1
