"""What a run or a study returns, and reading it back from its folder."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchlin.folder import FORMULA, read_summary
from torchlin.settings import SettingError


@dataclass(frozen=True, eq=False)
class Result:
    """One run, as in the files of the same names."""

    summary: dict[str, Any]
    curves: pd.DataFrame = field(repr=False)
    bounds: pd.DataFrame = field(repr=False)
    trials: dict[str, np.ndarray] = field(repr=False)  # `steps`, and `risk` by trial and step.


@dataclass(frozen=True, eq=False)
class Study:
    """A study or a sweep: its summary.json and results.csv."""

    summary: dict[str, Any]
    results: pd.DataFrame = field(repr=False)


def _read(path: Path, size: int) -> Any:
    try:
        if path.stat().st_size < size:
            raise ValueError(f"it has {path.stat().st_size} of its {size} bytes")
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return dict(arrays)
        if b"\0" in path.read_bytes():
            raise ValueError("a part of it is zeroed")
        table = pd.read_csv(path, dtype={"reason": str})
        for column in table.select_dtypes(exclude=["number", "bool"]):
            escaped = [isinstance(cell, str) and cell[0] == "'" and bool(FORMULA.match(cell)) for cell in table[column]]
            table.loc[escaped, column] = [cell[1:] for cell in table.loc[escaped, column]]
        if "step" in table and table["step"].dtype != np.int64 and len(table):
            table["step"] = table["step"].astype(float)
        return table
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SettingError(f"{path} is truncated or damaged ({error}). Restore it, or run again.") from None


def load(folder: str | Path) -> Result | Study:
    """Read the folder of a run, a study or a sweep. Its tables are empty until it has written them."""
    folder = Path(folder).expanduser()
    summary = read_summary(folder)

    def read(name: str) -> Any:
        if name in summary["files"]:
            return _read(folder / name, summary["files"][name])
        return {} if name.endswith(".npz") else pd.DataFrame()

    if summary["kind"] == "run":
        return Result(summary, read("curves.csv"), read("bounds.csv"), read("trials.npz"))
    return Study(summary, read("results.csv"))
