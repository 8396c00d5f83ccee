"""What a cell holds: a number, a missing value or text. Tables and data sets are judged by the same rules."""

import math
import numbers
import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from torchlin.problems.spectrum import Array
from torchlin.settings.checks import SettingError

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan")  # In any letter case. These are the usual spellings.
COMMA_OR_THOUSANDS = re.compile(r"[+−-]?[1-9]\d{0,2},\d{3}")  # Such as 1,500, which is either 1.5 or 1500.
_POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")  # Such as 1.500 or 1.500,25.
_NUMBER = re.compile(r"[+−-]?(\d+[.,]?\d*|[.,]\d+)(e[+−-]?\d+)?", re.IGNORECASE)  # With a decimal point or comma.
_JOINED_DIGITS = re.compile(r"_(?!\d{3}(?!\d))")  # As in 2020_01, which Python would read as 202001.
_MISSING_IN_LOWER_CASE = {word.lower() for word in MISSING}


class TextError(SettingError):
    """A cell that should hold a number has text. The reader that catches this knows the remedy."""

    def __init__(self, column: object, row: object, text: str) -> None:
        super().__init__(f"the column {column} has text, {text!r} in row {row}.")
        self.column, self.row, self.text = column, row, text


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def text_of(cell: Any) -> str:
    """A cell of a data frame may hold bytes, as those from SciPy's reader of ARFF do."""
    return (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)).strip()


def is_missing(cell: Any) -> bool:
    return text_of(cell).lower() in _MISSING_IN_LOWER_CASE if isinstance(cell, str | bytes) else pd.isna(cell) is True


def is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def is_numeric(dtype: Any) -> bool:
    is_category = isinstance(dtype, pd.CategoricalDtype)
    return not is_category and (pd.api.types.is_bool_dtype(dtype) or pd.api.types.is_any_real_numeric_dtype(dtype))


def _number(cell: Any, column: object, row: object, decimal: str) -> float:
    if is_missing(cell):
        return math.nan
    if not isinstance(cell, str) and isinstance(cell, numbers.Real | Decimal | np.bool_):
        return float(cell)
    text = text_of(cell)
    if decimal == "," and _POINT_OR_THOUSANDS.fullmatch(text):
        raise SettingError(f"row {row} has {text} among decimal commas. Leave out the point, or write a comma for it.")
    if decimal == "." and "," in text and COMMA_OR_THOUSANDS.fullmatch(text):
        raise SettingError(f"row {row}: {column} {text} may be a decimal or thousands. Write it as 1.5 or 1500.")
    if "_" in text and _JOINED_DIGITS.search(text):
        raise TextError(column, row, text)
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        raise TextError(column, row, text) from None


def as_numbers(column: pd.Series, decimal: str) -> Array:
    """The cells as floats, with NaN for a missing value. Text is refused, and its row is named by the index."""
    name, cells = column.name, zip(column.index, column.tolist(), strict=True)
    return np.array([_number(cell, name, row, decimal) for row, cell in cells], dtype=float)
