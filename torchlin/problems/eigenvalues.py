"""A list of eigenvalues alone, in which no header need name them."""

import re
from pathlib import Path

import numpy as np

from torchlin.problems.sheet import Sheet, is_number, read_sheet
from torchlin.settings import SettingError

_FILL = ' \t,;"'
_NOT_A_TITLE = re.compile(
    r"[+-]?(nan|inf|na|n/a|null|none)|#[a-z/0]+[!?]?|.*singular.*|weights?|energy|multiplicity", re.IGNORECASE
)


def from_npy(path: Path) -> Sheet:
    try:
        values = np.real_if_close(np.load(path))
    except (ValueError, EOFError):
        raise SettingError("it is no array of numbers in NumPy's format. Write it with numpy.save.") from None
    if values.dtype.kind not in "fiu" or values.size != max(values.shape, default=1):
        raise SettingError(
            f"it holds {values.dtype} of shape {values.shape}. Save one real number for each eigenvalue."
        )
    rounding = 10 * np.finfo(values.dtype).eps * values.max(initial=0) if values.dtype.kind == "f" else 0
    values = np.where((-rounding <= values) & (values < 0), 0, values).ravel()
    return Sheet(["eigenvalue"], ",", {row: [repr(value)] for row, value in enumerate(values.tolist(), 1)})


def _under_header(lines: list[str], at: int, header: str) -> Sheet | None:
    """With that header before line `at`, and what was above it as titles."""
    sheet = read_sheet(
        "\n".join([*[""] * at, header, *lines[at:]]), lambda names: "eigenvalue" in names, {"eigenvalue"}
    )
    if sheet:
        sheet.rows, sheet.comments = (
            {row - 1: cells for row, cells in each.items()} for each in (sheet.rows, sheet.comments)
        )
        sheet.titles = [index + 1 for index in range(at) if lines[index].strip(_FILL)]
    return sheet


def bare_column(text: str) -> Sheet | None:
    """One number to a line, under any titles. A comma may part two columns, so it is never read as a decimal one."""
    lines = [line.strip(_FILL) for line in text.split("\n")]
    first = next((index for index, line in enumerate(lines) if is_number(line)), None)
    if first is None or any(re.search(r"\d[\s,;\"]+[-+.\d]", line) for line in lines[first:] if line[:1] != "#"):
        return None
    for index, title in enumerate(lines[:first]):
        if _NOT_A_TITLE.fullmatch(title) or is_number(re.split(r"[\s,;]", title)[0]):
            raise SettingError(f"row {index + 1}, {title}, is neither an eigenvalue nor a title of them. Remove it.")
    return _under_header(lines, first, "eigenvalue")


def indexed_column(text: str) -> Sheet | None:
    """As pandas and R write a vector: an index without a name, and the values under one such as 0 or x."""
    lines = text.split("\n")
    for index, line in enumerate(lines[:100]):
        if found := re.fullmatch(r'(?:"")?([,;\t ]) *"?(\w+)"?[,;\t ]*|"(x)"', line):
            return (
                None
                if _NOT_A_TITLE.fullmatch(found[2] or "")
                else _under_header(lines, index + 1, f'"row"{found[1] or " "}eigenvalue')
            )
    return None
