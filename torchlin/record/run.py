"""One run, with a progress bar and, if it has a folder, every file."""

import io
import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchlin.folder import Folder, new_summary
from torchlin.record import checkpoint
from torchlin.record.live import Live
from torchlin.report.board import Board
from torchlin.report.progress import progress
from torchlin.report.risk_figure import risk_figure
from torchlin.report.style import render
from torchlin.results import Result
from torchlin.runner import outcome
from torchlin.runner.evaluate import Curves, Tick, evaluate, start
from torchlin.runner.job import Job


def _ticks(job: Job, curves: Curves, state: dict[str, Any] | None = None) -> Iterator[Tick]:
    trials = len(curves.extremes)
    with progress(job.method, trials, curves.position[0]) as bar:
        for tick in evaluate(job, curves, state):
            share = 1 if tick.complete else tick.piece.reached / max(job.steps[-1], 1)
            bar.update(max(0, min(tick.group.start + share * len(tick.group), trials) - bar.n))
            yield tick
            del tick  # It holds the sample, which must go before the next is drawn.


def _arrays(folder: Folder, name: str, arrays: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    folder.write(name, buffer, listed=name == "trials.npz")


def _export(folder: Folder, tick: Tick) -> None:
    assert tick.sample and tick.piece.weights
    sample, (X, y), w = tick.sample, tick.sample.data.batch(), tick.piece.weights()
    for lane, trial in enumerate(tick.group):
        arrays = {
            "X": X[lane],
            "y": y[lane],
            "eigenvalues": sample.eigenvalues[lane],
            "w_star": sample.w_star,
            "w": w[lane],
        }
        _arrays(folder, f"sample_{trial}.npz", {name: array.cpu().numpy() for name, array in arrays.items()})


def _write(folder: Folder, live: Live, curves: Curves) -> Result:
    """Every file but the summary."""
    result = outcome.result(live.job, curves, folder.summary)
    folder.summary |= {key: value for key, value in result.summary.items() if key != "files"}
    folder.write_table("curves.csv", result.curves)
    folder.write_table("bounds.csv", result.bounds)
    _arrays(folder, "trials.npz", result.trials)
    folder.write("risk.png", png := render(risk_figure(result)))

    board, steps = live.board, live.job.steps[: len(result.curves)]
    live.flush(curves, *result.trials["risk"].shape)
    board.image("risk", "risk", png)
    for name in result.summary["bounds"]:
        applies = result.curves[f"{name}_applies"].to_numpy(dtype=float)
        changes = np.flatnonzero(np.diff(applies))
        rows = sorted({0, len(steps) - 1, *changes, *(changes + 1)})
        board.scalars(name, [steps[row] for row in rows], {"preconditions_hold": applies[rows]}, live.job.steps[-1])
    risk = {
        f"result/{key}_risk": [np.nan if (value := result.summary["risk"][key]) is None else value]
        for key in ("final", "best")
    }
    board.settings("risk", folder.summary["config"], list(risk))
    board.scalars("risk", [0], risk)
    return result


def record(job: Job, config: Mapping[str, Any], out: Path | None, resume: bool = False) -> Result:
    curves, started = start(job), time.monotonic()
    summary = new_summary("run", config) | outcome.describe_job(job)
    if out is None:
        deque(_ticks(job, curves), maxlen=0)
        return outcome.result(job, curves, summary | {"seconds": round(time.monotonic() - started, 3)})

    folder = Folder(out, summary, resume)
    with folder.running():
        saver = checkpoint.RunCheckpoint(folder, job)
        state, live = saver.restore(curves), Live(Board(out), job)
        try:
            for tick in _ticks(job, curves, state):
                if tick.complete and job.spec.export:
                    _export(folder, tick)
                saver.save(curves, tick)
                if tick.group.stop == len(curves.extremes):
                    live.follow(curves, tick.rows)
                del tick
        except KeyboardInterrupt:
            if any(curves.position):
                _write(folder, Live(Board(out), job), curves)
            raise
        result = _write(folder, live, curves)
        folder.save_summary(result.summary["status"])
        (out / checkpoint.NAME).unlink(missing_ok=True)
    result.summary.update(seconds=folder.summary["seconds"], files=folder.summary["files"])
    return result
