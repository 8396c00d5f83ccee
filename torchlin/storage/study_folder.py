"""A study's files: a checkpoint as each unit ends, and the report."""

from __future__ import annotations

import json
import shlex
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchlin.report import style
from torchlin.report.board import Board
from torchlin.report.charts import chart
from torchlin.report.content import Panel, Report, Section
from torchlin.report.page import Picture, manual, page
from torchlin.report.tex import table_tex
from torchlin.results import Row
from torchlin.settings.checks import SettingError
from torchlin.storage.folder import FORMAT, STUDY_CHECKPOINT, Folder
from torchlin.storage.load import SHOWN
from torchlin.storage.unchanged import require_stamp, stamp

if TYPE_CHECKING:
    from torchlin.studies.experiment import Experiment, Rows, Unit


def _checksum(units: object) -> int:
    return zlib.crc32(json.dumps(units).encode())


def repeat_command(report: Report, config: Mapping[str, Any], out: Path) -> str:
    """The command that the report offers. A study from Python has none, since its algorithms may have no names."""
    if not (report.repeat and (given := config.get("command"))):
        return ""
    table, words, inherited, algos = report.repeat
    labelled = given.get("labelled", {})
    entries = (json.dumps(labelled[algo], ensure_ascii=False) if algo in labelled else algo for algo in algos)
    words = [*words, f"study.algos=[{','.join(entries)}]"]
    groups = (*inherited, "bounds.", "overlay.", "data.", "seed=", "trials=")
    kept = [word for word in given["overrides"] if word.lstrip("+").startswith(groups)]
    folders = [word for path in given["paths"][1:] for word in ("--config-dir", path)]
    return shlex.join(
        ["python", "-m", "torchlin", *folders, *words, "problem=file", f"problem.path={out / table}", *kept]
    )


class StudyFolder(Folder):
    def __init__(self, path: Path, summary: dict[str, Any], resume: bool, experiment: Experiment) -> None:
        super().__init__(path, summary, resume)
        self.renew(summary)
        self.experiment, self.logged = experiment, 0

    def restore(self, units: Mapping[str, Unit]) -> Rows:
        """Begin with what the checkpoint has of these units, and return their rows."""
        self.names = list(units)
        self.saved = {name: rows for name, rows in self._read_checkpoint().items() if name in units}
        self.done: dict[str, Sequence[Row]] = {
            name: list(map(units[name].row.restore, rows)) for name, rows in self.saved.items()
        }
        self.board = Board(self.path)
        self._log()
        return self.done

    def _read_checkpoint(self) -> dict[str, Any]:
        if not (path := self.path / STUDY_CHECKPOINT).exists():
            return {}
        try:
            saved = json.loads(path.read_text(encoding="utf-8"))
            if saved["checksum"] != _checksum(saved["units"]):
                raise ValueError
        except (ValueError, KeyError, TypeError):
            raise SettingError(f"{path} is damaged. Delete it to start again.") from None
        require_stamp(path, saved, self.summary)
        return saved["units"]

    def _log(self) -> None:
        """Log the units in their order, whichever ends first: TensorBoard drops points when steps go backward."""
        while self.logged < len(self.names) and (name := self.names[self.logged]) in self.done:
            for trace in self.experiment.traces(name, self.done[name]):
                self.board.scalars(trace.run, trace.steps, {trace.tag: trace.values}, trace.is_geometric)
            self.logged += 1

    def add(self, name: str, rows: Sequence[Row]) -> None:
        self.done[name], self.saved[name] = rows, [asdict(row) for row in rows]
        content = {"format": FORMAT, "stamp": stamp(self.summary), "units": self.saved}
        self.write(STUDY_CHECKPOINT, json.dumps(content | {"checksum": _checksum(self.saved)}), listed=False)
        self._log()
        self.board.scalars("report", [len(self.done)], {"share_done": [len(self.done) / len(self.names)]})

    def write_results(self) -> None:
        rows = {name: self.done[name] for name in self.names if name in self.done}
        if not (table := self.experiment.table(rows)).empty:
            self.write_table("results.csv", table)

    def _write_figure(self, name: str, panels: Sequence[Panel]) -> Picture:
        figure = chart(panels)
        png = style.render(figure)
        figure.set_layout_engine("none")  # It is laid out already.
        self.write(f"figures/{name}.png", png)
        self.write(f"figures/{name}.pdf", style.render(figure, "pdf"))
        self.board.image("report", name, png)
        return Picture(png, style.render(chart(panels, is_narrow=True)))

    def _write_pages(self, report: Report, pictures: Mapping[str, Picture]) -> None:
        given = self.summary["config"].get("command")  # A study from Python has none.
        command = shlex.join(["python", "-m", "torchlin", *given["overrides"]]) if given else ""
        if again := repeat_command(report, self.summary["config"], self.path):
            report = replace(report, sections=[*report.sections, Section("repeat", "To repeat it", command=again)])
        written = [name for name in ("results.csv", "table.tex", *report.files) if name in self.summary["files"]]
        study = type(self.experiment).__name__
        self.write("report.html", page(report, pictures, [*written, "summary.json"], study, command))
        self.write("manual.html", manual())

    def finish(self, report: Report, shown: str) -> None:
        figures = {name: panels for section in report.sections for name, panels in section.figures.items()}
        pictures = {name: self._write_figure(name, panels) for name, panels in figures.items()}
        for name, text in report.files.items():
            self.write(name, text)
        self.write(SHOWN, shown)
        self.write("table.tex", table_tex(report.printed, report.warnings))
        self._write_pages(report, pictures)
        self.board.text("report", "result", "    " + report.printed.text.replace("\n", "\n    "))
        self.save_summary("finished")
        (self.path / STUDY_CHECKPOINT).unlink(missing_ok=True)
