"""`torchlin.run`, for notebooks and scripts."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from torchlin import algorithms, problems
from torchlin.algorithms.plan import Algorithm
from torchlin.problems.spectrum import Problem
from torchlin.record.run import record
from torchlin.results import Result
from torchlin.runner.job import Job, Spec
from torchlin.settings import SettingError, choice, known_keys
from torchlin.theory.bounds import Constants

_ALGORITHMS = {
    "gd": algorithms.GD,
    "sgd": algorithms.SGD,
    "ridge": algorithms.Ridge,
    "multi_epoch_sgd": algorithms.MultiEpochSGD,
    "tail_sgd": algorithms.TailSGD,
    "ols": algorithms.OLS,
    "pcr": algorithms.PCR,
    "gradient_flow": algorithms.GradientFlow,
}
_PROBLEMS = {
    "spike": problems.Spike,
    "power_law": problems.PowerLaw,
    "exponential": problems.Exponential,
    "polylog": problems.Polylog,
    "isotropic": problems.Isotropic,
}


def make_spec(problem: Problem, data: Any, bounds: Any, log: Any, **keys: Any) -> Spec:
    """From keys that are nested as on the command line."""
    known_keys("data.", data, ("mode", "design"))
    known_keys("bounds.", bounds, (constant.name for constant in fields(Constants)))
    known_keys("log.", log, ("all_until",))
    return Spec(problem=problem, constants=Constants(**bounds), **data, **log, **keys)


def run(
    algo: Algorithm | str = "gd",
    problem: Problem | str = "spike",
    *,
    n: float = 512,
    trials: int = 8,
    seed: int = 0,
    method: str = "auto",
    device: str = "cpu",
    data: Mapping[str, str] | None = None,
    bounds: Mapping[str, float] | None = None,
    log: Mapping[str, int] | None = None,
    export: bool = False,
    out: str | Path | None = None,
) -> Result:
    """Run one algorithm on one problem. The arguments are the command line's keys.

    `algo` and `problem` are objects such as `GD(steps=100)` and `PowerLaw(r=2)`, or names such as "gd" for
    the defaults. Nested keys are dictionaries, as in `data={"mode": "dense"}`. Files are written only if
    `out` is given.
    """
    algo = _ALGORITHMS[choice("algo", algo, _ALGORITHMS)]() if isinstance(algo, str) else algo
    problem = _PROBLEMS[choice("problem", problem, _PROBLEMS)]() if isinstance(problem, str) else problem
    keys = {"n": n, "trials": trials, "seed": seed, "method": method, "device": device, "export": export}
    spec = make_spec(problem, data or {}, bounds or {}, log or {}, **keys)
    if export and out is None:
        raise SettingError("export=True writes files, and there is no folder. Give out.")
    config = {"algo": algo, "problem": problem} | {key: getattr(spec, key) for key in keys}
    config |= {"data": {"mode": spec.mode, "design": spec.design}, "bounds": asdict(spec.constants)}
    config |= {"log": {"all_until": spec.all_until}, "study": None, "out": out, "resume": False}
    result = record(Job(spec, algo), config, None if out is None else Path(out).expanduser())
    for warning in result.summary["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return result
