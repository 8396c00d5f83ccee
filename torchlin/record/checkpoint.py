"""checkpoint.pt, which holds tensors and plain values only, and so loads without running code."""

import io
import pickle
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from torchlin.folder import FORMAT, Folder
from torchlin.problems import Spectrum
from torchlin.runner.evaluate import Curves, Tick
from torchlin.runner.job import Job
from torchlin.settings import SettingError

NAME = "checkpoint.pt"
PAUSE = 1.0  # Seconds between checkpoints, at least.


def _serialised(content: Any) -> io.BytesIO:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer


def write(folder: Folder, content: Mapping[str, Any]) -> None:
    folder.write(NAME, _serialised({"format": FORMAT, **content}), listed=False)


def read(folder: Folder) -> dict[str, Any] | None:
    path = folder.path / NAME
    if not path.exists():
        return None
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage shows as any of a dozen kinds.
        raise SettingError(
            f"{path} is damaged, or holds more than data ({type(error).__name__}). Delete it to start again."
        ) from None


def fingerprint(spectrum: Spectrum) -> list[float]:
    """What would differ if the problem's table or code had been edited since the checkpoint."""
    lam, m, energy = spectrum.bands()
    return [float(x) for x in (m @ lam, m @ lam**2, energy.sum(), energy @ lam, spectrum.noise_var)]


def require_same_problem(folder: Folder, saved: list[float], now: list[float]) -> None:
    if not np.allclose(saved, now, rtol=1e-12, atol=0):
        raise SettingError(f"The problem has changed since {folder.path} was started. Restore it, or start again.")


class RunCheckpoint:
    """Saves every second or so, and less often if saving would take over 3% of the time."""

    def __init__(self, folder: Folder, job: Job) -> None:
        self.folder, self.fingerprint, self.due = folder, [*fingerprint(job.spec.spectrum), len(job.steps)], 0.0

    def restore(self, curves: Curves) -> dict[str, Any] | None:
        """Put the saved curves in place, and return the method's state."""
        if not (saved := read(self.folder)):
            return None
        require_same_problem(self.folder, saved["fingerprint"], self.fingerprint)
        curves.columns = {name: column.numpy() for name, column in saved["columns"].items()}
        curves.extremes, curves.position, curves.warnings = (
            saved["extremes"].numpy(),
            saved["position"],
            saved["warnings"],
        )
        with suppress(pickle.UnpicklingError):  # A state that is more than data: its group starts again.
            return torch.load(io.BytesIO(saved["state"].numpy().tobytes()), map_location="cpu", weights_only=True)
        return None

    def save(self, curves: Curves, tick: Tick) -> None:
        started = time.monotonic()
        if started < self.due or not (tick.complete or tick.piece.state):
            return
        state = _serialised(None)
        if not tick.complete and tick.piece.state:
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                state = _serialised(tick.piece.state())
        content = {
            "fingerprint": self.fingerprint,
            "columns": {name: torch.from_numpy(column) for name, column in curves.columns.items()},
            "extremes": torch.from_numpy(curves.extremes),
            "position": curves.position,
            "warnings": curves.warnings,
            "state": torch.frombuffer(state.getbuffer(), dtype=torch.uint8),
        }
        write(self.folder, content)
        self.due = time.monotonic() + max(PAUSE, 30 * (time.monotonic() - started))
