"""The layout of a file that lists eigenvalues in one column, and has no header that says so."""

import re
from itertools import pairwise

from torchlin.problems.tables.cells import is_number
from torchlin.problems.tables.layout import Layout, is_row, split, titles_of
from torchlin.settings.checks import SettingError

LONE_COLUMN = "the lone column"  # Its name, if it has no index beside it.
_NAMED = re.compile(r'(^|[,;\t])[ #"]*eigenvalues?[ "]*($|[,;\t])', re.IGNORECASE)
# What pandas and R write above a vector with its index: `,0` or `"","x"`, or between spaces only "x", "V1" or 0.
_INDEXED = re.compile(r'(?:"")?([,;\t]) *"?(0|[^\W\d][\w ]*?)"?[,;\t ]*\n?')
_INDEXED_BY_SPACES = re.compile(r' ?("x"|"V1"|0)\n"?\w+"? \S+\n?')
_NOT_A_TITLE = re.compile(
    r"[+-]?(nan|inf|na|n/a|null|none)"  # A missing or infinite value.
    r"|#[a-z/0]+[!?]?"  # A spreadsheet's error, such as #DIV/0!.
    r"|.*singular.*|weights?|energy|multiplicity"  # The name of something other than eigenvalues.
    r"|[+−-]?[\d.]+(e[+−-]?\d+)?[\s,;].*"  # A number with more after it.
    r"|[^\d\s=#]* ?\d*\.\d+(e[+-]?\d+)?\D*",  # A decimal number with a word or a sign beside it.
    re.IGNORECASE,
)


def _lone_number(line: str, start: int) -> Layout | None:
    """The layout, if the line has one number and nothing else. A comma may separate two, so it is no decimal sign."""
    for separator in ",;\t":
        cells = split(line, separator)
        filled = list(filter(None, cells))
        if len(filled) == 1 and is_number(filled[0]) and "," not in filled[0]:
            return Layout([LONE_COLUMN if cell else "" for cell in cells], separator, start, [])
    return None


def unnamed_vector(head: list[str]) -> Layout | None:
    """Find one column of numbers under any titles, or one with its index. Return None for a file of another form."""
    titles: list[str] = []
    for index, (line, following) in enumerate(pairwise([*head, ""])):
        if _NAMED.search(line):
            return None
        if (header := _INDEXED.fullmatch(line)) and not _NOT_A_TITLE.fullmatch(header[2]):
            return Layout(["", "eigenvalue"], header[1], index + 1, titles_of(head[:index]))
        if _INDEXED_BY_SPACES.fullmatch(line + following):
            return Layout(["", "eigenvalue"], " ", index + 1, titles_of(head[:index]))
        if is_row(line) and (layout := _lone_number(line, index)):
            for row, title in enumerate(titles, 1):
                if _NOT_A_TITLE.fullmatch(title):
                    raise SettingError(f"row {row}, {title}, is neither an eigenvalue nor a title of them. Remove it.")
            return layout._replace(titles=titles_of(head[:index]))
        titles.append(line.strip(' \t\n,;"'))
    return None
