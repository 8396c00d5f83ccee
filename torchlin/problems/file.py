"""A user's own spectrum, from a table in a text file."""

import difflib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from torchlin.problems import eigenvalues
from torchlin.problems.cells import TextError, as_numbers, is_number
from torchlin.problems.file_errors import file_errors
from torchlin.problems.header import find_header
from torchlin.problems.sheet import Sheet, listed, read_sheet
from torchlin.problems.spectrum import Array, Spectrum
from torchlin.problems.table import Table
from torchlin.problems.totals import SUMMARY_TOLERANCE
from torchlin.settings.checks import SettingError, real

MAX_BYTES, MAX_ROWS = 100_000_000, 1_000_000  # The largest table that is read.
MAX_CELLS = MAX_BYTES  # A cell takes a byte at least, unless its row ends early.
ROUNDING = 1e-12  # A negative eigenvalue this small, relative to the largest, is an eigensolver's 0.
COLUMNS = ("eigenvalue", "weight", "energy", "multiplicity")
_SPELLINGS = dict(zip((*COLUMNS, "eigenvalues", "weights", "energies", "multiplicities"), 2 * COLUMNS, strict=True))
# Names that a user may have given to the multiplicity, such as "m" or "mode count".
_COUNTS = re.compile(r"m|mult.*|(.*[ _])?(counts?|degenerac(y|ies)|freq(uency)?|repeats?|repetitions?|copies|times)")
_TYPO_SIMILARITY = 0.7  # A name this similar to "multiplicity", by difflib's ratio, is taken for a misspelling of it.

_COUNT_OR_THOUSANDS = r"\s*\d+[.,]000\s*"  # Such as 2.000, which as a count is either 2 or 2000.
_HASH_LABEL = re.compile(r"#\s*\d*$")  # A first cell such as "# 3", which may be a row's label.

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?")  # A label that is refused whatever the row's value is.
_LIKE_A_SUMMARY = re.compile(r"(grand |sub)?(total|sum|trace|mean|average)", re.IGNORECASE)  # The start of a label.


@dataclass(frozen=True, kw_only=True)
class File:
    """A problem that is read from a table with the columns `eigenvalue`, `weight` or `energy`, and `multiplicity`.

    The multiplicity is optional, and a row with multiplicity m counts as that row written m times. If `r` is given,
    the table has eigenvalues alone, and the energies are ∝ λ^2r and sum to `signal`.
    """

    path: str | Path
    noise_var: float = 1.0
    r: float | None = None
    signal: float = 1.0

    def __post_init__(self) -> None:
        real("problem.noise_var", self.noise_var)
        real("problem.r", self.r or 0, high=20)
        if real("problem.signal", self.signal) != 1 and self.r is None:
            raise SettingError("problem.signal would be ignored, since the table gives the energies. Add problem.r.")

    def at(self, n: int) -> Spectrum:
        path = Path(str(self.path)).expanduser()
        try:
            with file_errors(path, ".npy"):
                return _table(_sheet(path, alone=self.r is not None), self)
        except SettingError as error:
            raise SettingError(f"problem.path={self.path}: {error}") from None


def _is_header(names: list[str]) -> bool:
    found = {_SPELLINGS.get(name) for name in names}
    return "eigenvalue" in found and bool({"weight", "energy"} & found)


def _under_header(text: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Read every cell as text, since a count such as 2.000 and a label such as NA are judged by their spelling."""
    lines = text.split("\n")
    if not (header := find_header(lines, is_header, set(_SPELLINGS))):
        return None
    if len(lines) * len(header.names) > MAX_CELLS:
        raise SettingError(f"it has more than {MAX_CELLS:,} cells. Delete the columns that are not used.")
    return read_sheet(lines, (), header, header.names)


def _found(path: Path, alone: bool) -> Sheet | None:
    """Read the file by the first layout that fits it. `alone` says that it should have eigenvalues and no energies."""
    if path.suffix.lower() == ".npy":
        return eigenvalues.from_npy(path, MAX_ROWS) if alone else None
    text = path.read_text(encoding="utf-8-sig")
    if (sheet := _under_header(text, _is_header)) or not alone:
        return sheet
    return (
        eigenvalues.indexed_column(text)
        or eigenvalues.bare_column(text)
        or _under_header(text, lambda names: "eigenvalue" in map(_SPELLINGS.get, names))
    )


def _check_columns(names: list[str], alone: bool) -> None:
    """Refuse columns that conflict, and a column that would be ignored although it looks like the multiplicity."""
    if alone and {"weight", "energy"} & set(names):
        raise SettingError("it has weights or energies, which problem.r would replace. Leave problem.r out.")
    if "weight" in names and "energy" in names:
        raise SettingError("it has both weight and energy. Keep one of the two columns.")
    for name in names:
        if name in COLUMNS and names.count(name) > 1:
            raise SettingError(f"it has two columns named {name}. Keep one.")
        if "multiplicity" not in names and _resembles_multiplicity(name):
            raise SettingError(
                f"the column {name} would be ignored. If it is the multiplicity, name it so; if not, rename it."
            )


def _resembles_multiplicity(name: str) -> bool:
    return bool(_COUNTS.fullmatch(name) or difflib.get_close_matches(name, ["multiplicity"], cutoff=_TYPO_SIMILARITY))


def _check_rows(sheet: Sheet) -> None:
    """Refuse a comment that may be a row of the table, and a table with no rows or too many."""
    has_labels = sheet.cells.columns[0] not in COLUMNS
    for row, cells in sheet.comments.items():
        if has_labels and _HASH_LABEL.match(cells[0].strip()) and sum(map(is_number, cells)) >= 2:
            raise SettingError(f"row {row} starts with #, as a label or as a comment. Take the # out, or the row.")
    if sheet.cells.empty:
        raise SettingError("it has no rows under the header. Add one for each eigenvalue.")
    if len(sheet.cells) > MAX_ROWS:
        raise SettingError(f"it has more than {MAX_ROWS:,} rows. Merge rows by their multiplicity.")


def _sheet(path: Path, alone: bool) -> Sheet:
    """Read and check the file's cells, and spell the names of its columns as COLUMNS does."""
    if path.stat().st_size > MAX_BYTES:
        raise SettingError(f"it is larger than {MAX_BYTES:,} bytes. Merge rows by their multiplicity.")
    sheet = _found(path, alone)
    if sheet is None:
        if alone:
            raise SettingError(
                "it is not one column of numbers with decimal points, and no column is named eigenvalue. Name it so."
            )
        raise SettingError(
            "no row names the columns. Add a header with eigenvalue and either weight or energy, or for "
            "eigenvalues alone give problem.r."
        )
    sheet.cells = sheet.cells.rename(columns=_SPELLINGS)
    _check_columns(list(sheet.cells.columns), alone)
    _check_rows(sheet)
    return sheet


def _not_a_number(name: object, row: object, cell: object) -> SettingError:
    text = "" if pd.isna(cell) else str(cell).strip()
    fault = f"{text!r} is not a finite number" if text else "is missing"
    return SettingError(f"row {row}: {name} {fault}. Write a number such as 0.25 or 1e-3.")


def _numbers(column: pd.Series, decimal: str) -> Array:
    try:
        values = as_numbers(column, decimal)
    except TextError as error:
        raise _not_a_number(column.name, error.row, error.text) from None
    for row, cell in column[~np.isfinite(values)].items():
        raise _not_a_number(column.name, row, cell)
    if column.name == "multiplicity":
        for row, cell in column[column.str.fullmatch(_COUNT_OR_THOUSANDS)].items():
            raise SettingError(f"row {row}: multiplicity {cell} may be a decimal or thousands. Write it as 2 or 2000.")
        for row, cell in column[(values % 1 != 0) | (values <= 0)].items():
            raise SettingError(f"row {row}: multiplicity {cell} is not a count. Write a whole number from 1 up.")
    return values


def _is_summary(label: str, index: int, lam: Array, is_only_label: bool) -> bool:
    """Whether the labelled row `index` seems to hold the sum or the mean of the other eigenvalues."""
    if _TOTAL.fullmatch(label.lower()):
        return True
    others = len(lam) - 1
    total = lam.sum() - lam[index]
    is_total = math.isclose(lam[index], total, rel_tol=SUMMARY_TOLERANCE)
    if _LIKE_A_SUMMARY.match(label):
        return is_total or math.isclose(lam[index], total / max(others, 1), rel_tol=SUMMARY_TOLERANCE)
    is_last = index == len(lam) - 1
    return is_total and is_only_label and is_last and others > 1


def _refuse_summaries(sheet: Sheet, lam: Array) -> None:
    """Refuse a row that seems to sum up the others. A label is any word in a column that is otherwise unused."""
    unused = [place for place, name in enumerate(sheet.cells.columns) if name not in COLUMNS]
    for place in unused:
        texts = [str(cell).strip() for cell in sheet.cells.iloc[:, place].fillna("").tolist()]
        labels = {index: text for index, text in enumerate(texts) if text and not is_number(text)}
        for index, label in labels.items():
            if _is_summary(label, index, lam, is_only_label=len(labels) == 1):
                raise SettingError(
                    f"row {sheet.cells.index[index]}, {label}, seems to sum up the others. Delete it, or its label."
                )


def _columns(sheet: Sheet) -> dict[str, Array]:
    """The numbers in those of COLUMNS that the sheet has."""
    return {name: _numbers(sheet.cells[name], sheet.decimal) for name in sheet.cells.columns if name in COLUMNS}


def _energies(columns: dict[str, Array], multiplicity: Array, problem: File) -> Array:
    """The energy λw² of one coordinate of each row: from problem.r, as given, or from the weights."""
    lam = columns["eigenvalue"]
    if problem.r is not None:
        # The two maxima with a constant only keep a table without a positive eigenvalue from dividing by 0.
        relative = np.maximum(lam, 0) / max(lam.max(), 1e-300)
        unscaled = np.where(lam > 0, relative ** (2 * problem.r), 0)
        return unscaled * (problem.signal / max(float(unscaled @ multiplicity), 1))
    if "energy" in columns:
        return columns["energy"]
    with np.errstate(over="ignore", invalid="ignore"):  # The Table refuses what is that large.
        return np.maximum(lam, 0) * columns["weight"] ** 2


def _check_signs(rows: np.ndarray, lam: Array, energy: Array) -> None:
    """Refuse a negative eigenvalue or energy, and energy on the eigenvalue 0, unless it is within ROUNDING."""
    for name, values in ("eigenvalue", lam), ("energy", energy):
        negative = values < -ROUNDING * values.max()
        if negative.any():
            raise SettingError(
                f"row {rows[negative][0]}: {name} {values[negative][0]:g} is negative. Only a weight can be."
            )
    impossible = (lam <= 0) & (energy > ROUNDING * energy.max())
    if impossible.any():
        raise SettingError(f"row {rows[impossible][0]}: the eigenvalue is 0, so its energy λw² must be 0 too.")


def _origin(sheet: Sheet, rows: np.ndarray, kept: np.ndarray) -> str:
    """Say which rows and columns of the file were used, and which were left out."""
    used_columns = [name for name in sheet.cells.columns if name in COLUMNS]
    left_out = [
        *listed("the columns", (name or "without a name" for name in sheet.cells.columns if name not in COLUMNS)),
        *listed("above the header, rows", sheet.titles),
        *listed("as comments, rows", sheet.comments),
        *listed("with eigenvalue 0, rows", rows[~kept]),
    ]
    used = f"used {kept.sum():,} of rows {rows[0]} to {rows[-1]}, and the columns {', '.join(used_columns)}"
    return f"{used}; left out {'; '.join(left_out) or 'nothing'}"


def _table(sheet: Sheet, problem: File) -> Table:
    rows = sheet.cells.index.to_numpy()  # Their line numbers in the file.
    columns = _columns(sheet)
    lam = columns["eigenvalue"]
    multiplicity = columns.get("multiplicity", np.ones(len(lam)))
    energy = _energies(columns, multiplicity, problem)
    _check_signs(rows, lam, energy)
    _refuse_summaries(sheet, lam)

    kept = lam > 0
    table = Table(lam[kept], np.maximum(energy[kept], 0), multiplicity[kept], problem.noise_var)
    table.origin = _origin(sheet, rows, kept)
    return table
