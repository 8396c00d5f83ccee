"""The entry point. It imports torch only once the command line has been understood."""

import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, cast

import hydra
from hydra._internal.utils import get_args_parser  # Hydra has no public way to tell its flags from overrides.
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from torchlin import __version__
from torchlin.cli import mistakes, naming, resume, sweep
from torchlin.cli.signals import Terminated, interruptible
from torchlin.settings import keys
from torchlin.settings.checks import SettingError
from torchlin.settings.objects import CONF
from torchlin.storage import older_formats
from torchlin.storage.folder import read_summary


class _PastHydra(BaseException):
    """Carries a job's error past Hydra, which would add a line of its own to it."""


class _Presets(SearchPathPlugin):
    """Hydra puts --config-dir before the provider "schema", so under that name these yield to a user's files.

    `hydra.searchpath` in config.yaml would keep a user's own config from including it.
    """

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("schema", "pkg://torchlin.presets")


Plugins.instance().register(_Presets)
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
    """Put the config of each algorithm that the study names under `algos`."""
    _prepare_imports(settings)
    from torchlin.start.from_config import algorithm_keys

    study = settings["study"]
    for key in algorithm_keys(study):
        if isinstance(study[key], str):
            study[key] = [study[key]]
        for name in study[key] if isinstance(study[key], list) else ():
            algo = hydra.compose(overrides=[f"+algo={name}"]).algo
            settings.setdefault("algos", {})[str(name)] = OmegaConf.to_container(algo, resolve=True)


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
    _prepare_imports(settings)
    from torchlin.cli import job

    job.execute(settings, resuming)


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
    resume.require_same_job(folder, _command()["overrides"])
    with interruptible(), sweep.contained(folder, _command()):
        if saved := resume.replayable(folder):
            resume.replay(saved, folder, execute)
        else:
            settings: dict[str, Any] = _settings(config) | {"out": str(folder)}
            command, whole = settings["command"], read_summary(folder.parent)
            command["swept"] = naming.swept_words(command["overrides"], whole["arguments"])
            if older_formats.sweeps_with_base_e(whole):
                resume.add_users_folders(settings)
                settings = older_formats.with_base_e(settings, replaces=True)
            execute(settings, resuming=True)
    return sweep.final_risk(folder)


def _parse(words: list[str]) -> Namespace:
    """Leave sys.argv as Hydra needs it: its parser rejects a flag between two overrides."""
    arguments = get_args_parser().parse_intermixed_args(words)
    flags = [word for word in words if word not in arguments.overrides]
    arguments.overrides = list(map(mistakes.as_meant, arguments.overrides))
    sys.argv[1:] = flags + arguments.overrides
    return arguments


def _dispatch() -> int:
    arguments = _parse(sys.argv[1:])
    if request := None if arguments.help or arguments.cfg else resume.requested(arguments.overrides):
        saved, folder, launcher = request
        if saved["kind"] != "sweep" or older_formats.version_of(saved) != __version__:  # Then it is complete.
            resume.replay(saved, folder, execute)
            return 0
        replaced = ("hydra/launcher", "hydra.launcher") if any("hydra/launcher" in w for w in launcher) else ()
        kept = [word for word in saved["arguments"] if not mistakes.key_of(word).startswith(replaced)]
        arguments = _parse([*kept, *launcher, f"out={folder}", "resume=true"])
    if arguments.config_dir:
        mistakes.check_config_dir(Path(arguments.config_dir))
    try:
        with sweep.concluded() as outcome:
            _job()
        return outcome.code
    except _PastHydra as carrier:
        error = carrier.args[0]
    raise error


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and we choose what to show.
    OmegaConf.register_new_resolver("absolute", lambda path: str(Path(str(path)).expanduser().absolute()), replace=True)
    OmegaConf.register_new_resolver("what_runs", naming.WhatRuns(), replace=True)
    if sys.version_info >= (3, 14):  # Its argparse checks help texts, and one of Hydra 1.3's is no string.
        ArgumentParser._check_help = lambda self, action: None
    try:
        with interruptible(before=sweep.stop_workers):
            code = _dispatch()
    except KeyboardInterrupt as interruption:
        print("Interrupted.", *getattr(interruption, "__notes__", ())[-1:], file=sys.stderr)
        code = 143 if isinstance(interruption, Terminated) else 130
    except Exception as error:
        if not (message := mistakes.explain(error)):
            raise
        print(f"error: {message}", file=sys.stderr)
        code = 1
    gc.freeze()  # Nothing is left to close, and collecting torch's modules takes a second.
    sys.exit(code)
