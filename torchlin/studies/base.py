"""What all studies share: units of work that are saved as they end, and the report."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from torchlin.algorithms.plan import Algorithm
from torchlin.folder import FORMAT, Folder, new_summary, strict
from torchlin.record.checkpoint import fingerprint, require_same_problem
from torchlin.report.board import Board
from torchlin.report.charts import chart
from torchlin.report.page import Section, page
from torchlin.report.progress import progress
from torchlin.report.style import render
from torchlin.runner.job import Spec
from torchlin.settings import SettingError, whole

Maker = Callable[[Mapping[str, Any]], Algorithm]  # An algorithm with some of its keys changed.
Row = dict[str, Any]
Unit = Callable[[], list[Row]]
CHECKPOINT = "checkpoint.json"


@dataclass(frozen=True)
class Report:
    title: str
    introduction: str
    sections: Sequence[Section]
    summary: dict[str, Any]
    text: str  # For the terminal.
    warnings: Sequence[str] = field(default_factory=list)


class Study(Protocol):
    @property
    def jobs(self) -> int: ...

    def units(self, spec: Spec, makers: Mapping[str, Maker]) -> dict[str, Unit]:
        """The work, by name. Bad settings are refused here, before there is a folder."""

    def log(self, board: Board, rows: list[Row]) -> None:
        """Show one unit's rows in TensorBoard."""

    def report(self, spec: Spec, rows: pd.DataFrame) -> Report: ...


def check_jobs(jobs: Any) -> int:
    if (jobs := whole("study.jobs", jobs, high=4096)) > 1:
        try:
            import joblib  # noqa: F401
        except ImportError:
            raise SettingError("study.jobs needs joblib. Run pip install '.[joblib]' in the clone.") from None
    return jobs


def _named(name: str, unit: Unit) -> tuple[str, list[Row]]:
    return name, unit()


def _perform(units: dict[str, Unit], jobs: int) -> Iterator[tuple[str, list[Row]]]:
    """Units are dropped as they go, and with them the samples that they hold."""
    pending = ((name, units.pop(name)) for name in list(units))
    if jobs == 1:
        return (_named(name, unit) for name, unit in pending)
    import joblib

    parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
    return parallel(joblib.delayed(_named)(name, unit) for name, unit in pending)


def _saved(folder: Folder, problem: list[float]) -> dict[str, list[Row]]:
    if not (path := folder.path / CHECKPOINT).exists():
        return {}
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
    except ValueError:
        raise SettingError(f"{path} is damaged. Delete it to start again.") from None
    require_same_problem(folder, saved["fingerprint"], problem)
    return saved["units"]


def _write(folder: Folder, board: Board, report: Report, config: Mapping[str, Any]) -> None:
    pngs = {}
    for section in report.sections:
        for name, panels in section.figures.items():
            figure = chart(panels)
            pngs[name] = render(figure)
            figure.set_layout_engine("none")  # It is laid out already.
            folder.write(f"figures/{name}.png", pngs[name])
            folder.write(f"figures/{name}.pdf", render(figure, "pdf"))
            board.image("report", name, pngs[name])
    command = shlex.join(["python", "-m", "torchlin", *config.get("command", {}).get("overrides", ())])
    closing = Section("command", "This report", notes=report.warnings, command=command)
    folder.write("report.html", page(report.title, report.introduction, [*report.sections, closing], pngs))
    board.text("report", "result", "    " + report.text.replace("\n", "\n    "))


def conduct(
    study: Study, spec: Spec, makers: Mapping[str, Maker], config: Mapping[str, Any], out: Path, resume: bool
) -> tuple[dict[str, Any], str]:
    """Run the study in its folder, and return its summary and what to print."""
    jobs, units = check_jobs(study.jobs), study.units(spec, makers)
    names, problem = list(units), fingerprint(spec.spectrum)
    folder = Folder(out, new_summary("study", config), resume)
    with folder.running():
        done, board = _saved(folder, problem), Board(out)

        def table() -> pd.DataFrame:
            rows = pd.DataFrame([row for name in names for row in done.get(name, ())])
            folder.write_table("results.csv", rows.drop(columns="risks", errors="ignore"))
            return rows

        for name, rows in done.items():
            del units[name]
            study.log(board, rows)
        try:
            with progress("study", len(names), len(done)) as bar:
                for name, rows in _perform(units, jobs):
                    # Through JSON, so that a resumed study sees the very values that an unbroken one does.
                    done[name] = json.loads(json.dumps(rows, default=lambda value: value.tolist()))
                    folder.write(
                        CHECKPOINT, json.dumps({"format": FORMAT, "fingerprint": problem, "units": done}), listed=False
                    )
                    study.log(board, done[name])
                    board.scalars("report", [len(done)], {"share_done": [len(done) / len(names)]})
                    bar.update()
        except KeyboardInterrupt:
            if done:
                table()
            raise
        report = study.report(spec, table())
        _write(folder, board, report, config)
        folder.summary |= strict(report.summary) | {"warnings": list(report.warnings)}
        folder.save_summary("finished")
        (out / CHECKPOINT).unlink(missing_ok=True)
    return folder.summary, f"{report.text}\n\nreport: {out / 'report.html'}"
