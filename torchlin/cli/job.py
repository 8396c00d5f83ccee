"""One job: a run or a study from plain settings, and what it prints."""

import errno
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchlin.cli.mistakes import given_keys
from torchlin.cli.resume import hint
from torchlin.evaluate.long_work import LongWork
from torchlin.report.content import Report
from torchlin.report.tables import run_table, where
from torchlin.results import Result, Study
from torchlin.settings.checks import SettingError
from torchlin.start.from_config import start


@contextmanager
def _long_work_printed() -> Iterator[None]:
    with warnings.catch_warnings():
        show = warnings.showwarning

        def shown(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if category is LongWork:
                print(f"warning: {message}", file=sys.stderr)
            else:
                show(message, category, *place, **more)

        warnings.showwarning = shown
        yield


def _printed(result: Result | Study, report: Report | None, out: Path) -> str:
    if isinstance(result, Result):
        return run_table(result)
    assert report
    from torchlin.storage.study_folder import repeat_command  # It imports Matplotlib, as the study has by now.

    lines = [report.printed.text, "", f"report: {out / 'report.html'}"]
    if again := repeat_command(report, result.summary["config"], out):
        lines.append(f"repeat it: {again}")
    return "\n".join(lines)


@_long_work_printed()
def execute(settings: dict[str, Any], resuming: bool) -> None:
    out = Path(str(settings["out"])).expanduser()
    try:
        result, report = start(settings, given_keys(settings), out, resuming)
    except KeyboardInterrupt as interruption:
        for found in getattr(interruption, "__notes__", ()):
            print(f"{found}\n")
        interruption.__notes__ = [hint(out)] if (out / "summary.json").exists() else []
        raise
    except OSError as error:
        path = Path(str(error.filename)).absolute()
        ours = path.is_relative_to(out.absolute()) or out.absolute().is_relative_to(path)
        if not (ours or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            raise
        raise SettingError(
            f"out={out} can't be written: {error.strerror}. Make room and use resume=true, or choose another folder."
        ) from None
    for warning in result.summary["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{_printed(result, report, out)}\n\nstatus: {result.summary['status']}\n{where(out)}\n")
