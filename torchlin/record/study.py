"""One study: its units of work, in any number of processes, and then its report."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torchlin.folder import Folder, new_summary
from torchlin.report.content import Report
from torchlin.report.progress import progress
from torchlin.runner.spec import Spec
from torchlin.settings import SettingError, whole
from torchlin.studies.experiment import Experiment, Maker, Row, Unit


def _check_jobs(jobs: Any) -> int:
    if (jobs := whole("study.jobs", jobs, high=4096)) > 1:
        try:
            import joblib  # noqa: F401
        except ImportError:
            raise SettingError("study.jobs needs joblib. Run pip install '.[joblib]' in the clone.") from None
    return jobs


def _measure(name: str, unit: Unit) -> tuple[str, Sequence[Row]]:
    """Through JSON, so that a resumed study sees the very values that an unbroken one does."""
    text = json.dumps([asdict(row) for row in unit.work()], default=lambda value: value.tolist())
    return name, [unit.row.restore(saved) for saved in json.loads(text)]


def _perform(units: dict[str, Unit], jobs: int, done: int) -> Iterator[tuple[str, Sequence[Row]]]:
    """Units are dropped as they go, and with them the samples that they hold."""
    pending = ((name, units.pop(name)) for name in list(units))
    with progress("study", done + len(units), done) as bar:
        if jobs == 1:
            results: Iterator[Any] = (_measure(name, unit) for name, unit in pending)
        else:
            import joblib

            parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
            results = parallel(joblib.delayed(_measure)(name, unit) for name, unit in pending)
        for result in results:
            yield result
            bar.update()


def conduct(
    experiment: Experiment, spec: Spec, makers: Mapping[str, Maker], config: Mapping[str, Any], out: Path, resume: bool
) -> tuple[dict[str, Any], Report]:
    """Run the study in its folder, and return its summary and its report."""
    from torchlin.record.study_folder import StudyRecorder

    jobs, units = _check_jobs(experiment.jobs), experiment.units(spec, makers)
    folder = Folder(out, new_summary("study", config), resume)
    with folder.running():
        recorder = StudyRecorder(folder, experiment, spec, units)
        for name in recorder.rows:
            del units[name]
        try:
            for name, rows in _perform(units, jobs, len(recorder.rows)):
                recorder.add(name, rows)
        except KeyboardInterrupt:
            recorder.write_table()
            raise
        recorder.write_table()
        recorder.finish(report := experiment.report(spec, recorder.rows))
    return folder.summary, report
