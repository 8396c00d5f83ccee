"""What a run or a study prints: while it works, when it is cut short, and at its end."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchlin.cli.resume import hint
from torchlin.messages.progress import watched
from torchlin.report.content import Report
from torchlin.report.tables import run_table, where
from torchlin.results import Result, Study
from torchlin.settings.checks import SettingError


@contextmanager
def while_working(out: Path, name: str) -> Iterator[None]:
    """Tell of progress under this name, of what an interrupted study has found, and of an unwritable folder."""
    try:
        with watched(name):
            yield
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


def _show(text: str, summary: dict[str, Any], out: Path) -> None:
    for warning in summary["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{text}\n\nstatus: {summary['status']}\n{where(out)}\n")


def show_run(result: Result, out: Path) -> None:
    _show(run_table(result), result.summary, out)


def show_study(study: Study, report: Report, out: Path) -> None:
    from torchlin.storage.study_folder import repeat_command  # It imports Matplotlib, as the study has by now.

    lines = [report.printed.text, "", f"report: {out / 'report.html'}"]
    if again := repeat_command(report, study.summary["config"], out):
        lines.append(f"repeat it: {again}")
    _show("\n".join(lines), study.summary, out)
