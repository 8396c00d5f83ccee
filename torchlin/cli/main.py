"""The entry point. It imports torch only once the command line has been understood."""

import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra._internal.utils import get_args_parser  # Hydra has no public way to tell its flags from overrides.
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from torchlin import __version__
from torchlin.cli import mistakes, naming, quoting, resume, sweep
from torchlin.cli.signals import Terminated, interruptible
from torchlin.messages.pipes import prepare_output
from torchlin.settings import keys
from torchlin.settings.checks import SettingError
from torchlin.settings.objects import CONF
from torchlin.storage import older_formats
from torchlin.storage.folder import COMPLETE, read_summary


class _PastHydra(BaseException):
    """Carries a job's error past Hydra, which would add a line of its own to it."""


Plugins.instance().register(resume.SavedFilesFirst)
ConfigStore.instance().store(name="torchlin_keys", node=keys.defaults())  # config.yaml includes it.


def _settings(config: DictConfig) -> dict[str, Any]:
    """The job's config as plain values, with what a replay needs to know of the command."""
    context = HydraConfig.get()
    settings = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    mistakes.check_keys(settings)
    if context.run.dir != ".":
        raise SettingError("hydra.run.dir would be ignored. Give the folder as out=FOLDER.")
    settings["command"] = _command()
    if settings["study"]:
        _compose_algorithms(settings)
    return settings


def _compose_algorithms(settings: dict[str, Any]) -> None:
    """Put the config of each algorithm that the study names under `algos`. LABEL:NAME gives it a label."""
    _prepare_imports(settings)
    from torchlin.start import algorithm_keys

    study = settings["study"]
    for key in algorithm_keys(study):
        if isinstance(study[key], str):
            study[key] = [study[key]]
        for place, entry in enumerate(study[key] if isinstance(study[key], list) else ()):
            label, _, name = str(entry).rpartition(":")
            algo = hydra.compose(overrides=[f"+algo={quoting.as_name(name)}"]).algo
            settings.setdefault("algos", {})[label or name] = OmegaConf.to_container(algo, resolve=True)
            study[key][place] = label or name
            if label:
                settings.setdefault("labels", []).append(label)
                settings["command"].setdefault("labelled", {})[label] = entry


def _command() -> dict[str, Any]:
    context = HydraConfig.get()
    return {
        "overrides": [word for word in context.overrides.task if not word.startswith(("out=", "resume="))],
        "choices": {group: context.runtime.choices.get(group) for group in mistakes.GROUPS},
        "paths": [context.runtime.cwd]
        + [source.path for source in context.runtime.config_sources if source.provider == "command-line"],
    }


def _prepare_imports(settings: dict[str, Any]) -> None:
    gc.set_threshold(1_000_000)  # Python's default would sweep the heap hundreds of times while torch is imported.
    resume.add_users_folders(settings)


def execute(settings: dict[str, Any], resuming: bool) -> None:
    """Carry out a run or a study, and print its result."""
    _prepare_imports(settings)
    from torchlin import start
    from torchlin.cli import printing

    out = Path(str(settings["out"])).expanduser()
    name = f"job {out.name}" if "swept" in settings.get("command", {}) else ""
    if settings["study"]:
        with printing.while_working(out, name):
            study, report = start.study(settings, mistakes.given_keys(settings), out, resuming)
        printing.show_study(study, report, out)
    else:
        with printing.while_working(out, name):
            result = start.run(settings, out, resuming)
        printing.show_run(result, out)


@hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")
def _job(config: DictConfig) -> float | None:
    """A sweep's job returns its risk to the sweeper."""
    if HydraConfig.get().mode != RunMode.MULTIRUN:
        try:
            execute(_settings(config), resuming=False)
        except Exception as error:
            raise _PastHydra(error) from None
        return None
    # The sweep has claimed this folder, so whatever is in it is this job's own earlier attempt.
    folder = Path(HydraConfig.get().runtime.output_dir)
    whole = read_summary(folder.parent)
    prepare_output()  # This may be a worker's process.
    resume.require_same_job(folder, _command()["overrides"], whole)
    with interruptible(), sweep.contained(folder, _command()):
        if saved := resume.replayable(folder):
            if saved["status"] not in COMPLETE:
                sweep.require_files_of_other_jobs(folder.parent, saved["config"])
            resume.replay(saved, folder, execute)
        else:
            settings: dict[str, Any] = _settings(config) | {"out": str(folder)}
            command = settings["command"]
            command["swept"] = naming.swept_words(command["overrides"], whole["arguments"])
            if older_formats.sweeps_with_base_e(whole):
                resume.add_users_folders(settings)
                settings = older_formats.with_base_e(settings, replaces=True)
            sweep.require_files_of_other_jobs(folder.parent, settings)
            execute(settings, resuming=True)
    return sweep.final_risk(folder)


def _parse(words: list[str]) -> Namespace:
    """Leave sys.argv as Hydra needs it: its parser rejects a flag between two overrides."""
    arguments = get_args_parser().parse_intermixed_args(words)
    flags = [word for word in words if word not in arguments.overrides]
    arguments.overrides = quoting.as_meant(arguments.overrides, arguments.config_dir)
    sys.argv[1:] = flags + arguments.overrides
    return arguments


@contextmanager
def _errors_explained() -> Iterator[None]:
    """End an interruption or a user's mistake with one line and an exit code. A bug keeps its traceback."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        print("Interrupted.", *getattr(interruption, "__notes__", ())[-1:], file=sys.stderr)
        sys.exit(143 if isinstance(interruption, Terminated) else 130)
    except (Exception, _PastHydra) as caught:
        error = caught.args[0] if isinstance(caught, _PastHydra) else caught
        if not (message := mistakes.explain(error)):
            raise error from error.__cause__
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Nothing is left to close, and collecting torch's modules takes a second.


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and we choose what to show.
    OmegaConf.register_new_resolver("absolute", lambda path: str(Path(str(path)).expanduser().absolute()), replace=True)
    OmegaConf.register_new_resolver("what_runs", naming.WhatRuns(), replace=True)
    if sys.version_info >= (3, 14):  # Its argparse checks help texts, and one of Hydra 1.3's is no string.
        ArgumentParser._check_help = lambda self, action: None
    prepare_output()
    with _errors_explained(), interruptible(before=sweep.stop_workers):
        arguments, saved_files = _parse(sys.argv[1:]), list[Path]()
        if request := None if arguments.help or arguments.cfg else resume.requested(arguments.overrides):
            saved, folder, launcher = request
            if saved["kind"] != "sweep" or older_formats.version_of(saved) != __version__:  # Then it is complete.
                resume.replay(saved, folder, execute)
                sys.exit(0)
            arguments = _parse(resume.command_of_sweep(saved, folder, launcher))
            saved_files = list(map(Path, saved["sources"]))
        resume.SavedFilesFirst.files = saved_files
        if arguments.config_dir:
            mistakes.check_config_dir(Path(arguments.config_dir), saved_files)
        with sweep.concluded() as outcome:
            _job()
        sys.exit(outcome.code)
