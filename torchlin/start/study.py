"""One study: its units of work, in any number of processes, and then its report."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from torchlin.evaluate.spec import Spec
from torchlin.messages.progress import progress
from torchlin.report.content import Report
from torchlin.results import Row, Study
from torchlin.settings.checks import SettingError, whole
from torchlin.settings.plain_data import strict
from torchlin.storage.csv_tables import as_csv
from torchlin.storage.folder import Folder, new_summary
from torchlin.storage.load import parse_table
from torchlin.studies.experiment import Experiment, Maker, Rows, Unit


def _check_jobs(jobs: Any) -> int:
    if (jobs := whole("study.jobs", jobs, high=4096)) > 1:
        try:
            import joblib  # noqa: F401
        except ImportError:
            raise SettingError("study.jobs needs joblib. Run pip install '.[joblib]' in the clone.") from None
    return jobs


def _measure(name: str, unit: Unit, needed: Sequence[Sequence[Row]]) -> tuple[str, Sequence[Row]]:
    """Through JSON, so that a resumed study sees the very values that an unbroken one does."""
    text = json.dumps([asdict(row) for row in unit.work(*needed)], default=lambda value: value.tolist())
    return name, [unit.row.restore(saved) for saved in json.loads(text)]


def _perform(units: dict[str, Unit], jobs: int, done: Rows) -> Iterator[tuple[str, Sequence[Row]]]:
    """Carry out the units in waves, each of those whose needs are met.

    Units are dropped as they go, and with them the samples that they hold.
    """
    rows = dict(done)

    def task(name: str) -> tuple[str, Unit, list[Sequence[Row]]]:
        unit = units.pop(name)
        return name, unit._replace(own_code=dict), [rows[each] for each in unit.needs]

    with progress("study", len(rows) + len(units), len(rows)) as bar:
        while wave := [name for name, unit in units.items() if set(unit.needs) <= set(rows)]:
            if jobs == 1:
                results: Iterator[Any] = (_measure(*task(name)) for name in wave)
            else:
                import joblib

                parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
                results = parallel(joblib.delayed(_measure)(*task(name)) for name in wave)
            for name, measured in results:
                rows[name] = measured
                yield name, measured
                bar.update()


def _shown(report: Report) -> str:
    figures = {name: list(map(asdict, panels)) for each in report.sections for name, panels in each.figures.items()}
    content = {"text": report.printed.text, "figures": figures}
    return json.dumps(content, default=lambda values: np.asarray(values, dtype=float).tolist())


@contextmanager
def _telling_results(experiment: Experiment, finished: Callable[[], Rows]) -> Iterator[None]:
    """Put what the finished units have found before the other notes of an interruption."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        interruption.__notes__ = [*experiment.so_far(finished()), *getattr(interruption, "__notes__", ())]
        raise


def start_study(
    experiment: Experiment,
    spec: Spec,
    makers: Mapping[str, Maker],
    config: Mapping[str, Any],
    out: Path | None,
    resume: bool = False,
) -> tuple[Study, Report]:
    """Carry out a study, in a folder if there is one. What writes files is imported only then."""
    jobs, units, started = _check_jobs(experiment.jobs), experiment.units(spec, makers), time.monotonic()
    summary = new_summary("study", config)

    def conclude(rows: Rows, summary: dict[str, Any]) -> tuple[Study, Report]:
        report, problem = experiment.report(spec, rows), spec.full_spectrum
        report = replace(report, warnings=[*problem.warnings, *report.warnings])
        if problem.columns:
            summary["problem"] = {"origin": problem.origin, "columns": list(problem.columns)}
        if problem.test_share:
            summary.setdefault("problem", {})["test_share"] = problem.test_share
        summary |= strict(report.summary) | {"warnings": list(report.warnings)}
        return Study(summary, parse_table(as_csv(experiment.table(rows))), json.loads(_shown(report))), report

    if out is None:
        rows: dict[str, Sequence[Row]] = dict.fromkeys(units, ())
        with _telling_results(experiment, lambda: {name: unit for name, unit in rows.items() if unit}):
            rows.update(_perform(units, jobs, {}))
        return conclude(rows, summary | {"status": "finished", "seconds": round(time.monotonic() - started, 3)})

    from torchlin.storage.study_folder import StudyRecorder

    folder = Folder(out, summary, resume)
    with folder.running():
        recorder = StudyRecorder(folder, experiment, spec, units)
        for name in recorder.rows:
            del units[name]
        try:
            with _telling_results(experiment, lambda: recorder.rows):
                for name, measured in _perform(units, jobs, recorder.rows):
                    recorder.add(name, measured)
        finally:
            recorder.write_table()
        study, report = conclude(recorder.rows, folder.summary)
        recorder.finish(report, _shown(report))
    return study, report
