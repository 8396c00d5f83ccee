"""Tables as CSV files that a spreadsheet can open safely, and that are read back as they were given."""

import io
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from torchlin.problems.tables.reading import EVERY_DIGIT

_FORMULA = re.compile(r"'*([=@\t\r]|[+-](?![\d.]+(e[+-]?\d+)?$))")  # A signed number is none.


def _escaped(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescaped(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def _not_numeric(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes(exclude=["number", "bool"]).columns)


def text_columns(table: pd.DataFrame) -> list[str]:
    """The columns that hold only text. A CSV file can't say so, and a user's name may be 1.10 or True."""
    cells = {column: table[column].dropna().tolist() for column in _not_numeric(table)}
    return [column for column, given in cells.items() if given and all(isinstance(cell, str) for cell in given)]


def as_csv(table: pd.DataFrame) -> bytes:
    """A spreadsheet would run a name or a cell that starts like a formula, so each such text gets a leading '."""
    cells = table.astype(object)  # Python prints floats faster than NumPy.
    for column in _not_numeric(table):
        cells[column] = pd.Series(map(_escaped, cells[column]), cells.index, dtype=object)
    cells = cells.rename(columns=_escaped)
    text = cells.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # Python quotes a cell with this character only if the lines end with it too.
        text = cells.to_csv(index=False, lineterminator="\r\n")
    return text.encode()


def from_csv(content: bytes, texts: Collection[str], has_escaped_names: bool = True) -> pd.DataFrame:
    """Read what `as_csv` wrote. `texts` are the table's `text_columns`."""
    if b"\0" in content:
        raise ValueError("a part of it is zeroed")
    kinds = dict.fromkeys(map(_escaped, texts), str)
    table = pd.read_csv(io.BytesIO(content), dtype=kinds, keep_default_na=False, na_values=[""], **EVERY_DIGIT)
    for column in _not_numeric(table):
        table[column] = table[column].map(_unescaped).astype(table[column].dtype)
    if "step" in table and table["step"].dtype != np.int64 and len(table):
        table["step"] = table["step"].astype(float)
    return table.rename(columns=_unescaped) if has_escaped_names else table


def as_stored(table: pd.DataFrame) -> pd.DataFrame:
    """The table as `torchlin.load` would return it."""
    return from_csv(as_csv(table), text_columns(table))
