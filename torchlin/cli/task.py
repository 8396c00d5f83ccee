"""One job: a run or a study from plain settings, and what it prints."""

import errno
import sys
from functools import partial
from pathlib import Path
from typing import Any

from torchlin.api import make_spec
from torchlin.cli.build import build_algorithm, build_group
from torchlin.cli.resume import hint
from torchlin.record.run import record
from torchlin.report.tables import run_table, where
from torchlin.runner.job import Job
from torchlin.settings import SettingError

_KEYS = ("n", "trials", "seed", "method", "device", "export")


def execute(settings: dict[str, Any], resuming: bool) -> None:
    out = Path(str(settings["out"])).expanduser()
    problem = build_group("problem", settings["problem"])
    spec = make_spec(
        problem,
        settings["data"],
        settings["bounds"],
        settings["log"],
        **{key: settings[key] for key in _KEYS},
    )
    settings = settings | {key: getattr(spec, key) for key in _KEYS}
    try:
        if settings["study"]:
            from torchlin.studies.base import conduct

            makers = {name: partial(build_algorithm, node) for name, node in settings.get("algos", {}).items()}
            summary, text = conduct(build_group("study", settings["study"]), spec, makers, settings, out, resuming)
        else:
            result = record(Job(spec, build_group("algo", settings["algo"])), settings, out, resuming)
            summary, text = result.summary, run_table(result)
    except KeyboardInterrupt as interruption:
        if (out / "summary.json").exists():
            interruption.add_note(hint(out))
        raise
    except OSError as error:
        path = Path(str(error.filename)).absolute()
        ours = path.is_relative_to(out.absolute()) or out.absolute().is_relative_to(path)
        if not (ours or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            raise
        raise SettingError(
            f"out={out} can't be written: {error.strerror}. Make room and use resume=true, or choose another folder."
        ) from None
    for warning in summary["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{text}\n\nstatus: {summary['status']}\n{where(out)}\n")
