"""A study's files: a checkpoint as each unit ends, and the report."""

from __future__ import annotations

import json
import shlex
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchlin.evaluate.spec import Spec
from torchlin.report import style
from torchlin.report.board import Board
from torchlin.report.charts import chart
from torchlin.report.content import Report, Section
from torchlin.report.page import page
from torchlin.report.tex import table_tex
from torchlin.results import Row
from torchlin.settings.checks import SettingError
from torchlin.storage.folder import FORMAT, Folder
from torchlin.storage.load import SHOWN
from torchlin.storage.unchanged import require_same_code, require_same_problem

if TYPE_CHECKING:
    from torchlin.studies.experiment import Experiment, Rows, Unit

CHECKPOINT = "checkpoint.json"


def _checksum(units: object) -> int:
    return zlib.crc32(json.dumps(units).encode())


def repeat_command(report: Report, config: Mapping[str, Any], out: Path) -> str:
    """The command that the report offers. A study from Python has none, since its algorithms may have no names."""
    if not (report.repeat and (given := config.get("command"))):
        return ""
    table, words, inherited = report.repeat
    groups = (*inherited, "bounds.", "overlay.", "data.", "seed=", "trials=")
    kept = [word for word in given["overrides"] if word.lstrip("+").startswith(groups)]
    folders = [word for path in given["paths"][1:] for word in ("--config-dir", path)]
    return shlex.join(
        ["python", "-m", "torchlin", *folders, *words, "problem=file", f"problem.path={out / table}", *kept]
    )


class StudyRecorder:
    def __init__(self, folder: Folder, experiment: Experiment, spec: Spec, units: Mapping[str, Unit]) -> None:
        self.folder, self.experiment, self.fingerprint = folder, experiment, spec.full_spectrum.fingerprint()
        self.names, self.logged = list(units), 0
        self.done = self._restore(units)
        own_code = {name: numbers for name, unit in units.items() if (numbers := unit.own_code())}
        require_same_code(folder.path, folder.summary, {name: own_code.get(name, {}) for name in self.done})
        folder.summary |= {"fingerprint": self.fingerprint, "own_code": own_code}
        self.saved = {name: [asdict(row) for row in rows] for name, rows in self.done.items()}
        if (folder.path / CHECKPOINT).exists():
            self._save()  # Without the units that were left out, whose code may have changed.
        folder.save_summary()
        self.board = Board(folder.path)
        self._log()

    @property
    def rows(self) -> Rows:
        return {name: self.done[name] for name in self.names if name in self.done}

    def _restore(self, units: Mapping[str, Unit]) -> dict[str, Sequence[Row]]:
        """A saved unit that the study doesn't have, as after an edit of a user's study, is left out."""
        if not (path := self.folder.path / CHECKPOINT).exists():
            return {}
        try:
            saved = json.loads(path.read_text(encoding="utf-8"))
            if saved["checksum"] != _checksum(saved["units"]):
                raise ValueError
            problem, known = saved["fingerprint"], saved["units"].keys() & units
            done = {name: list(map(units[name].row.restore, saved["units"][name])) for name in known}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise SettingError(f"{path} is damaged. Delete it to start again.") from None
        require_same_problem(self.folder.path, problem, self.fingerprint)
        return dict(done)

    def _log(self) -> None:
        """Log the units in their order, whichever ends first: TensorBoard drops points when steps go backward."""
        while self.logged < len(self.names) and (name := self.names[self.logged]) in self.done:
            for trace in self.experiment.traces(name, self.done[name]):
                self.board.scalars(trace.run, trace.steps, {trace.tag: trace.values}, trace.is_geometric)
            self.logged += 1

    def _save(self) -> None:
        content = {
            "format": FORMAT,
            "fingerprint": self.fingerprint,
            "units": self.saved,
            "checksum": _checksum(self.saved),
        }
        self.folder.write(CHECKPOINT, json.dumps(content), listed=False)

    def add(self, name: str, rows: Sequence[Row]) -> None:
        self.done[name], self.saved[name] = rows, [asdict(row) for row in rows]
        self._save()
        self._log()
        self.board.scalars("report", [len(self.done)], {"share_done": [len(self.done) / len(self.names)]})

    def write_table(self) -> None:
        if not (table := self.experiment.table(self.rows)).empty:
            self.folder.write_table("results.csv", table)

    def finish(self, report: Report, shown: str) -> None:
        folder, pngs, narrow = self.folder, {}, {}
        for section in report.sections:
            for name, panels in section.figures.items():
                figure = chart(panels)
                pngs[name] = style.render(figure)
                figure.set_layout_engine("none")  # It is laid out already.
                folder.write(f"figures/{name}.png", pngs[name])
                folder.write(f"figures/{name}.pdf", style.render(figure, "pdf"))
                narrow[name] = style.render(chart(panels, is_narrow=True))
                self.board.image("report", name, pngs[name])
        for name, text in report.files.items():
            folder.write(name, text)
        folder.write(SHOWN, shown)
        folder.write("table.tex", table_tex(report.printed, report.warnings))
        given = folder.summary["config"].get("command")  # A study from Python has none.
        command = shlex.join(["python", "-m", "torchlin", *given["overrides"]]) if given else ""
        closing = Section("command", "This report", notes=report.warnings, command=command)
        again = repeat_command(report, folder.summary["config"], folder.path)
        repeat = [Section("repeat", "To repeat it", command=again)] if again else []
        sections = [*report.sections, *repeat, closing]
        folder.write(
            "report.html", page(report.title, report.introduction, sections, pngs, report.printed.answer, narrow)
        )
        self.board.text("report", "result", "    " + report.printed.text.replace("\n", "\n    "))
        folder.save_summary("finished")
        (folder.path / CHECKPOINT).unlink(missing_ok=True)
