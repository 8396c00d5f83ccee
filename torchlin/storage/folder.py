"""An output folder: one owner at a time, atomic files, and a summary that is written last."""

import io
import json
import os
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from torchlin import __version__
from torchlin.settings.checks import SettingError
from torchlin.settings.plain_data import describe, strict

FORMAT = 1
COMPLETE = ("finished", "diverged")
RUN_CHECKPOINT, STUDY_CHECKPOINT, LOCK = "checkpoint.pt", "checkpoint.json", ".lock"
OUR_FILES = (
    "summary.json", "curves.csv", "bounds.csv", "trials.npz", "risk.png", "tb", RUN_CHECKPOINT, "sample_0.npz",
    "results.csv", "report.html", "figures", STUDY_CHECKPOINT, "multirun.yaml",
)  # fmt: skip
_WAIT_FOR_LOCK = 0.1  # Seconds. Another process may hold the lock for a moment, to see whether it is free.


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "torchlin": __version__}
    for package in ("torch", "numpy", "scipy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def new_summary(kind: str, config: Mapping[str, Any]) -> dict[str, Any]:
    head = {
        "format": FORMAT,
        "kind": kind,
        "status": "running",
        "config": describe(config),
        "versions": dict(_versions()),
    }
    return head | {"seconds": 0.0, "warnings": [], "files": {}}


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingError(f"{path} can't be read: {error.strerror}. Give the folder of a run.") from None
    except ValueError as error:
        raise SettingError(f"{path} is truncated or damaged ({error}). Restore it, or run again.") from None
    if not isinstance(summary, dict) or not isinstance(summary.get("format"), int):
        raise SettingError(f"{path} was not written by torchlin. Give the folder of a run.")
    if summary["format"] > FORMAT:
        raise SettingError(f"{path} has the newer format {summary['format']}, not {FORMAT}. Upgrade torchlin.")
    if missing := {"kind", "status", "config", "files"} - set(summary):
        raise SettingError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}. Restore it, or run again.")
    return summary


def has_checkpoint(folder: Path) -> bool:
    return (folder / RUN_CHECKPOINT).exists() or (folder / STUDY_CHECKPOINT).exists()


def current_status(folder: Path, summary: Mapping[str, Any]) -> str:
    """The summary's status, except that a run whose process was killed has been interrupted."""
    if summary["status"] == "running":
        with suppress(OSError), filelock.FileLock(folder / LOCK, timeout=0):  # Its Timeout is an OSError.
            return "interrupted"
    return summary["status"]


def _owner(folder: Path) -> str:
    with suppress(SettingError, KeyError):
        return f"process {read_summary(folder)['process']}"
    return "another process"


class Folder:
    """A folder that this process owns. The lock is the kernel's, so it ends with the process."""

    def __init__(self, path: Path, summary: dict[str, Any], resume: bool = False) -> None:
        self.path, self.summary = path, summary
        if not resume:
            self._refuse_if_used()
        path.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(path / LOCK, timeout=_WAIT_FOR_LOCK)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise SettingError(f"out={path} is in use by {_owner(path)}. Let it end, or stop it.") from None
        except (OSError, NotImplementedError) as error:
            raise SettingError(f"out={path} can't be locked ({error}). Choose another folder.") from None
        if not resume:
            self._refuse_if_used()
        elif (path / "summary.json").exists():
            self.summary = read_summary(path) | {"status": "running"}
            self.summary.pop("error", None)
        self.summary["process"] = os.getpid()
        self._started = time.monotonic() - self.summary["seconds"]

    def renew(self, summary: Mapping[str, Any]) -> None:
        """Take over a new attempt's summary. The config, the time spent and the files stay those of the folder."""
        self.summary |= {key: value for key, value in summary.items() if key not in ("config", "seconds", "files")}

    def _refuse_if_used(self) -> None:
        for name in (*OUR_FILES, "table.tex", "manual.html") if self.summary["kind"] == "study" else OUR_FILES:
            if (self.path / name).exists():
                raise SettingError(
                    f"out={self.path} already holds {name}. Choose another folder, or continue with resume=true."
                )

    def write(self, name: str, content: str | bytes | io.BytesIO, listed: bool = True) -> None:
        """Replace a file all at once. The summary lists its size, by which `load` knows a truncated copy."""
        data = content.getbuffer() if isinstance(content, io.BytesIO) else content
        path = self.path / name
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name(f".{path.name}.partial")
        try:
            with draft.open("wb") as file:
                size = file.write(data.encode() if isinstance(data, str) else data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if listed:
            self.summary["files"][name] = size

    def write_table(self, name: str, table: Any) -> None:
        from torchlin.storage.csv_tables import as_csv, text_columns  # It imports pandas.

        self.write(name, as_csv(table))
        self.summary.setdefault("text_columns", {})[name] = text_columns(table)

    def save_summary(self, status: str = "running") -> None:
        self.summary |= {"status": status, "seconds": round(time.monotonic() - self._started, 3)}
        self.write("summary.json", json.dumps(strict(self.summary), indent=1, ensure_ascii=False) + "\n", False)

    def close(self) -> None:
        self._lock.release()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark the folder as running, and as interrupted or failed if the body doesn't reach its end."""
        try:
            self.save_summary()
            yield
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            if not interrupted:
                self.summary["error"] = str(error) if isinstance(error, SettingError) else repr(error)
            with suppress(OSError):  # On a full disk it stays `running`, which is not `finished` either.
                self.save_summary("interrupted" if interrupted else "failed")
            raise
        finally:
            self.close()
