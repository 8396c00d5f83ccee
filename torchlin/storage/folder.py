"""An output folder: one owner at a time, atomic files, and a summary that is written last."""

import fcntl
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

from torchlin import __version__
from torchlin.settings.checks import SettingError
from torchlin.settings.plain_data import describe, strict
from torchlin.storage.csv_tables import as_csv

FORMAT = 1
COMPLETE = ("finished", "diverged")
OUR_FILES = (
    "summary.json", "curves.csv", "bounds.csv", "trials.npz", "risk.png", "tb", "checkpoint.pt", "sample_0.npz",
    "results.csv", "report.html", "figures", "checkpoint.json", "multirun.yaml",
)  # fmt: skip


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


def current_status(folder: Path, summary: Mapping[str, Any]) -> str:
    """The summary's status, except that a run whose process was killed has been interrupted."""
    if summary["status"] == "running":
        with suppress(OSError), (folder / ".lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return "interrupted"
    return summary["status"]


def owner(folder: Path) -> str:
    """The process that locked the folder last."""
    try:
        return (folder / ".lock").read_text()
    except OSError:  # On SMB, a locked file can't be read.
        return "unknown"


class Folder:
    """A folder that this process owns. The lock is the kernel's, so it ends with the process."""

    def __init__(self, path: Path, summary: dict[str, Any], resume: bool = False) -> None:
        self.path, self.summary = path, summary
        if not resume:
            self._refuse_if_used()
        path.mkdir(parents=True, exist_ok=True)
        self._lock = (path / ".lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self._lock.close()
            if isinstance(error, BlockingIOError):
                raise SettingError(f"out={path} is in use by process {owner(path)}. Let it end, or stop it.") from None
            raise SettingError(f"out={path} can't be locked ({error.strerror}). Choose another file system.") from None
        self._lock.truncate(0)  # On SMB the lock is mandatory, and only its own descriptor may write.
        self._lock.write(str(os.getpid()))
        self._lock.flush()
        if not resume:
            self._refuse_if_used()
        elif (path / "summary.json").exists():
            self.summary = read_summary(path) | {"status": "running"}
            self.summary.pop("error", None)
        self._started = time.monotonic() - self.summary["seconds"]

    def _refuse_if_used(self) -> None:
        for name in (*OUR_FILES, "table.tex") if self.summary["kind"] == "study" else OUR_FILES:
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
        self.write(name, as_csv(table))

    def save_summary(self, status: str = "running") -> None:
        self.summary |= {"status": status, "seconds": round(time.monotonic() - self._started, 3)}
        self.write("summary.json", json.dumps(strict(self.summary), indent=1, ensure_ascii=False) + "\n", False)

    def close(self) -> None:
        self._lock.close()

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
