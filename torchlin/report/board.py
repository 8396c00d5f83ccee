"""TensorBoard event files. Curves overlay in one chart because sibling runs share a tag."""

import json
import math
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.text.summary_v2 import text_pb

from torchlin.report.records import framed

_NOTE = "The mean excess risk, and the paper's bounds **up to constants**. `preconditions_hold` shows where they hold."
_HPARAMS = ("algo", "algo.lr", "algo.penalty", "problem", "n", "trials", "seed", "method", "data.design")


class Board:
    """Writes at once and in this thread, so that a full disk stops the run. SummaryWriter would hide it."""

    def __init__(self, folder: Path) -> None:
        self.path, self._name = folder / "tb", f"events.out.tfevents.{time.time():.6f}.torchlin"
        self._described: set[tuple[str, str]] = set()
        if self.path.exists():
            shutil.rmtree(self.path)  # A resumed run logs its whole curve anew, so that no point is doubled.

    def _write(self, run: str, events: Iterable[Event]) -> None:
        run = quote(run, safe=" =").replace(".", "%2E")  # It may be a user's name for an algorithm.
        (self.path / run).mkdir(parents=True, exist_ok=True)
        with (self.path / run / self._name).open("ab") as file:
            first = [] if file.tell() else [Event(wall_time=time.time(), file_version="brain.Event:2")]
            file.write(framed([event.SerializeToString() for event in (*first, *events)]))

    def scalars(self, run: str, steps: Sequence[int], tags: Mapping[str, Any], last: int = 0) -> None:
        """Log the finite values. If the `last` step outgrows 64 bits, also log against 100·log₁₀(step)."""
        now, events = time.time(), []
        for tag, values in tags.items():
            curves = {tag: [step if step < 2**63 else None for step in steps]}
            if last >= 2**63:
                curves[f"{tag}_by_100_log10_step"] = [round(100 * math.log10(s)) if s else None for s in steps]
            for name, axis in curves.items():
                for step, value in {s: v for s, v in zip(axis, values, strict=True) if s is not None}.items():
                    if abs(value) < 3e38:  # Scalars are float32.
                        event = Event(wall_time=now, step=step)
                        entry = event.summary.value.add(tag=name, simple_value=value)
                        if tag == "excess_risk" and (run, name) not in self._described:
                            self._described.add((run, name))
                            entry.metadata.CopyFrom(SummaryMetadata(summary_description=_NOTE))
                        events.append(event)
        self._write(run, events)

    def _summary(self, run: str, *parts: Summary) -> None:
        self._write(run, (Event(wall_time=time.time(), summary=part) for part in parts))

    def image(self, run: str, tag: str, png: bytes) -> None:
        width, height = (int.from_bytes(png[at : at + 4]) for at in (16, 20))
        image = Summary.Image(width=width, height=height, colorspace=4, encoded_image_string=png)
        self._summary(run, Summary(value=[Summary.Value(tag=tag, image=image)]))

    def text(self, run: str, tag: str, words: str) -> None:
        self._summary(run, text_pb(f"{tag}/text_summary", words))

    def settings(self, run: str, config: Mapping[str, Any], metrics: Sequence[str]) -> None:
        """Every run logs the same keys, or the HParams tab would leave it out."""
        values: dict[str, Any] = {}
        for key in _HPARAMS:
            group, _, name = key.partition(".")
            value = config.get(group)
            if isinstance(value, Mapping):
                value = value.get(name) if name else str(value.get("_target_")).rpartition(".")[2]
            values[key] = float(value) if key in ("n", "trials", "seed") and value is not None else str(value)
        for group in ("algo", "problem"):
            values[f"{group} settings"] = json.dumps({k: v for k, v in config[group].items() if k != "_target_"})
        columns = hparams.hparams_config_pb(list(map(hparams.HParam, values)), list(map(hparams.Metric, metrics)))
        self._summary(run, columns, hparams.hparams_pb(values, trial_id=str(self.path.parent)))
