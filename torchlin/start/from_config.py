"""The one function that starts a run or a study, which the command line and Python both call.

A config has the keys of keys.py, and `algo`, `problem` and `study`. For a study it also has `algos`, the algorithms
by their labels. An algorithm or a problem is an object, or a node with a `_target_` from which one is built.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torchlin.evaluate.job import Job
from torchlin.evaluate.spec import Spec
from torchlin.forms import scan
from torchlin.report.content import Report
from torchlin.results import Result, Study
from torchlin.settings import keys
from torchlin.settings.checks import SettingError, locate
from torchlin.settings.objects import build_algorithm, build_group, changed
from torchlin.start.run import own_code_of_run, start_run
from torchlin.start.study import start_study
from torchlin.storage.own_code import OwnCode
from torchlin.studies.experiment import Experiment
from torchlin.tune.axes import Maker

Config = Mapping[str, Any]


def algorithm_keys(study: Config) -> list[str]:
    """The keys of this study's node that list algorithms."""
    kind = locate("study._target_", study["_target_"]) if "_target_" in study else None
    return [key for key in getattr(kind, "algorithm_keys", ()) if study.get(key) is not None]


def _built(group: str, given: Any) -> Any:
    return build_group(group, given) if given is None or isinstance(given, Mapping) else given


def _spec(config: Config) -> Spec:
    return Spec(problem=_built("problem", config["problem"]), **keys.arguments(config))


def _experiment(node: Config) -> Experiment:
    experiment = build_group("study", node)
    if not isinstance(experiment, Experiment):
        raise SettingError(f"study._target_={node['_target_']} is not a study. Subclass Experiment.")
    return experiment


def _makers(config: Config) -> dict[str, Maker]:
    return {
        label: partial(build_algorithm if isinstance(algo, Mapping) else changed, algo)
        for label, algo in config.get("algos", {}).items()
    }


def start(
    config: Config, given: Iterable[str], out: Path | None, resume: bool = False
) -> tuple[Result | Study, Report | None]:
    """The result, and a study's report. `given` are the keys that the user has set, which a study must read."""
    scan.forget()
    experiment = _experiment(config["study"]) if config["study"] else None
    if experiment:
        experiment.refuse_unread(given)
    spec = _spec(config)
    config = {**config, **keys.checked_values(spec)}
    if experiment:
        return start_study(experiment, spec, _makers(config), config, out, resume)
    if spec.export and out is None:
        raise SettingError("export=True writes files, and there is no folder. Give out.")
    return start_run(Job(spec, _built("algo", config["algo"])), config, out, resume), None


def fingerprint_of(config: Config) -> list[float]:
    return _spec(config).full_spectrum.fingerprint()


def own_code_of(config: Config) -> dict[str, OwnCode]:
    """What the user's code in this config computes now, by unit of work, as a summary's `own_code` has it."""
    if not config["study"]:
        return own_code_of_run(Job(_spec(config), _built("algo", config["algo"])))
    units = _experiment(config["study"]).units(_spec(config), _makers(config))
    return {name: unit.own_code() for name, unit in units.items()}
