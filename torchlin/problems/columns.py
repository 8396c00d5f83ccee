"""What each column of a data set is for: the labels, a feature, a category, or nothing."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchlin.problems.cells import as_numbers, is_missing, is_number, text_of
from torchlin.problems.sheet import listed
from torchlin.settings.checks import SettingError

_PLACE = re.compile(r"-?[0-9]+")


class Keys(NamedTuple):
    """The keys of `Data` that say how its columns are read."""

    target: str
    drop: Sequence[str]
    keep: Sequence[str]
    categorical: Sequence[str]
    missing: str
    header: bool


def plain(name: object) -> str:
    """A column's name in the form in which names are compared."""
    return str(name).strip().lower()


def matching(name: str, columns: Sequence[object], is_numbered: bool) -> np.ndarray:
    """Mark the columns of this name. Numbered columns are also found by their place, where -1 is the last."""
    if is_numbered and _PLACE.fullmatch(name):
        return np.isin(np.arange(len(columns)), [int(name), len(columns) + int(name)] if int(name) < 0 else int(name))
    return np.array([plain(column) == plain(name) for column in columns])


def chosen(key: str, names: Sequence[str], columns: Sequence[object], is_numbered: bool) -> np.ndarray:
    """Mark the columns that a key lists. A name that no column has is refused."""
    marked = np.zeros(len(columns), dtype=bool)
    for name in names:
        if not (found := matching(name, columns, is_numbered)).any():
            close = difflib.get_close_matches(plain(name), list(map(plain, columns)), n=1)
            remedy = f"Did you mean {close[0]}?" if close else f"{listed('It has the columns', columns)[0]}."
            raise SettingError(f"{key} lists {name}, and no column has that name. {remedy}")
        marked |= found
    return marked


def as_categories(column: pd.Series, decimal: str) -> pd.Series:
    """The cells as categories. If all are numbers, they are compared as numbers, so that 1 and 1.0 are one value."""
    composed = [None if is_missing(cell) else unicodedata.normalize("NFC", text_of(cell)) for cell in column]
    texts = pd.Series(composed, column.index, dtype=object)
    values = texts.dropna().unique()
    # Long codes stay text, since two of them may round to one float.
    if all(is_number(value) and len(value) <= np.finfo(float).precision for value in values):
        return pd.Series(as_numbers(texts.rename(column.name), decimal), column.index, dtype="category")
    return texts.astype("category")


def indicators(name: object, column: pd.Series) -> pd.DataFrame:
    """One column for each category, in sorted order, with names such as sex=F."""
    table = pd.get_dummies(column)
    values = [f"{value:.15g}" if isinstance(value, float) else value for value in table.columns]
    return table.set_axis([f"{name}={value}" for value in values], axis=1)
