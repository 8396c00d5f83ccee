"""Sweeps: every job runs, and the sweep ends with a table of them all."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from torchlin.cli.mistakes import GROUPS, explain, key_of
from torchlin.folder import COMPLETE, Folder, new_summary
from torchlin.settings import SettingError

_claimed: list[Folder] = []  # Hydra builds the callback, so this is how its folder reaches us.


class Claim(Callback):
    """Claims the sweep's folder before Hydra writes there."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            plain = cast(dict[str, Any], OmegaConf.to_container(config))
            runtime = plain.pop("hydra")["runtime"]
            plain["command"] = {
                "choices": {g: runtime["choices"].get(g) for g in GROUPS},
                "paths": [runtime["cwd"]],
            }
            arguments = [word for word in sys.argv[1:] if key_of(word) not in ("out", "resume")]
            summary = new_summary("sweep", plain) | {"arguments": arguments}
            if any(key_of(word) == "out" and "," in word and "'" not in word for word in sys.argv):
                raise SettingError("out can't be swept. Give one folder, which gets a subfolder for each job.")
            _claimed.append(Folder(Path(config.hydra.sweep.dir), summary, resume=config.resume is True))
            _claimed[0].save_summary()
        except (SettingError, OSError) as error:
            # Hydra turns a callback's exceptions into warnings, and would go on.
            sys.exit(f"error: {explain(error) or f'out can not be written: {error}. Choose another folder.'}")


def flags_first(words: list[str], overrides: list[str]) -> list[str]:
    """Hydra's parser rejects a flag between two overrides."""
    return [word for word in words if word not in overrides] + overrides


@contextmanager
def contained(path: Path, command: Mapping[str, Any]) -> Iterator[None]:
    """Keep a job's failure in its own folder, so that the sweep goes on."""
    try:
        yield
    except Exception as error:
        message = explain(error)
        print(f"error in job {path.name}: {message or traceback.format_exc()}", file=sys.stderr)
        with suppress(OSError, SettingError):
            folder = Folder(path, new_summary("run", {"command": command}), resume=True)
            folder.summary["error"] = message or repr(error)
            folder.save_summary("failed")
            folder.close()


@dataclass
class Outcome:
    code: int = 0


@contextmanager
def concluded() -> Iterator[Outcome]:
    """If the body was a sweep: its table, its summary, and an exit code that tells whether all jobs ended."""
    outcome, status = Outcome(), "failed"
    try:
        yield outcome
        status = "finished"
    except KeyboardInterrupt as interruption:
        status = "interrupted"
        if _claimed:
            interruption.add_note(f"Continue with: python -m torchlin resume=true \"out='{_claimed[0].path}'\"")
        raise
    finally:
        if _claimed:
            outcome.code = _conclude(_claimed.pop(), status)


def _conclude(folder: Folder, status: str) -> int:
    from torchlin.report.runs import find_runs, runs_table
    from torchlin.report.tables import where

    runs = find_runs(folder.path)
    if runs.empty and status == "failed":  # It didn't compose. Leave the folder free for the next try.
        for name in ("summary.json", "multirun.yaml", ".lock"):
            (folder.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.path.rmdir()
        return 1
    failed = int((~runs["status"].isin(COMPLETE)).sum())
    print(f"\n{runs_table(runs)}\n\n{len(runs) - failed} of {len(runs)} jobs ran to their end.\n{where(folder.path)}")
    folder.summary["runs"] = runs[["folder", "status"]].to_dict("records")
    try:
        folder.write_table("results.csv", runs)
        folder.save_summary("failed" if failed and status == "finished" else status)
    except OSError as error:
        raise SettingError(f"out={folder.path} can't be written: {error.strerror}. Make room, and resume.") from None
    finally:
        folder.close()
    return int(failed > 0)
