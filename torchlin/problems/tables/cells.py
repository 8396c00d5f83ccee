"""What a cell holds: a number, a missing value or text."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pandas as pd

MISSING = ("", "?", "#N/A", "N/A", "NaN", "NA")  # In any letter case. Among categories, NA is one of them.
_NUMBER = re.compile(r"[+−-]?(\d+\.?|\d*[.,]\d+)(e[+−-]?\d+)?", re.IGNORECASE)  # With a decimal point or comma.
# Such as 1.500, which is either 1.5 or 1500, or 1,500.25. The group is the sign that may mark the thousands.
THOUSANDS = re.compile(r"[+−-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_MISSING_IN_LOWER_CASE = {word.lower() for word in MISSING}


def text_of(cell: Any) -> str:
    """The cell as text, with one spelling for each accent and each space. A data frame may hold bytes, too."""
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING_IN_LOWER_CASE


def is_word(text: str) -> bool:
    return not (is_number(text) or is_missing(text))


def is_numeric(dtype: Any) -> bool:
    is_category = isinstance(dtype, pd.CategoricalDtype)
    return not is_category and (pd.api.types.is_bool_dtype(dtype) or pd.api.types.is_any_real_numeric_dtype(dtype))


def decimal_signs(texts: Iterable[str]) -> set[str]:
    """The decimal signs that these cells prove: 0.5 and 1,25 prove theirs, and 1.500 doesn't."""
    numbers = (text for text in texts if is_number(text) and not THOUSANDS.fullmatch(text))
    return {sign for number in numbers for sign in ".," if sign in number}
