"""A run's checkpoint, which holds tensors and plain values only, and so loads without running code."""

import io
import pickle
import time
import zipfile
from contextlib import suppress
from typing import Any

import torch

from torchlin.evaluate.job import Job
from torchlin.messages.caveats import Caveat, Kind
from torchlin.sampling.tally import State, Tally
from torchlin.settings.checks import SettingError
from torchlin.storage.folder import FORMAT, Folder
from torchlin.storage.unchanged import require_same_problem

PAUSE = 1.0  # Seconds between checkpoints, at least.
_PAUSE_IN_SAVES = 30  # And at least so many times as long as saving took, so that it costs about 3% of the run.


def _serialised(content: Any) -> io.BytesIO:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer


class RunCheckpoint:
    """Saves every second or so, and less often if saving would take over 3% of the time."""

    def __init__(self, folder: Folder, name: str, job: Job, tally: Tally) -> None:
        self.folder, self.name, self.tally, self.due = folder, name, tally, 0.0
        self.fingerprint = [*job.spec.full_spectrum.fingerprint(), len(tally.steps)]

    def restore(self, same_columns: bool) -> State | None:
        """Put the saved tally in place, and return the method's state. A run on other columns starts again."""
        tally, path = self.tally, self.folder.path / self.name
        if not path.exists():
            return None
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # Torch writes checksums, but doesn't read them.
                    raise zipfile.BadZipFile
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # Damage shows as any of a dozen kinds.
            raise SettingError(
                f"{path} is damaged, or holds more than data ({type(error).__name__}). Delete it to start again."
            ) from None
        require_same_problem(self.folder.path, saved["fingerprint"], self.fingerprint)
        if not same_columns:
            return None
        tally.columns = {name: column.numpy() for name, column in saved["columns"].items()}
        tally.extremes[:], tally.position = saved["extremes"].numpy(), saved["position"]
        tally.caveats = [Caveat(Kind.OTHER, text) for text in saved["warnings"]]  # A run only prints them.
        if saved["group_size"] != tally.group_size:  # The memory limit has changed.
            return None
        with suppress(pickle.UnpicklingError):  # A state that is more than data: its group starts again.
            return torch.load(io.BytesIO(saved["state"].numpy().tobytes()), map_location="cpu", weights_only=True)
        return None

    def save(self) -> None:
        tally, started, complete = self.tally, time.monotonic(), self.tally.is_complete
        if started < self.due or not (complete or tally.state):
            return
        state = _serialised(None)
        if not complete and tally.state:
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                state = _serialised(tally.state())
        content = {
            "format": FORMAT,
            "fingerprint": self.fingerprint,
            "columns": {name: torch.from_numpy(column) for name, column in tally.columns.items()},
            "extremes": torch.from_numpy(tally.extremes),
            "position": tally.position,
            "group_size": tally.group_size,
            "warnings": [caveat.text for caveat in tally.caveats],
            "state": torch.frombuffer(state.getbuffer(), dtype=torch.uint8),
        }
        self.folder.write(self.name, _serialised(content), listed=False)
        self.due = time.monotonic() + max(PAUSE, _PAUSE_IN_SAVES * (time.monotonic() - started))
