"""TensorBoard event files. Curves overlay in one chart because sibling runs share a tag."""

import json
import math
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.plugins.scalar.metadata import create_summary_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

_NOTE = "The mean risk, and each bound where it applies. Measured constants are numerical evidence, and no proof."
_STEP_LIMIT = 2**63  # An event's step is an int64.
_VALUE_LIMIT = 3e38  # An event's value is a float32.
_LONGEST_NAME = 240  # File systems allow 255 bytes.
_RGBA = 4  # TensorBoard's code for an image's colour space.


class Board:
    """A writer of the event files under a folder's tb/.

    It writes at once and in the calling thread, so that a full disk stops the run. SummaryWriter would hide that.
    """

    def __init__(self, folder: Path) -> None:
        self.path, self._name = folder / "tb", f"events.out.tfevents.{time.time():.6f}.torchlin"
        self._last: dict[tuple[str, str], int] = {}  # The last step that was logged, by run and tag.
        if self.path.exists():
            shutil.rmtree(self.path)  # A resumed run logs its whole curve anew, so that no point is doubled.

    def _write(self, run: str, events: Iterable[Event]) -> None:
        # The name may be a user's. A dot stays only before a digit, where it can't be part of a path such as `..`.
        run = re.sub(r"\.(?!\d)", "%2E", quote(run, safe=" ="))[:_LONGEST_NAME]
        (self.path / run).mkdir(parents=True, exist_ok=True)
        with (self.path / run / self._name).open("ab") as file:
            first = [] if file.tell() else [Event(wall_time=time.time(), file_version="brain.Event:2")]
            writer = RecordWriter(file)
            for event in *first, *events:
                writer.write(event.SerializeToString())

    @staticmethod
    def has_room_for(step: int) -> bool:
        return step < _STEP_LIMIT

    def scalars(
        self, run: str, steps: Sequence[int], tags: Mapping[str, Any], is_geometric: bool = False, by_step: bool = True
    ) -> None:
        """Log a curve for each tag, which maps to its values at `steps`.

        TensorBoard has no logarithmic axis of steps. So if the steps are geometric, each curve is logged a second
        time against 100·log₁₀(step), and only so unless `by_step`.
        """
        axes = {"": [step if self.has_room_for(step) else None for step in steps]} if by_step else {}
        if is_geometric:
            axes["_by_100_log10_step"] = [round(100 * math.log10(step)) if step else None for step in steps]
        now, events = time.time(), []
        for tag, values in tags.items():
            for suffix, axis in axes.items():
                # Rounded logarithms of steps can coincide, and then the last value is kept.
                points = {step: value for step, value in zip(axis, values, strict=True) if step is not None}
                for step, value in points.items():
                    is_new = step > self._last.get((run, tag + suffix), -math.inf)
                    if is_new and abs(value) < _VALUE_LIMIT:
                        event = Event(wall_time=now, step=step)
                        entry = event.summary.value.add(tag=tag + suffix, simple_value=value)
                        if tag == "excess_risk" and (run, tag + suffix) not in self._last:
                            # TensorBoard drops a description whose metadata doesn't name the scalar plugin.
                            entry.metadata.CopyFrom(create_summary_metadata(tag + suffix, _NOTE))
                        self._last[run, tag + suffix] = step
                        events.append(event)
        self._write(run, events)

    def _summary(self, run: str, *parts: Summary) -> None:
        self._write(run, (Event(wall_time=time.time(), summary=part) for part in parts))

    def image(self, run: str, tag: str, png: bytes) -> None:
        width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])  # From the PNG's header.
        image = Summary.Image(width=width, height=height, colorspace=_RGBA, encoded_image_string=png)
        self._summary(run, Summary(value=[Summary.Value(tag=tag, image=image)]))

    def text(self, run: str, tag: str, words: str) -> None:
        self._summary(run, text_pb(f"{tag}/text_summary", words))

    def settings(
        self,
        run: str,
        config: Mapping[str, Any],
        numbers: Mapping[str, float],
        outcome: Mapping[str, str],
        metrics: Sequence[str],
    ) -> None:
        """Log a run's settings for the HParams tab.

        Every run must log the same keys, or the tab would leave it out, and a NaN would empty the parallel coordinates.
        So a number that a run lacks is given as 0. The tab shows five settings, and the metrics only beyond them. So
        the `outcome` is logged as settings too, and those that say most are marked as differing, which puts them first.
        """
        values: dict[str, Any] = {
            group: str(config[group].get("_target_")).rpartition(".")[2] for group in ("algo", "problem")
        }
        values |= {"n": float(config["n"]), **outcome}
        shown_first = set(values)
        values |= {f"algo.{name}": 0.0 if math.isnan(number) else number for name, number in numbers.items()}
        values |= {key: float(config[key]) for key in ("trials", "seed")}
        values |= {"method": config["method"], "data.design": config["data"]["design"]}
        for group in ("algo", "problem"):
            values[f"{group} settings"] = json.dumps({k: v for k, v in config[group].items() if k != "_target_"})
        types = {
            key: "DATA_TYPE_STRING" if isinstance(value, str) else "DATA_TYPE_FLOAT64" for key, value in values.items()
        }
        experiment = api_pb2.Experiment(
            hparam_infos=[
                api_pb2.HParamInfo(name=key, type=kind, differs=key in shown_first) for key, kind in types.items()
            ],
            metric_infos=[summary_v2.Metric(tag).as_proto() for tag in metrics],
        )
        content = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(experiment=experiment))
        columns = Summary(
            value=[Summary.Value(tag=metadata.EXPERIMENT_TAG, metadata=content, tensor=metadata.NULL_TENSOR)]
        )
        self._summary(run, columns, summary_v2.hparams_pb(values, trial_id=str(self.path.parent)))
