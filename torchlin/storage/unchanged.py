"""The one rule of resuming: work continues only under the same config, data, version and source files."""

import json
import math
import zlib
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from torchlin import __version__
from torchlin.settings.checks import SettingError
from torchlin.settings.plain_data import OPAQUE, strict
from torchlin.storage import source_files

Summary = Mapping[str, Any]
Checksums = Mapping[str, str | None]


def require_rebuildable(folder: Path, config: Mapping[str, Any]) -> None:
    """Work that was started from Python may have been given things that no other process can make again."""
    for name in source_files.dotted_names(config):
        if name.startswith("__main__.") or "<" in name:
            raise SettingError(
                f"{folder} can't be resumed: {name.removeprefix('__main__.')} was made in a script, a notebook or "
                "a function, and can't be imported. Run that code again with a new folder. To be able to resume, "
                "define it at the top level of a module."
            )
    if f'"{OPAQUE}"' in json.dumps(config):
        raise SettingError(
            f"{folder} can't be resumed: it was given a Python object whose settings could not be saved. Run its "
            "script again with a new folder."
        )


def require_same_files(folder: Path, then: Checksums, now: Checksums, config: Mapping[str, Any]) -> None:
    """`then` are the checksums that the folder has saved, and `now` those of the config."""
    if changed := [name for name in {**then, **now} if not then.get(name) or then[name] != now.get(name)]:
        name = changed[0]
        spec = source_files.modules(config).get(name)
        file = spec.origin if spec else name
        if name in then and then[name] is None:
            raise SettingError(
                f"{folder} can't be resumed: {file} may have been edited since it was imported, by a notebook or "
                "through a sys.path that a function extends. "
                "Delete the folder's checkpoint to compute it all again, or start again in a new folder."
            )
        raise SettingError(
            f"{file} {'has changed' if name in now else 'has gone'} since {folder} was started. Restore it, or start "
            "again in a new folder."
        )


def require_same_problem(folder: Path, saved: Summary, fingerprint: list[float]) -> None:
    """A user's own problem may read files that the config doesn't name."""
    pairs = zip_longest(saved["fingerprint"], strict(fingerprint))
    if not all(then == now or (then and now and math.isclose(then, now, rel_tol=1e-12)) for then, now in pairs):
        raise SettingError(f"The problem has changed since {folder} was started. Restore it, or start again.")


def stamp(summary: Summary) -> int:
    """The number by which a checkpoint is tied to its folder's config, and to this version."""
    return zlib.crc32(json.dumps([__version__, strict(summary["config"])]).encode())


def require_stamp(path: Path, checkpoint: Mapping[str, Any], summary: Summary) -> None:
    if checkpoint.get("stamp") != stamp(summary):
        raise SettingError(f"{path} was written under other settings, or by another version. Delete it to start again.")
