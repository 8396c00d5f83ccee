"""The rows of a text file under its named columns, however it was saved. What is ambiguous is refused."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile

import numpy as np
import pandas as pd

from torchlin.problems.cells import COMMA_OR_THOUSANDS, MISSING, is_missing, is_number
from torchlin.problems.header import COMMENT, Header, is_row, split
from torchlin.settings.checks import SettingError

SAMPLE_ROWS = 200  # This many first rows show how a file is laid out, and take no time to split.
_SPARE_COLUMNS = 8  # This many cells are read past the header's, since a spreadsheet may leave empty ones there.
_MIN_COUNTED_ROWS = 3  # Two rows start with 1 and 2 too easily by chance, as 1,5 and 2,5 with decimal commas do.
_MAX_LISTED = 6  # A message lists this many items, and counts the rest.
# A whole cell such as 0,25 or "1,5e-3", between separators that are no commas.
_NUMBER_WITH_COMMA = re.compile(r'(?<![^\s;"])[+−-]?\d*,\d+(?:[eE][+−-]?\d+)?(?![^\s;"])')
_QUOTED_NUMBER = re.compile(r'"[-+.\d][-+.,\deE]*"')


def listed(what: str, items: Iterable[object]) -> list[str]:
    """Write a phrase such as "the columns a, b", in a list that is empty if there are no items."""
    words = list(map(str, items))
    if not words:
        return []
    phrase = f"{what} {', '.join(words[:_MAX_LISTED])}"
    if len(words) > _MAX_LISTED:
        phrase += f" and {len(words) - _MAX_LISTED} more"
    return [phrase]


def _counts_rows(values: np.ndarray, at_least: int) -> bool:
    """Whether there are `at_least` so many values, and they are 0, 1, 2, … or 1, 2, 3, …."""
    return len(values) >= at_least and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


@dataclass
class Sheet:
    cells: pd.DataFrame  # Its index is the line in the file, from 1. A column of row names has the name "".
    decimal: str = "."
    comments: dict[int, list[str]] = field(default_factory=dict)  # Lines that start with a #, as cells.
    titles: list[int] = field(default_factory=list)  # Lines above the header.


class _Rows(io.TextIOBase):
    """The lines below a header, as a file for pandas in which each line is one row and a comment is an empty one."""

    def __init__(self, lines: Iterator[str], header: Header) -> None:
        self.comments: dict[int, list[str]] = {}
        self.last_row, self._separator = header.start, header.separator
        self._cleaned = self._clean(lines)

    def read(self, size: int | None = -1, /) -> str:
        """Return whole lines, of about `size` characters in all. Pandas takes a piece of any length."""
        piece = io.StringIO()
        for line in self._cleaned:
            piece.write(line)
            if size is not None and 0 <= size <= piece.tell():
                break
        return piece.getvalue()

    def _clean(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self.last_row += 1
            if COMMENT.match(line):
                self.comments[self.last_row] = split(line, self._separator)
                yield "\n"
                continue
            if "\0" in line:  # Pandas would end the cell there, and read its first digits as the number.
                raise SettingError(f"row {self.last_row} has a NUL character. Save the file as CSV in UTF-8.")
            spanned = self._spanned(line, lines) if line.count('"') % 2 else [line]
            self.last_row += len(spanned) - 1
            row = " ".join(part.rstrip("\n") for part in spanned).rstrip().rstrip(self._separator + " ")
            yield row.replace("−", "-") + "\n" * len(spanned)

    def _spanned(self, first: str, later: Iterator[str]) -> list[str]:
        """The lines of a row whose quoted cell may run over several. If two hold numbers, the quote is a mistake."""
        spanned: list[str] = []

        def noted() -> Iterator[str]:
            for line in chain([first], later):
                spanned.append(line)
                yield line

        next(csv.reader(noted(), delimiter=self._separator, skipinitialspace=True))
        if sum(any(map(is_number, line.split(self._separator))) for line in spanned) > 1:
            raise SettingError(
                f'row {self.last_row} has a " that is not closed, and would swallow the next rows. Remove it.'
            )
        return spanned


def _decimal(rows: list[str], separator: str) -> str:
    """The decimal sign. It is a comma if some number has a comma that can't mark thousands."""
    numbers = (found[0] for row in rows if "," in row for found in _NUMBER_WITH_COMMA.finditer(row))
    return "," if separator != "," and not all(map(COMMA_OR_THOUSANDS.fullmatch, numbers)) else "."


def _has_extra_cell(rows: list[str], header: Header) -> bool:
    """Whether every row has a cell more than the header. In a few rows it may be empty, as a missing value."""
    width = len(header.names)
    extras = list(takewhile(bool, (split(row, header.separator)[width:] for row in rows)))
    return len(extras) == len(rows) and 2 * sum(bool(extra[0]) for extra in extras) > len(rows)


def _are_row_names(firsts: pd.Series, rows: list[str], separator: str) -> bool:
    """Whether the first cells name the rows, as in the files of R's write.table, whose header has no cell for them.

    If they don't, it may be the last column that lacks a name, or a decimal comma may have split a number.
    """
    # Quotes tell names from numbers only if the numbers have none.
    if all(row.startswith('"') and not _QUOTED_NUMBER.search(row, 1) for row in rows):
        return True
    texts = firsts.fillna("").str.strip()
    if not any(map(is_number, texts)):
        return not any(map(is_missing, texts)) or texts.is_unique
    if not texts.str.fullmatch("[0-9]+").all():
        return False
    indices = texts.to_numpy(dtype=float)
    if separator != ",":
        return texts.is_unique and indices.min() <= 1
    may_be_decimals = all(split(row, separator)[1].isdigit() for row in rows)
    return _counts_rows(indices, at_least=_MIN_COUNTED_ROWS if may_be_decimals else 1)


def _parse(rows: _Rows, header: Header, width: int, decimal: str, text: list[int]) -> pd.DataFrame:
    """Parse the rows into `width` columns and some spare ones. Those at the places `text` keep their cells' text."""
    places = range(width + _SPARE_COLUMNS)
    # A cell that is absent must be told from one that says NA, past the header's cells and in its last one.
    literal = {*text, *places[width - 1 if header.separator == " " else width :]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Text is refused later, with its place.
        warnings.simplefilter("error", pd.errors.ParserWarning)  # It says that cells of the first row were cut off.
        try:
            table = pd.read_csv(
                rows,
                sep=r"\s+" if header.separator == " " else header.separator,
                decimal=decimal,
                header=None,
                names=places,
                dtype=dict.fromkeys(text, object),
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values={place: ["", "\t"] if place in literal else ["\t", *MISSING] for place in places},
                index_col=False,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise SettingError(
                f'a row has more cells than the header, or a " that is not closed. Counting lines from row '
                f"{header.start + 1}, pandas says: {str(error).strip()}"
            ) from None
    if len(table) != rows.last_row - header.start:
        raise SettingError('it has a " that is not closed, and would swallow the next rows. Remove it.')
    table.index += header.start + 1
    return table


def read_sheet(head: list[str], rest: Iterable[str], header: Header, text_columns: Collection[str]) -> Sheet:
    """Read the rows below the header. The file's lines are `head`, which shows how it writes numbers, and `rest`.

    The columns named in `text_columns` keep their cells' text. Pandas reads any other as numbers, if it can.
    """
    first_rows = list(filter(is_row, head[header.start :]))
    sample, decimal = first_rows[:SAMPLE_ROWS], _decimal(first_rows, header.separator)
    has_extra_cell = header.start > 0 and _has_extra_cell(sample, header)
    names = ["", *header.names] if has_extra_cell else header.names
    text = [place for place, name in enumerate(names) if name in text_columns or (has_extra_cell and place == 0)]
    rows = _Rows(chain(head[header.start :], rest), header)
    table = _parse(rows, header, len(names), decimal, text).dropna(how="all")

    is_too_long = table.iloc[:, len(names) :].notna().any(axis=1)
    if is_too_long.any():
        raise SettingError(f"row {is_too_long.idxmax()} has more cells than the header. Write decimals with a point.")
    if has_extra_cell and not _are_row_names(table[0], sample, header.separator):
        raise SettingError(
            f"row {table.index[0]} has more cells than the header, and the first cells are no names or numbers of the "
            "rows. Give every column a name, and write decimals with a point."
        )
    is_too_short = table[len(names) - 1].isna()
    if header.separator == " " and is_too_short.any():
        raise SettingError(
            f"row {is_too_short.idxmax()} has an empty cell, and spaces don't tell which. Separate them by commas."
        )
    cells = table.iloc[:, : len(names)].set_axis(names, axis=1)
    return Sheet(cells, decimal, rows.comments, header.titles)
