"""Reading a file that lists eigenvalues alone, and need not have a header."""

import re
import unicodedata
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from torchlin.problems.cells import is_number
from torchlin.problems.header import Header, titles_of
from torchlin.problems.numpy_files import numpy_errors
from torchlin.problems.sheet import Sheet, read_sheet
from torchlin.settings.checks import SettingError

_FILL = ' \t,;"'  # The characters that a spreadsheet may write around a lone cell.
_NAMED = re.compile(r"#? *eigenvalues?", re.IGNORECASE)
_NOT_A_TITLE = re.compile(
    r"[+-]?(nan|inf|na|n/a|null|none)"  # A missing or infinite value.
    r"|#[a-z/0]+[!?]?"  # A spreadsheet's error, such as #DIV/0!.
    r"|.*singular.*|weights?|energy|multiplicity"  # The name of something other than eigenvalues.
    r"|[^\d\s=#]* ?\d*\.\d+(e[+-]?\d+)?\D*",  # A decimal number with a word or a sign beside it.
    re.IGNORECASE,
)
_TWO_NUMBERS = re.compile(r"\d[\s,;\"]+[-+.\d]")  # The end of one number, a separator, and the start of another.
# A header such as `,0` or `"","x"`, whose first cell is empty. The groups are the separator and the column's name.
_INDEXED_HEADER = re.compile(r'(?:"")?([,;\t]) *"?(0|[^\W\d][\w ]*?)"?[,;\t ]*')
_DEFAULT_NAME = re.compile(r'"x"|"V1"|0')  # What R and pandas call a column that was given no name.
_LABEL_AND_VALUE = re.compile(r'"?\w+"? \S+')  # A row such as `"1" 0.5`.

_ROUNDING_EPSILONS = 10  # A negative value within this many machine epsilons, relative to the largest, is read as 0.
_HEADER_LINES = 100  # The header of an indexed column is looked for in this many first lines.
# A list of fewer numbers than these is not suspected of being row numbers, or of starting with its own length.
_MIN_ROW_NUMBERS, _MIN_WITH_LENGTH = 4, 5


def from_npy(path: Path, max_rows: int) -> Sheet:
    with numpy_errors("Write it with numpy.save."):
        stored = np.lib.format.open_memmap(path, mode="r")
        if stored.size > max_rows:
            raise SettingError(f"it has more than {max_rows:,} numbers. Merge them by multiplicity, in a table.")
        values = np.real_if_close(np.array(stored))
    if values.dtype.kind not in "fiu" or values.size != max(values.shape, default=1):
        raise SettingError(
            f"it holds {values.dtype} of shape {values.shape}. Save one real number for each eigenvalue."
        )
    rounding = (
        _ROUNDING_EPSILONS * np.finfo(values.dtype).eps * values.max(initial=0) if values.dtype.kind == "f" else 0
    )
    values = np.where((-rounding <= values) & (values < 0), 0, values).ravel()
    return Sheet(pd.DataFrame({"eigenvalue": list(map(repr, values.tolist()))}, index=range(1, len(values) + 1)))


def _under_header(lines: list[str], start: int, names: list[str], separator: str) -> Sheet:
    """Read the lines from the index `start` on as if these names stood above them. Earlier lines count as titles."""
    return read_sheet(lines, (), Header(names, separator, start, titles_of(lines[:start])), {"", *names})


def _start_of_values(lines: list[str]) -> int | None:
    """The index of the first number or of the line after the heading "eigenvalues", whichever comes first."""
    for index, line in enumerate(lines):
        if is_number(line):
            return index
        if _NAMED.fullmatch(line):
            return index + 1
    return None


def _check_titles(titles: list[str]) -> None:
    """Refuse a line above the values that may be a damaged value, or that names something other than eigenvalues."""
    for row, title in enumerate(titles, 1):
        first_word = re.split(r"[\s,;]", unicodedata.normalize("NFKC", title))[0]
        if _NOT_A_TITLE.fullmatch(title) or is_number(first_word):
            raise SettingError(f"row {row}, {title}, is neither an eigenvalue nor a title of them. Remove it.")


def _refuse_counts(cells: list[str]) -> None:
    """Refuse a column that seems to number its rows, or to start with its own length."""
    numbers_rows = any(all(cell == str(row) for row, cell in enumerate(cells, start)) for start in (0, 1))
    if len(cells) >= _MIN_ROW_NUMBERS and numbers_rows:
        raise SettingError("its only column counts the rows. If these are the eigenvalues, name the column eigenvalue.")
    if len(cells) >= _MIN_WITH_LENGTH and cells[0] == str(len(cells) - 1):
        raise SettingError(f"its first number, {cells[0]}, may count the others. If not, name the column eigenvalue.")


def bare_column(text: str) -> Sheet | None:
    """Read a text that has one number to a line, under any titles. Return None if it has another form.

    A comma may separate two columns, so it is never read as a decimal comma.
    """
    lines = [line.strip(_FILL) for line in text.split("\n")]
    first = _start_of_values(lines)
    if first is None:
        return None
    titles, values = lines[:first], lines[first:]
    if any(_TWO_NUMBERS.search(line) for line in values if not line.startswith("#")):
        return None
    _check_titles(titles)
    if not any(map(_NAMED.fullmatch, titles)):
        _refuse_counts([value for value in values if value])
    return _under_header(lines, first, ["eigenvalue"], "\t")


def indexed_column(text: str) -> Sheet | None:
    """Read a vector as pandas and R write one. Return None if the text has another form.

    The first column is an index without a name, and the second has the values under a name such as 0 or x.
    """
    lines = text.split("\n")
    for index, (line, following) in enumerate(pairwise(lines[:_HEADER_LINES])):
        if header := _INDEXED_HEADER.fullmatch(line):
            separator, name = header.groups()
            if not _NOT_A_TITLE.fullmatch(name):
                return _under_header(lines, index + 1, ["row", "eigenvalue"], separator)
        if _DEFAULT_NAME.fullmatch(line.strip()) and _LABEL_AND_VALUE.fullmatch(following):
            return _under_header(lines, index + 1, ["row", "eigenvalue"], " ")
    return None
