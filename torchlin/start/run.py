"""One run, with a progress bar. What writes files is imported only if there is a folder."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchlin.evaluate import run_result
from torchlin.evaluate.bounds_table import try_overlay
from torchlin.evaluate.doubts import vetted
from torchlin.evaluate.evaluator import evaluator_for
from torchlin.evaluate.job import Job
from torchlin.evaluate.long_work import warn_of_many_steps
from torchlin.messages.progress import TrialProgress
from torchlin.results import Result
from torchlin.storage.folder import Folder, new_summary
from torchlin.storage.own_code import OwnCode, numbers_of


def own_code_of_run(job: Job) -> dict[str, OwnCode]:
    """A run is one unit of work."""
    numbers = numbers_of(job.algo, job.spec)
    return {"the run": {"the algorithm": numbers}} if numbers else {}


def start_run(job: Job, config: Mapping[str, Any], out: Path | None, resume: bool = False) -> Result:
    try_overlay(job, job.spec.overlay)
    evaluator, started = evaluator_for(job.spec, [job]), time.monotonic()
    steps, description = evaluator.steps(job), run_result.describe_job(job, evaluator)
    warn_of_many_steps(job, "The algorithm")
    description["fingerprint"] = job.spec.full_spectrum.fingerprint()
    summary = new_summary("run", config) | description
    if out is None:
        with TrialProgress(job.method) as progress:
            curve = vetted(job, evaluator.curve(job, steps, progress))
        return run_result.result(job, curve, summary | {"seconds": round(time.monotonic() - started, 3)})

    from torchlin.storage.run_folder import Recorder

    description["own_code"] = own_code_of_run(job)
    folder = Folder(out, summary | description, resume)
    with folder.running():
        with TrialProgress(job.method) as progress:
            recorder = Recorder(folder, job, steps, progress, description)
            try:
                curve = evaluator.curve(job, steps, recorder)
            except KeyboardInterrupt:
                recorder.write_part()
                raise
        return recorder.finish(vetted(job, curve))
