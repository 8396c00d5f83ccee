"""The mean risk and the bounds in TensorBoard, while the last group of trials runs."""

import time

import numpy as np

from torchlin.report.board import Board
from torchlin.runner.bounds_table import bound_columns
from torchlin.runner.evaluate import Curves
from torchlin.runner.job import Job
from torchlin.runner.outcome import shown_steps

_TAGS = {
    "risk": "excess_risk",
    "bias": "parts/bias",
    "variance": "parts/variance",
    "loss": "train/loss",
    "lr": "train/lr",
}


class Live:
    def __init__(self, board: Board, job: Job) -> None:
        self.board, self.job, self.logged, self.due = board, job, 0, 0.0
        self.bounds: dict[str, np.ndarray] | None = None

    def follow(self, curves: Curves, rows: int) -> None:
        """Log the new steps among the first `rows`, at most twice a second."""
        if time.monotonic() >= self.due:
            self.flush(curves, len(curves.extremes), rows)
            self.due = time.monotonic() + 0.5

    def flush(self, curves: Curves, trials: int, rows: int) -> None:
        """Log the mean of the first `trials` up to there."""
        job = self.job
        if self.bounds is None:
            self.bounds = {
                name: bound_columns(job, name, curves.extremes[:trials], job.steps)["value"] for name in job.plan.bounds
            }
        new = slice(self.logged, max(self.logged, shown_steps(job, curves.columns["risk"][:trials, :rows])))
        steps, self.logged = job.steps[new], new.stop
        means = {
            tag: curves.columns[name][:trials, new].mean(0).tolist()
            for name, tag in _TAGS.items()
            if name in curves.columns
        }
        self.board.scalars("risk", steps, means, job.steps[-1])
        for name, values in self.bounds.items():
            self.board.scalars(name, steps, {"excess_risk": values[new].tolist()}, job.steps[-1])
