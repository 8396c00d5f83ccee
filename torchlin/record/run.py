"""One run, with a progress bar. What writes files is imported only if there is a folder."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchlin.folder import Folder, new_summary
from torchlin.record.fingerprint import fingerprint
from torchlin.report.progress import TrialProgress
from torchlin.results import Result
from torchlin.runner import outcome
from torchlin.runner.bounds_table import try_overlay
from torchlin.runner.evaluator import evaluator_for
from torchlin.runner.job import Job


def record(job: Job, config: Mapping[str, Any], out: Path | None, resume: bool = False) -> Result:
    try_overlay(job, job.spec.overlay)
    evaluator, started = evaluator_for(job.spec, [job]), time.monotonic()
    steps, description = evaluator.steps(job), outcome.describe_job(job, evaluator)
    description["fingerprint"] = fingerprint(job.spec.spectrum)
    summary = new_summary("run", config) | description
    if out is None:
        with TrialProgress(job.method) as progress:
            curve = evaluator.curve(job, steps, progress)
        return outcome.result(job, curve, summary | {"seconds": round(time.monotonic() - started, 3)})

    from torchlin.record.run_folder import Recorder

    folder = Folder(out, summary, resume)
    with folder.running():
        with TrialProgress(job.method) as progress:
            recorder = Recorder(folder, job, steps, progress, description)
            try:
                curve = evaluator.curve(job, steps, recorder)
            except KeyboardInterrupt:
                recorder.write_part()
                raise
        return recorder.finish(curve)
