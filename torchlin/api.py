"""Runs and studies, for notebooks and scripts."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchlin import start
from torchlin.algorithms.plan import Algorithm
from torchlin.messages.wording import keys_text
from torchlin.problems.spectrum import Problem
from torchlin.results import Result, Study
from torchlin.settings import keys as top_level
from torchlin.settings.checks import SettingError, known_keys
from torchlin.settings.objects import build_group, name_of, preset
from torchlin.settings.plain_data import describe, flat

Algorithms = Sequence[Algorithm | str] | Mapping[str, Algorithm | str]
_CLASSIC = ("gd", "ridge", "sgd")


def _named(group: str, given: Any) -> Any:
    """The object for a built-in's name. An object stays as it is."""
    if isinstance(given, type):
        raise SettingError(f"{group}={given.__name__} is a class. Give an object of it: {given.__name__}().")
    return build_group(group, preset(group, given)) if isinstance(given, str) else given


def _config(groups: Mapping[str, Any], given: dict[str, Any]) -> tuple[dict[str, Any], Path | None]:
    """The config that the command line would have made, and the folder, which is taken out of `given`."""
    out, defaults = given.pop("out", None), top_level.defaults()
    config = {**groups, **defaults, "out": out, "resume": False}
    for key, value in given.items():
        if isinstance(defaults[key], dict) and isinstance(value or {}, Mapping):
            value = {**defaults[key], **(value or {})}
        config[key] = value
    return config, None if out is None else Path(out).expanduser()


def _warn_of(result: Result | Study, stacklevel: int) -> None:
    for warning in result.summary["warnings"]:
        warnings.warn(warning, stacklevel=stacklevel + 1)


def run(algo: Algorithm | str = "gd", problem: Problem | str = "spike", **keys: Any) -> Result:
    """Run one algorithm on one problem. The keys are those of the command line, such as `n`, `trials` and `method`.

    `algo` and `problem` are objects such as `GD(steps=100)` and `PowerLaw(r=2)`, or names such as "gd" for
    the defaults. Nested keys are dictionaries, as in `data={"mode": "dense"}`. Files are written only if
    `out` is given. docs/keys.md lists all the keys.
    """
    known_keys("", keys, [*top_level.names(), "out"])
    groups = {"algo": _named("algo", algo), "study": None, "problem": _named("problem", problem)}
    result = start.run(*_config(groups, keys))
    _warn_of(result, stacklevel=2)
    return result


def _by_label(key: str, given: Mapping[Any, Any]) -> dict[str, Any]:
    """Labels are text, so 1 and "1" are the same label."""
    labels = list(map(str, given))
    if len(set(labels)) < len(labels):
        raise SettingError(f"{key} has two labels that read {max(labels, key=labels.count)}. Rename one.")
    return dict(zip(labels, given.values(), strict=True))


def _labelled(algos: Any) -> dict[str, Algorithm]:
    """An object goes by its built-in's name or its class's, and by the keys in which it differs from a namesake."""
    if isinstance(algos, Mapping):
        return {label: _named("algo", algo) for label, algo in _by_label("algos", algos).items()}
    given = list(algos) if isinstance(algos, list | tuple) else [algos]
    objects = [_named("algo", algo) for algo in given]
    names = [a if isinstance(a, str) else name_of("algo", describe(a)) or type(a).__name__ for a in given]
    keys, labels = [dict(flat(describe(algo))) for algo in objects], []
    for name, own in zip(names, keys, strict=True):
        namesakes = [other for each, other in zip(names, keys, strict=True) if each == name]
        differing = {key: value for key, value in own.items() if any(other.get(key) != value for other in namesakes)}
        labels.append(f"{name} ({keys_text(differing)})" if differing else name)
    if len(set(labels)) < len(labels):
        raise SettingError(
            f"algos has {max(labels, key=labels.count)} twice. Give a dictionary from labels to algorithms."
        )
    return dict(zip(labels, objects, strict=True))


def _as_lists(value: Any) -> Any:
    """Tuples, ranges and arrays as the command line would give them."""
    if isinstance(value, Mapping):
        return {key: _as_lists(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_as_lists, value)) if isinstance(value, list | tuple | range) else value


def _study(name: str, problem: Problem | str, keys: dict[str, Any]) -> Study:
    node = preset("study", name)
    own_names = [key for key in node if key != "_target_"]
    known_keys("", keys, dict.fromkeys([*own_names, *top_level.names(), "out"]))
    own = {key: keys.pop(key) for key in own_names if key in keys}
    algos: dict[str, Algorithm] = {}
    labels: list[str] = []
    for key in start.algorithm_keys(node | own):
        labelled = _labelled(own[key])
        labels += labelled if isinstance(own[key], Mapping) else ()
        if clash := [label for label in labelled if algos.get(label, labelled[label]) != labelled[label]]:
            raise SettingError(
                f"Two different algorithms are called {clash[0]}. Give dictionaries from labels to algorithms."
            )
        algos, own[key] = algos | labelled, list(labelled)
    for key in (key for key in ("set", "grid", "select") if isinstance(own.get(key), Mapping)):
        own[key] = _by_label(key, own[key])
    for key in (key for key in ("n", "compute") if isinstance(own.get(key), np.ndarray)):  # Such as a logspace.
        own[key] = np.rint(own[key])
    groups = {"algo": preset("algo", "gd"), "study": node | _as_lists(own), "algos": algos, "labels": labels}
    config, out = _config(groups | {"problem": _named("problem", problem)}, keys)
    result, _ = start.study(config, keys, out)
    _warn_of(result, stacklevel=3)
    return result


def compare(algos: Algorithms = _CLASSIC, problem: Problem | str = "spike", **keys: Any) -> Study:
    """Tune algorithms, and compare them on the same samples.

    `algos` is a list of names or objects, or a dictionary from labels to them. The keys are `tune`, `select`,
    `tune_trials`, `set`, `grid` and `jobs`, as in `grid={"gd": {"lr": [0.1, 0.2]}}`, and those of `run`,
    such as `n`, `metrics` and `out`. `select` is one rule, or a dictionary from each algorithm to its rule.
    """
    return _study("compare", problem, {"algos": algos, **keys})


def rates(algos: Algorithms = _CLASSIC, problem: Problem | str = "spike", **keys: Any) -> Study:
    """`compare` at each size in the list `n`, and the exponents of the tuned risks."""
    return _study("rates", problem, {"algos": algos, **keys})


def scaling(algos: Algorithms = ("sgd",), problem: Problem | str = "power_law", **keys: Any) -> Study:
    """For each budget in the list `compute`, the best number of random features and setting, and their exponents.

    Compute is features × n × epochs. The other keys are those of `compare`, but for `n` and `features`.
    """
    return _study("scaling", problem, {"algos": algos, **keys})


def worst_case(algos: Algorithms = ("gd",), against: Algorithms | None = None, **keys: Any) -> Study:
    """Search for the problem on which `algos` do worst against others, or against `bound`: a name, or a function.

    A bound of your own needs `side`, "upper" or "lower". The other keys are the list `n`, `snr`, `bands` and `effort`,
    and those of `compare`.
    """
    return _study("worst_case", "spike", {"algos": algos, "against": against, **keys})


def paper(claims: str | Sequence[str] = "all", **keys: Any) -> Study:
    """Check the paper's claims. The keys are `seed`, `jobs` and `out`."""
    return _study("paper", "spike", {"claims": claims, **keys})


def collect(path: str | Path, **keys: Any) -> Study:
    """One table of the runs under a folder. The only key is `out`."""
    return _study("collect", "spike", {"path": str(path), **keys})
