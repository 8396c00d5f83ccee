"""Reading back the folder of a run, a study or a sweep."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchlin.problems.tables.reading import EVERY_DIGIT
from torchlin.results import Result, Study
from torchlin.settings.checks import SettingError
from torchlin.storage import older_formats
from torchlin.storage.csv_tables import FORMULA
from torchlin.storage.folder import read_summary

SHOWN = "figures/content.json"  # A study's printed text, and its figures as data.


def _read(path: Path, size: int) -> Any:
    try:
        if len(content := path.read_bytes()) < size:
            raise ValueError(f"it has {len(content)} of its {size} bytes")
        if path.suffix == ".npz":
            with np.load(io.BytesIO(content)) as arrays:
                return dict(arrays)
        return json.loads(content) if path.suffix == ".json" else parse_table(content)
    except Exception as error:  # Damage to an archive shows as any of a dozen kinds.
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
    if SHOWN in summary["files"] and (folder / SHOWN).exists():
        return Study(summary, read("results.csv"), read(SHOWN))
    return Study(summary, read("results.csv"), older_formats.figures_as_pictures(folder))


def parse_table(content: bytes) -> pd.DataFrame:
    if b"\0" in content:
        raise ValueError("a part of it is zeroed")
    words = {"reason": str, "algo": str}  # A user's label may be 1, or NA.
    table = pd.read_csv(io.BytesIO(content), dtype=words, keep_default_na=False, na_values=[""], **EVERY_DIGIT)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        escaped = [isinstance(cell, str) and cell[0] == "'" and bool(FORMULA.match(cell)) for cell in table[column]]
        table.loc[escaped, column] = [cell[1:] for cell in table.loc[escaped, column]]
    if "step" in table and table["step"].dtype != np.int64 and len(table):
        table["step"] = table["step"].astype(float)
    return table
