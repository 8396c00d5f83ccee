"""Reading back the folder of a run, a study or a sweep."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchlin.results import Result, Study
from torchlin.settings.checks import SettingError
from torchlin.storage import older_formats
from torchlin.storage.csv_tables import from_csv
from torchlin.storage.folder import read_summary

SHOWN = "figures/content.json"  # A study's printed text, and its figures as data.


def _table(content: bytes, name: str, summary: Mapping[str, Any]) -> pd.DataFrame:
    if name in summary.get("text_columns", ()):
        return from_csv(content, summary["text_columns"][name])
    return from_csv(content, older_formats.TEXT_COLUMNS, has_escaped_names=False)


def _read(folder: Path, name: str, summary: Mapping[str, Any]) -> Any:
    path, size = folder / name, summary["files"][name]
    try:
        if len(content := path.read_bytes()) < size:
            raise ValueError(f"it has {len(content)} of its {size} bytes")
        if path.suffix == ".npz":
            with np.load(io.BytesIO(content)) as arrays:
                return dict(arrays)
        return json.loads(content) if path.suffix == ".json" else _table(content, name, summary)
    except Exception as error:  # Damage to an archive shows as any of a dozen kinds.
        raise SettingError(f"{path} is truncated or damaged ({error}). Restore it, or run again.") from None


def load(folder: str | Path) -> Result | Study:
    """Read the folder of a run, a study or a sweep. Its tables are empty until it has written them."""
    folder = Path(folder).expanduser()
    summary = read_summary(folder)

    def read(name: str) -> Any:
        if name in summary["files"]:
            return _read(folder, name, summary)
        return {} if name.endswith(".npz") else pd.DataFrame()

    if summary["kind"] == "run":
        return Result(summary, read("curves.csv"), read("bounds.csv"), read("trials.npz"))
    if SHOWN in summary["files"] and (folder / SHOWN).exists():
        return Study(summary, read("results.csv"), read(SHOWN))
    return Study(summary, read("results.csv"), older_formats.figures_as_pictures(folder))
