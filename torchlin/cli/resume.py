"""resume=true: replay the saved config, and refuse a key that contradicts it."""

import os
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.plugins.search_path_plugin import SearchPathPlugin

from torchlin import __version__
from torchlin.cli.mistakes import GROUPS, key_of
from torchlin.settings.checks import SettingError
from torchlin.settings.objects import CONF
from torchlin.storage import older_formats
from torchlin.storage.folder import COMPLETE, read_summary
from torchlin.storage.restart import restart
from torchlin.storage.unchanged import require_rebuildable


class SavedFilesFirst(SearchPathPlugin):
    """A resumed sweep composes its jobs from its own YAML files, even if a built-in has since taken such a name."""

    files: ClassVar[list[Path]] = []

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for file in self.files:
            if (CONF / file.parent.name / file.name).exists():
                search_path.prepend("resumed", f"file://{file.parents[1]}", SearchPathQuery(provider="main"))


def _same(given: Any, saved: Any) -> bool:
    """Whether two values are equal as settings, as n=1e3 and n=1000 are."""
    if isinstance(given, list) and isinstance(saved, list):
        return len(given) == len(saved) and all(map(_same, given, saved))
    if isinstance(given, str) and isinstance(saved, str):  # The names 1.10 and 1.1 differ.
        return given == saved
    try:
        return given == saved or Decimal(str(given)) == Decimal(str(saved))
    except InvalidOperation:
        return False


def _check(override: Override, saved: Mapping[str, Any]) -> None:
    key, line = override.key_or_group, str(override.input_line)
    earlier = {key_of(word): word for word in saved.get("arguments", ())}
    if earlier.get(key) == line:
        return
    value: Any = saved["config"]
    if key in GROUPS:
        value = value.get("command", {}).get("choices", {}).get(key)
    else:
        for part in key.split("."):
            value = value.get(part, "unset") if isinstance(value, Mapping) else "unset"
    swept = "," in earlier.get(key, "") or "(" in earlier.get(key, "")
    if swept or override.is_sweep_override() or override.is_delete() or not _same(override.value(), value):
        was = earlier.get(key, f"{key}={value}")
        raise SettingError(f"{line} contradicts the saved {was}. Leave {key} out to resume, or start a new run.")


def _lacks_side(saved: Mapping[str, Any]) -> bool:
    """Whether it is of a search that was saved without the key study.side, which its bound may now need."""
    study = saved["config"].get("study") or {}
    return saved["kind"] == "study" and bool(study.get("bound")) and not study.get("side")


def requested(words: list[str]) -> tuple[dict[str, Any], Path, list[str]] | None:
    """If the command asks to resume: the saved summary, its folder, and the keys that are Hydra's own."""
    overrides = {override.key_or_group: override for override in OverridesParser.create().parse_overrides(words)}
    if "resume" not in overrides or overrides.pop("resume").value() is not True:
        return None
    if "out" not in overrides:
        raise SettingError("resume=true needs the folder to continue. Add out=FOLDER.")
    folder = Path(str(overrides.pop("out").value())).expanduser().absolute()
    if not (folder / "summary.json").exists():
        raise SettingError(f"out={folder} holds nothing to resume. Check the path, or leave out resume=true.")
    saved = read_summary(folder)
    hydra_keys = [key for key in overrides if key.startswith(("hydra.", "hydra/"))]
    for key, override in overrides.items():
        if key == "study.jobs" or (key == "study.side" and _lacks_side(saved)):
            if saved["kind"] == "study":
                saved["config"]["study"][key.removeprefix("study.")] = override.value()
        elif key not in hydra_keys:
            _check(override, saved)
    started_in = saved["config"].get("command", {}).get("paths", ["."])[0]
    if Path(started_in).is_dir():
        os.chdir(started_in)  # Where its relative paths lead from.
    if saved["status"] not in COMPLETE:
        require_rebuildable(folder, saved["config"])
    if (version := older_formats.version_of(saved)) != __version__ and saved["status"] not in COMPLETE:
        add_users_folders(saved["config"])
        copy, saved = restart(folder, saved), read_summary(folder)
        print(
            f"torchlin {version} started {folder}, and {__version__} may give other numbers. So all of it is computed "
            f"again. What it held is kept in {copy}.",
            file=sys.stderr,
        )
    return saved, folder, [str(overrides[key].input_line) for key in hydra_keys]


def command_of_sweep(saved: Mapping[str, Any], folder: Path, launcher: list[str]) -> list[str]:
    """The sweep's saved command line, with the launcher that is given now."""
    replaced = ("hydra/launcher", "hydra.launcher") if any("hydra/launcher" in word for word in launcher) else ()
    kept = [word for word in saved["arguments"] if not key_of(word).startswith(replaced)]
    return [*kept, *launcher, f"out={folder}", "resume=true"]


def add_users_folders(config: Mapping[str, Any]) -> None:
    """Let modules be imported from where the command was started, and from its --config-dir."""
    sys.path += [path for path in config.get("command", {}).get("paths", []) if path not in sys.path]


def hint(folder: Path) -> str:
    return f"Continue with: python -m torchlin resume=true {shlex.quote(f'out={folder.as_posix()}')}"


def replayable(folder: Path) -> dict[str, Any] | None:
    """The summary of an earlier attempt that got as far as saving its config."""
    saved = read_summary(folder) if (folder / "summary.json").exists() else None
    return saved if saved and "problem" in saved["config"] else None


def require_same_job(folder: Path, overrides: list[str], sweep: Mapping[str, Any]) -> None:
    """Refuse a job that is not the sweep's own.

    On a cluster, a job may start after an upgrade. And a sweeper that draws its jobs at random may draw others when it
    is resumed, which would get the old ones' risks.
    """
    if (version := older_formats.version_of(sweep)) != __version__:
        raise SettingError(f"torchlin {version} started this sweep, and this is {__version__}. {hint(folder.parent)}")
    saved = None
    with suppress(SettingError):  # A damaged summary is that job's failure alone.
        saved = replayable(folder)
    if saved and (earlier := saved["config"]["command"]["overrides"]) != overrides:
        raise SettingError(
            f"The sweeper now gives job {folder.name} other keys than its saved {' '.join(earlier)}. "
            "Only a sweeper with a seed can be resumed. Start again in a new folder."
        )


def replay(saved: Mapping[str, Any], folder: Path, execute: Callable[[dict[str, Any], bool], None]) -> None:
    if saved["status"] in COMPLETE:
        print(f"{folder} is complete already, with the status {saved['status']}.")
    else:
        execute(saved["config"] | {"out": str(folder)}, True)
