"""Starting again the work that another version left unfinished, so that no result mixes two versions' numbers."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchlin.settings.checks import SettingError
from torchlin.storage import older_formats
from torchlin.storage.folder import LOCK, OUR_FILES, Folder, new_summary


def _summary_to_start_from(saved: Mapping[str, Any]) -> dict[str, Any]:
    if saved["kind"] != "sweep":
        return new_summary(saved["kind"], older_formats.current_config(saved))
    kept = {key: saved[key] for key in ("arguments", "sources")} | {"base_e": older_formats.sweeps_with_base_e(saved)}
    return new_summary("sweep", {"command": saved["config"]["command"]}) | kept


def _remove_results(path: Path, summary: Mapping[str, Any]) -> None:
    """Whatever else the user keeps in the folder stays."""
    for entry in path.iterdir():
        is_job = summary["kind"] == "sweep" and entry.name.isdigit()
        is_ours = entry.name in (*OUR_FILES, *summary["files"]) or entry.match("sample_*.npz") or is_job
        if is_ours and entry.is_dir():
            shutil.rmtree(entry)
        elif is_ours and entry.name != "summary.json":
            entry.unlink()


def restart(path: Path, saved: Mapping[str, Any]) -> Path:
    """Leave in the folder only its settings, and return the path of a copy of all that it held."""
    version = older_formats.version_of(saved)
    if path.name.isdigit() and (path.parent / "multirun.yaml").exists():
        raise SettingError(f"{path} is a job of a sweep by torchlin {version}. Resume the sweep: out={path.parent}.")
    copy, summary = path.with_name(f"{path.name}_by_{version}"), _summary_to_start_from(saved)
    folder = Folder(path, summary, resume=True)
    try:
        if copy.exists():
            raise SettingError(f"{copy} exists, and is where {path} would be kept before it starts again. Move it.")
        shutil.copytree(path, copy, symlinks=True, ignore=shutil.ignore_patterns(LOCK))  # Windows can't read it.
        _remove_results(path, saved)
        folder.summary = summary
        folder.save_summary("interrupted")
    finally:
        folder.close()
    return copy
