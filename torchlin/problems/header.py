"""Where the rows of a text file start, what separates their cells, and what their columns are called."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

from torchlin.problems.cells import is_number, is_word
from torchlin.settings.checks import SettingError

COMMENT = re.compile(r' *"?#($|[\s",;])')  # A line that starts with a # by itself, unlike a spreadsheet's #N/A.
BLANK = ' \t\n,;"'  # The characters of a line that has no content.
_SEPARATORS = "\t;, "  # In the order in which they are tried.
_INCHES = re.compile(r'[,;\t][^",;\t]+"[^"]*$')  # A quote within a later cell, as in 5" disk, opens nothing.
_YEAR = re.compile(r"(1[89]|2[01])\d\d")  # Columns are often named by years, here from 1800 to 2199.


class Header(NamedTuple):
    names: list[str]  # In lower case.
    separator: str
    start: int  # The index of the first line below the header.
    titles: list[int]  # The lines above the header that are not empty, counted from 1.


def split(line: str, separator: str) -> list[str]:
    text = line.replace("\t", " ").strip() if separator == " " else line.rstrip(" \n")
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]


def is_row(line: str) -> bool:
    return bool(line.strip(BLANK)) and not COMMENT.match(line)


def titles_of(lines: list[str]) -> list[int]:
    return [row for row, line in enumerate(lines, 1) if line.strip(BLANK)]


def _differs_from_rows(names: list[str], below: list[str]) -> bool:
    """Whether a line with numbers in it can be told from a row, given the cells of the row below it.

    It can if one of its words stands above a number, or if its numbers are 0, 1, 2, … as pandas writes them, or years.
    """
    numbers = [name for name in names if is_number(name)]
    is_numbering = numbers == list(map(str, range(len(numbers)))) and len(numbers) > 1
    are_years = all(map(_YEAR.fullmatch, numbers)) and numbers == sorted(set(numbers))
    has_name = any(is_word(name) and is_number(cell) for name, cell in zip(names, below, strict=False))
    return is_numbering or are_years or has_name


def _words(names: list[str]) -> list[str]:
    return ["" if is_number(name) else name for name in names]


def _first_header(lines: list[str], is_header: Callable[[list[str]], bool], known: set[str]) -> Header | None:
    """Find the first line that names the columns.

    A title may mention the columns too. So a line of words between spaces, some of which are not `known` names, is
    taken for the header only if no other line is one.
    """
    fallback = None
    for start, line in enumerate(lines, 1):
        if not any(name in line.lower() for name in known):
            continue
        for separator in _SEPARATORS:
            names = split(line.lstrip("# ").lower(), separator)
            if not is_header(names):
                continue
            if not is_header(_words(names)):
                below = next(filter(is_row, lines[start:]), "")
                if not _differs_from_rows(names, split(below, separator)):
                    continue
            if separator != " " or set(_words(names)) <= {*known, ""}:
                return Header(names, separator, start, [])
            if "and" not in names:
                fallback = Header(names, separator, start, [])
    return fallback


def _refuse_rows_above(lines: list[str], header: Header, is_found_by_number: bool) -> None:
    """Refuse titles that look like rows. One such line may number the columns, if words mark the header as such."""
    rows = []
    for row in header.titles:
        cells = split(lines[row - 1], header.separator)
        has_numbers = any(map(is_number, cells)) if is_found_by_number else all(map(is_number, cells))
        if len(cells) == len(header.names) > 1 and has_numbers and is_row(lines[row - 1]):
            rows.append(row)
    if rows and is_found_by_number:
        raise SettingError(
            f"row {header.start} would be the header, but row {rows[0]} above it holds numbers. "
            "If the file has no header, set problem.header=false."
        )
    if len(rows) > 1:
        raise SettingError(f"row {rows[0]} holds numbers, and is above the header in row {header.start}. Move it down.")


def find_header(lines: list[str], is_header: Callable[[list[str]], bool], known: set[str]) -> Header | None:
    """Find the last line above the numbers that names the columns, or return None if there is none.

    `is_header` judges the cells of a line, and `known` are the names that a header may be expected to have.
    """
    if not (header := _first_header(lines, is_header, known)):
        return None
    for start, line in enumerate(lines[header.start :], header.start + 1):
        later = _first_header([line], lambda names: is_header(_words(names)), known)
        if later and later.separator != " ":
            if COMMENT.match(line) and not COMMENT.match(lines[header.start - 1]) and later.names != header.names:
                raise SettingError(f"rows {header.start} and {start} may each be the header. Delete one of them.")
            header = later._replace(start=start)
        elif re.search(r"\d", line):
            break
    if lines[header.start - 1].count('"') % 2 and not _INCHES.search(lines[header.start - 1]):
        raise SettingError('its header has a " that is not closed, as when a name runs over two lines. Join them.')
    header = header._replace(titles=titles_of(lines[: header.start - 1]))
    _refuse_rows_above(lines, header, is_found_by_number=not is_header(_words(header.names)))
    return header


def numbered_header(lines: list[str]) -> Header | None:
    """Name the columns 0, 1, … in a file without a header. Return None if no line has a number among its cells."""
    rows = list(filter(is_row, lines))
    for row in rows:
        for separator in _SEPARATORS:
            cells = split(row, separator)
            if len(cells) > 1 and any(map(is_number, cells)):
                # A separator at the end of every row makes no column.
                while not cells[-1] and not any("".join(split(each, separator)[len(cells) - 1 :]) for each in rows):
                    cells.pop()
                return Header(list(map(str, range(len(cells)))), separator, 0, [])
    return None
