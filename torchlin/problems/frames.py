"""A data set's rows and labels as arrays of finite numbers: from a CSV file, an .npz file, or Python."""

import re
import warnings
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchlin import memory
from torchlin.problems.sheet import find_header
from torchlin.problems.spectrum import Array
from torchlin.settings import SettingError

MAX_ENTRIES, MAX_BYTES = 400_000_000, 8_000_000_000
_SMALLER = "Use fewer rows or columns."


class Frame(NamedTuple):
    X: Array  # A copy of our own.
    y: Array
    names: list[str]
    left_out: list[str]


def _require_size(entries: float) -> None:
    if entries > MAX_ENTRIES:
        raise SettingError(f"it has about {entries:.2g} numbers, and the limit is {MAX_ENTRIES:.0e}. {_SMALLER}")
    memory.require(24 * entries, "The data set", _SMALLER)


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_bool_dtype(column) or pd.api.types.is_any_real_numeric_dtype(column)


def _numbers(table: pd.DataFrame) -> Array:
    """The index names the rows in a message."""
    for place, name in enumerate(table.columns):
        if not _is_numeric(column := table.iloc[:, place]):
            words = pd.to_numeric(column.astype(str), errors="coerce").isna() & column.notna()
            if words.any():
                raise SettingError(
                    f"the column {name} has text, {column[words].iloc[0]!r} in row {column[words].index[0]}. "
                    "Encode it as numbers, or drop it."
                )
    values = table.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if not (finite := np.isfinite(values)).all():
        row, place = np.argwhere(~finite)[0]
        fault = "missing" if np.isnan(values[row, place]) else "infinite"
        raise SettingError(f"{table.columns[place]} is {fault} in row {table.index[row]}. Fill it in, or drop the row.")
    return values


def from_arrays(X: Any, y: Any, target: str) -> Frame:
    """Without y, X is a data frame that has the target among its columns."""
    if np.ndim(X) != 2 or not np.shape(X)[0] * np.shape(X)[1]:
        raise SettingError(f"X has the shape {np.shape(X)}. Give a row of numbers for each example.")
    _require_size(np.shape(X)[0] * np.shape(X)[1])
    table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X), copy=False).add_prefix("column ")
    if y is None:
        is_target = np.array([str(name).strip().lower() == target.lower() for name in table.columns])
        if is_target.sum() != 1 or is_target.all():
            raise SettingError(f"it must have one column named {target}, and others. Set problem.target, or give y.")
        table, y = table.loc[:, ~is_target], table.loc[:, is_target]
    if np.shape(y) not in ((len(table),), (len(table), 1)):
        raise SettingError(f"y has the shape {np.shape(y)}, and X {len(table)} rows. Give one label for each row.")
    is_indexed = isinstance(y, pd.Series | pd.DataFrame)
    if is_indexed and isinstance(X, pd.DataFrame) and not y.index.equals(X.index):
        raise SettingError("X and y have different indices, so their rows may not match. Align them.")
    labels = pd.DataFrame(y if is_indexed else {"y": np.asarray(y).ravel()})
    return Frame(_numbers(table), _numbers(labels)[:, 0], list(map(str, table.columns)), [])


def from_npz(path: Path) -> Frame:
    try:
        with zipfile.ZipFile(path) as archive:
            _require_size(sum(member.file_size for member in archive.infolist()) / 8)
        with np.load(path) as arrays:
            keys = [[key for key in arrays if key.lower() == name] for name in "xy"]
            if any(len(each) != 1 for each in keys):
                raise SettingError(f"it holds {', '.join(arrays)}. Write it with numpy.savez(path, X=X, y=y).")
            frame = from_arrays(arrays[keys[0][0]], arrays[keys[1][0]], "")
            return frame._replace(left_out=[key for key in arrays if key.lower() not in ("x", "y")])
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        raise (
            error if isinstance(error, SettingError) else SettingError(f"it holds no arrays of numbers: {error}")
        ) from None


def _is_index(labels: pd.Series) -> bool:
    """Row names, or distinct whole numbers."""
    if totals := [label for label in labels if re.match(r"(?i)\W*(total|sum|mean|average)\b", str(label))]:
        raise SettingError(f"the row {totals[0]} seems to sum up the others. Delete it.")
    return labels.is_unique and (not _is_numeric(labels) or bool((labels % 1 == 0).all()))


def _read(path: Path, lines: list[str], header: int, separator: str, names: list[str]) -> pd.DataFrame:
    """With the lines' numbers as its index, and a first column without a name if the rows have names."""
    first = next((line for line in lines[header + 1 :] if line.strip(" \t,;")), "")
    while not names[-1]:
        names = names[:-1]
    body = re.sub(r'"[^"]*"', "x", first).strip(" ").rstrip(" \t,;")
    cells = len(body.split() if separator == " " else body.split(separator))
    names = [""] * (cells == len(names) + 1) + names
    _require_size(
        path.stat().st_size / np.mean([len(line) + 1 for line in lines[header:] if line.strip()]) * len(names)
    )
    commas = re.findall(r"\d*,\d+", " ".join(lines[header + 1 :])) if separator != "," else []
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", each) for each in commas):
        raise SettingError(f"{commas[0]} may be a decimal or thousands. Write it as 1.5 or 1500.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Text is refused later, with its place.
        table = pd.read_csv(
            path,
            sep=r"\s+" if separator == " " else separator,
            decimal="," if commas else ".",
            header=None,
            names=range(len(names) + 8),  # A spreadsheet may leave empty cells after the last.
            skiprows=header + 1,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=["", "NA", "NaN", "nan"],
            index_col=False,
            encoding="utf-8-sig",
        )
    table.index += header + 2
    for _, column in table.select_dtypes(exclude="number").items() if commas else ():
        if (pointed := column.astype(str).str.fullmatch(r"[-+]?\d+\.[\d.,]+")).any():
            raise SettingError(
                f"row {pointed.idxmax()} has {column[pointed].iloc[0]} among decimal commas. Leave out the point."
            )
    if (beyond := table.iloc[:, len(names) :].notna().any(axis=1)).any():
        raise SettingError(f"row {beyond.idxmax()} has more cells than the header. Write decimals with a point.")
    return table.iloc[:, : len(names)].set_axis(names, axis=1).dropna(how="all")


def from_csv(path: Path, target: str) -> Frame:
    """A first column without a name is an index, as pandas and R write one, and is no feature."""
    with path.open(encoding="utf-8-sig") as file:
        lines = [line.rstrip("\n") for line in islice(file, 200)]
    wanted = target.strip().lower()
    if not (found := find_header(lines, lambda names: wanted in names and len(names) > 1, {wanted})):
        raise SettingError(f"no header has a column named {target}. Name the column of labels with problem.target.")
    header, sheet = found
    try:
        table = _read(path, lines, header, sheet.separator, sheet.names)
    except pd.errors.ParserError as error:
        raise SettingError(f"{str(error).strip()}. Give every row the header's cells.") from None
    left_out = [f"{header} rows above the header"] * bool(header)
    if table.empty:
        raise SettingError("it has no rows under the header.")
    while table.columns[0] in ("", "unnamed: 0"):
        if not (table.iloc[:, 0].isna().all() or _is_index(table.iloc[:, 0])):
            raise SettingError("its first column has no name, and is no index. Name it, or delete it.")
        table, left_out = table.iloc[:, 1:], [*left_out, "the index column"]
    return from_arrays(table, None, wanted)._replace(left_out=left_out)


def from_file(path: Path, target: str) -> Frame:
    if path.stat().st_size > MAX_BYTES:
        raise SettingError(f"it is larger than {MAX_BYTES:.0e} bytes. {_SMALLER}")
    return from_npz(path) if path.suffix.lower() == ".npz" else from_csv(path, target)
