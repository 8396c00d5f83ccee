"""Where the rows of a text file start, what separates their cells, and what their columns are called."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, product, takewhile
from typing import NamedTuple

from torchlin.problems.tables.cells import is_number, is_word, text_of
from torchlin.settings.checks import SettingError

COMMENT = re.compile(r' *"?#($|[\s",;])')  # A line that starts with a # by itself, unlike a spreadsheet's #N/A.
CONTENT = re.compile(r'[^\s,;"]')  # A line without such a character is empty.
SEPARATORS = "\t;, "  # In the order in which they are tried.
_INCHES = re.compile(r'[,;\t][^",;\t]+"[^"]*$')  # A quote within a later cell, as in 5" disk, opens nothing.
_YEAR = re.compile(r"(1[89]|2[01])\d\d")  # Columns are often named by years, here from 1800 to 2199.
_QUOTED_NUMBER = re.compile(r'"[-+.\d][-+.,\deE]*"')
_NAME_AND_DECIMAL = re.compile(r"[^,]+ [+−-]?\d+,[\deE+-]+\s*")  # Such as `a 1,5`, which a space separates.
_LEAST_COUNTED = 3  # Two rows start with 1 and 2 too easily by chance, as 1,5 and 2,5 with decimal commas do.


class Layout(NamedTuple):
    names: list[str]  # A column of row names has the name "".
    separator: str
    start: int  # The index of the first line below the header.
    titles: list[int]  # The lines above the header that are not empty, counted from 1.


def is_row(line: str) -> bool:
    return bool(CONTENT.search(line)) and not COMMENT.match(line)


def titles_of(lines: list[str]) -> list[int]:
    return [row for row, line in enumerate(lines, 1) if CONTENT.search(line)]


def split(line: str, separator: str) -> list[str]:
    text = line.replace("\t", " ").strip() if separator == " " else line.rstrip(" \n")
    with suppress(csv.Error):  # A wide row is one overlong cell, if this is not its separator.
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
    return [text]


def _filled(cells: list[str]) -> int:
    """The number of cells, without empty ones at the end."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1]), 0)


def _differs_from_rows(names: list[str], below: list[str]) -> bool:
    """Whether a line with numbers in it can be told from a row, given the cells of the row below it.

    It can if one of its words stands above a number, or if its numbers are 0, 1, 2, … as pandas writes them, or years.
    """
    numbers = [name for name in names if is_number(name)]
    is_numbering = numbers == list(map(str, range(len(numbers)))) and len(numbers) > 1
    are_years = all(map(_YEAR.fullmatch, numbers)) and numbers == sorted(set(numbers))
    has_name = any(is_word(name) and is_number(cell) for name, cell in zip(names, below, strict=False))
    return is_numbering or are_years or has_name


def _candidates(head: list[str], is_header: Callable[[list[str]], bool]) -> Iterator[tuple[Layout, bool]]:
    """Yield each line that may be the header, and whether a row of numbers that fits it comes next."""
    for start, line in enumerate(head, 1):
        for separator in SEPARATORS:
            names = list(map(text_of, split(line.lstrip("# "), separator)))
            if not is_header(names) or (separator == " " and "and" in names):  # The latter is a sentence.
                continue
            below = split(next(filter(is_row, islice(head, start, None)), ""), separator)
            if is_header([name for name in names if not is_number(name)]) or _differs_from_rows(names, below):
                is_as_wide = len(below) - len(names) in (0, 1) if separator == " " else len(below) >= min(len(names), 2)
                layout = Layout(names, separator, start, titles_of(head[: start - 1]))
                yield layout, is_as_wide and any(map(is_number, below))


def _are_row_names(rows: list[str], separator: str) -> bool:
    """Whether the first cells name the rows, as in the files of R's write.table, whose header has no cell for them.

    If they don't, it may be the last column that lacks a name, or a decimal comma may have split a number.
    """
    firsts, seconds = zip(*(split(row, separator)[:2] for row in rows), strict=True)
    if separator == "," and all(_NAME_AND_DECIMAL.fullmatch(row) for row in rows):
        return False
    if all(row.startswith('"') and not _QUOTED_NUMBER.search(row, 1) for row in rows):
        return True
    if not all(map(str.isdecimal, firsts)):
        return not any(map(is_number, firsts))
    numbers = list(map(int, firsts))
    if separator != ",":
        return min(numbers) <= 1 and len(set(numbers)) == len(numbers)
    may_be_decimals = len(rows) < _LEAST_COUNTED and all(map(str.isdecimal, seconds))
    return numbers in (list(range(len(rows))), list(range(1, len(rows) + 1))) and not may_be_decimals


def _with_row_names(layout: Layout, head: list[str]) -> Layout:
    """Add a column without a name, if each row has a cell more than the header and its first one names the row."""
    rows, width = list(filter(is_row, head[layout.start :])), len(layout.names)
    extras = (split(row, layout.separator)[width:] for row in rows)
    filled = [bool(extra[0]) for extra in takewhile(bool, extras)]  # A few may be empty, as missing values.
    if len(filled) == len(rows) and 2 * sum(filled) > len(rows) and _are_row_names(rows, layout.separator):
        return layout._replace(names=["", *layout.names])
    return layout


def _header(head: list[str], is_header: Callable[[list[str]], bool]) -> Layout | None:
    """A title may mention the columns too, so the header is the first candidate that a row of numbers follows."""
    unfit = []
    for layout, fits in _candidates(head, is_header):
        if not fits:
            unfit.append(layout)
            continue
        comments = list(takewhile(lambda line: not is_row(line), head[layout.start :]))
        for rival, fits in _candidates(head[layout.start :][: len(comments) + 1], is_header):
            if fits and rival.names != layout.names:
                row = layout.start + rival.start
                raise SettingError(f"rows {layout.start} and {row} may each be the header. Delete one of them.")
        return layout
    return min(unfit, key=lambda layout: layout.separator == " ", default=None)


def named_columns(head: list[str], is_header: Callable[[list[str]], bool]) -> Layout | None:
    """Find the header among a file's first lines, or return None. `is_header` judges the cells of a line."""
    if not (layout := _header(head, is_header)):
        return None
    header = head[layout.start - 1]
    if header.count('"') % 2 and not _INCHES.search(header):
        raise SettingError('its header has a " that is not closed, as when a name runs over two lines. Join them.')
    for row in layout.titles:
        cells = split(head[row - 1], layout.separator)
        if is_row(head[row - 1]) and _filled(cells) == _filled(layout.names) and sum(map(is_number, cells)) > 1:
            raise SettingError(
                f"row {layout.start} would be the header, but row {row} above it holds numbers. Move that row down, "
                "or delete it. If a data set has no header, set problem.header=false."
            )
    return _with_row_names(layout, head)


def numbered_columns(head: list[str]) -> Layout | None:
    """Name the columns 0, 1, … in a file without a header. Return None if no line has a number among its cells."""
    rows = list(filter(is_row, head))
    for row, separator in product(rows, SEPARATORS):
        cells = split(row, separator)
        if len(cells) > 1 and any(map(is_number, cells)):
            width = min(len(cells), max(_filled(split(each, separator)) for each in rows))
            return Layout(list(map(str, range(width))), separator, 0, [])
    return None
