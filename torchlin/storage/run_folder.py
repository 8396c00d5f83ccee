"""A run's files: written as its trials go, and at its end."""

from __future__ import annotations

import io
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torchlin.evaluate import run_result
from torchlin.evaluate.curve import Curve
from torchlin.evaluate.doubts import vetted
from torchlin.evaluate.job import Job
from torchlin.messages.wording import number
from torchlin.report import style
from torchlin.report.board import Board
from torchlin.report.metrics_figure import metrics_figure
from torchlin.report.of_run import last_risk_text
from torchlin.report.risk_figure import risk_figure
from torchlin.results import Result
from torchlin.storage.folder import Folder
from torchlin.storage.live_curves import Live
from torchlin.storage.unchanged import require_same_code

if TYPE_CHECKING:
    from torchlin.sampling.tally import Observer, State, Tally

CHECKPOINT = "checkpoint.pt"


def _numbers(curve: Curve) -> dict[str, float]:
    """The step and the penalty that the keys came to. With a /gram step, the mean over the trials."""
    forms = [each.plan.form for each in curve.plans]
    by_trial = [form.parameters if form else {} for form in forms]
    numbers = {name: float(np.mean([each.get(name, np.nan) for each in by_trial])) for name in ("lr", "penalty")}
    if forms[0] is None and len(curve.mean.get("lr", ())) > 1:
        numbers["lr"] = float(np.fmax.reduce(curve.mean["lr"]))
    return numbers


def _outcome(summary: Mapping[str, Any]) -> dict[str, str]:
    risk = summary["risk"]
    return {"risk": last_risk_text(summary), "risk, best": number(risk["best"], risk.get("best_se"))}


class Recorder:
    """An observer of the trials, around another that shows their progress."""

    def __init__(
        self, folder: Folder, job: Job, steps: Sequence[int], progress: Observer, description: Mapping[str, Any]
    ) -> None:
        self.description = description
        self.folder, self.job, self.steps, self.progress = folder, job, steps, progress
        self.tally: Tally | None = None
        self.next_log = 0.0

    @cached_property
    def live(self) -> Live:
        """The writer of TensorBoard's curves. Making it clears tb/, so it waits for the checkpoint to be accepted."""
        return Live(Board(self.folder.path), self.job, self.steps, self.folder.summary["config"])

    def restore(self, tally: Tally) -> State | None:
        from torchlin.storage.run_checkpoint import RunCheckpoint  # It imports torch.

        self.checkpoint = RunCheckpoint(self.folder, CHECKPOINT, self.job, tally)
        same_columns = self.folder.summary.get("data_meaning") == self.description["data_meaning"]
        if (self.folder.path / CHECKPOINT).exists():
            require_same_code(self.folder.path, self.folder.summary, self.description["own_code"])
        state, self.tally = self.checkpoint.restore(same_columns), tally
        self.folder.summary |= self.description
        self.folder.save_summary()
        self.progress.restore(tally)
        return state

    def notice(self, tally: Tally) -> None:
        self.progress.notice(tally)
        if tally.is_complete and self.job.spec.export:
            self._export(tally)
        self.checkpoint.save()
        if tally.sample.trials.stop == tally.trials.stop and tally.filled and time.monotonic() >= self.next_log:
            from torchlin.evaluate.tallied import so_far  # It imports torch.

            self.live.log(so_far(self.job, tally, len(tally.trials), tally.filled))
            self.next_log = time.monotonic() + 0.5

    def _write_arrays(self, name: str, arrays: Mapping[str, Any], listed: bool) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        self.folder.write(name, buffer, listed)

    def _export(self, tally: Tally) -> None:
        sample, (X, y), w = tally.sample, tally.sample.data.batch(), tally.weights()
        for lane, trial in enumerate(sample.trials):
            by_lane = {"X": X, "y": y, "eigenvalues": sample.eigenvalues, "w": w, "w_star": sample.scorer.target}
            tensors = {name: tensor[lane] for name, tensor in by_lane.items()} | sample.scorer.exported(lane)
            arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
            self._write_arrays(f"sample_{trial}.npz", arrays, listed=False)

    def _write(self, curve: Curve) -> Result:
        """Every file but the summary."""
        folder, board = self.folder, self.live.board
        result = run_result.result(self.job, curve, folder.summary | dict(self.description))
        folder.summary |= {key: value for key, value in result.summary.items() if key != "files"}
        folder.write_table("curves.csv", result.curves)
        folder.write_table("bounds.csv", result.bounds)
        self._write_arrays("trials.npz", result.trials, listed=True)
        folder.write("risk.png", png := style.render(risk_figure(result)))

        if curve.metrics:
            folder.write("metrics.png", of_metrics := style.render(metrics_figure(result, list(curve.metrics))))
            board.image("risk", "metrics", of_metrics)

        self.live.log(curve, curve.ended)
        board.image("risk", "risk", png)
        for name in "gaussian_twin", "median_risk":
            if name in result.curves:
                board.scalars(name, curve.steps, {"excess_risk": result.curves[name].tolist()}, self.live.is_geometric)
        for name in result.summary["bounds"]:
            applies = result.curves[f"{name}_applies"].to_numpy(dtype=float)
            changes = np.flatnonzero(np.diff(applies))
            rows = sorted({0, len(applies) - 1, *changes, *(changes + 1)})
            board.scalars(
                name, [curve.steps[row] for row in rows], {"preconditions_hold": applies[rows]}, self.live.is_geometric
            )
        risks = {f"result/{key}_risk": result.summary["risk"][key] for key in ("final", "best")}
        board.settings("risk", folder.summary["config"], _numbers(curve), _outcome(result.summary), list(risks))
        board.scalars("risk", [0], {tag: [risk] for tag, risk in risks.items() if risk is not None})
        return result

    def write_part(self) -> None:
        """What an interrupted run has. It may be over fewer trials than the live curve, which it replaces."""
        if self.tally and any(self.tally.position):
            from torchlin.evaluate.tallied import curve  # It imports torch.

            vars(self).pop("live", None)
            self._write(vetted(self.job, curve(self.job, self.tally)))

    def finish(self, curve: Curve) -> Result:
        if np.any(curve.withheld):  # The live curve has those steps.
            vars(self).pop("live", None)
        result = self._write(curve)
        self.folder.save_summary(result.summary["status"])
        (self.folder.path / CHECKPOINT).unlink(missing_ok=True)
        result.summary.update(seconds=self.folder.summary["seconds"], files=self.folder.summary["files"])
        return result
