"""`torchlin.run`, for notebooks and scripts."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torchlin.algorithms.plan import Algorithm
from torchlin.config import build_group, preset
from torchlin.problems.spectrum import Problem
from torchlin.record.run import record
from torchlin.results import Result
from torchlin.runner.job import Job
from torchlin.runner.spec import Spec
from torchlin.settings import SettingError


def _named(group: str, given: Any) -> Any:
    return build_group(group, preset(group, given)) if isinstance(given, str) else given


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
    algorithm, setting = _named("algo", algo), _named("problem", problem)
    keys = {"n": n, "trials": trials, "seed": seed, "method": method, "device": device, "export": export}
    spec = Spec.from_keys(setting, data or {}, bounds or {}, log or {}, **keys)
    if export and out is None:
        raise SettingError("export=True writes files, and there is no folder. Give out.")
    config = {"algo": algorithm, "problem": setting} | {key: getattr(spec, key) for key in keys}
    config |= {"data": {"mode": spec.mode, "design": spec.design}, "bounds": asdict(spec.constants)}
    config |= {"log": {"all_until": spec.all_until}, "study": None, "out": out, "resume": False}
    result = record(Job(spec, algorithm), config, None if out is None else Path(out).expanduser())
    for warning in result.summary["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return result
