"""What a user's own algorithm, schedule, order, bound or metric computes on a tiny fixed problem.

A folder keeps these numbers, so that resuming can tell an edited formula from an edited comment.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from torchlin import bounds
from torchlin.algorithms.plan import Algorithm, Plan
from torchlin.evaluate.overlay import overlaid
from torchlin.evaluate.spec import Spec
from torchlin.forms.loop_description import Loop
from torchlin.problems import PowerLaw, Table
from torchlin.settings.plain_data import describe, strict

Numbers = dict[str, list[float | None]]  # By the part that computes them, such as "gain". None is not finite.
OwnCode = dict[str, Numbers]  # By the algorithm's label and setting.

_INDEX = np.arange(1.0, 13)  # As many as the columns of a tiny sample.
_PROBLEM = Table(_INDEX**-1.5, _INDEX**-2, noise_var=0.5)
_WIDE_PROBLEM = PowerLaw(a=1.5, noise_var=0.5)  # A bound may speak of d ≥ n alone, and costs nothing there.
_GRAM_EXTREMES = 0.01, 1.5
_TIMES = np.array([1.0, 3, 10, 100, 1e4, 1e8])
_STEPS = np.array([1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 200])
_FOREIGN_NAME = re.compile(r"(?!torch(lin)?\.)[^\W\d]\w*\.[\w.<>]+")  # Such as my_module.my_function.


def _names_foreign_code(described: Any) -> bool:
    if isinstance(described, dict):
        return any(map(_names_foreign_code, described.values()))
    if isinstance(described, list):
        return any(map(_names_foreign_code, described))
    return isinstance(described, str) and bool(_FOREIGN_NAME.fullmatch(described))


def _of_order(loop: Loop) -> list[float]:
    """A weighted sum of the rows that each of the first epochs visits."""
    orders = (loop.batches.order(len(_INDEX), epoch, np.random.default_rng(epoch)) for epoch in range(4))
    return [float(np.sqrt(_INDEX) @ np.asarray(rows)) for rows in orders]


def _of_training(loop: Loop, label_scale: float) -> list[float]:
    """The estimate's length at some steps. The list ends where chaos or unseeded randomness makes it unrepeatable."""
    from torchlin.sampling.train.rotation_check import estimates, tiny_batches  # It imports torch.

    batches = tiny_batches(loop, _PROBLEM, np.random.default_rng(0))
    first, nudged = (
        estimates(loop, [(X, scale * y) for X, y in batches]) for scale in (label_scale, label_scale * (1 + 1e-13))
    )
    if first is None or nudged is None:
        return []
    lengths = np.linalg.norm(first, axis=1)
    repeatable = np.logical_and.accumulate(np.linalg.norm(first - nudged, axis=1) <= 1e-9 * lengths).sum()
    return lengths[_STEPS[repeatable >= _STEPS] - 1].tolist()


def _parts_of_loop(plan: Plan, spec: Spec) -> Iterator[tuple[str, Callable[[], list[float]]]]:
    """What the plan's loop computes, unless its form says it all."""
    form, loop = plan.form, plan.loop
    if not loop:
        return
    yield "order", partial(_of_order, loop)
    own = form.loop(spec.n, spec.spectrum.d) if form else None
    if not (own and loop == own):
        yield "batches", lambda: [loop.batches.size, loop.batches.epochs, loop.average_after or 0]
        yield "training", partial(_of_training, loop, 1)
        yield "training on large labels", partial(_of_training, loop, 1000)


def _of_bound(plan: Plan, name: str, spec: Spec) -> list[float]:
    return plan.bounds[name](spec.instance, _TIMES).value.tolist()


def _of_metric(metric: Callable[..., Any]) -> list[float]:
    from torchlin.sampling.train.metrics import on_tiny_trial  # It imports torch.

    return on_tiny_trial(metric)


def _attempt(compute: Callable[[], Any]) -> Any:
    """The result, or None if the user's code fails on the tiny problem. A true fault shows on the true one."""
    try:
        with np.errstate(all="ignore"):
            return compute()
    except Exception:
        return None


def numbers_of(algo: Algorithm, spec: Spec) -> Numbers:
    """The numbers of all the user's code, if there is any. They are for the true n, which a schedule may need."""
    is_own = _names_foreign_code(describe(algo))
    if not (is_own or spec.overlay or spec.metrics):
        return {}
    tiny = replace(spec, problem=_PROBLEM, features=None)
    if not (plan := _attempt(lambda: overlaid(algo.plan(tiny.scales(_GRAM_EXTREMES)), spec.overlay))):
        return {}
    parts = dict(_parts_of_loop(plan, tiny)) if is_own else {}
    for name in (name for name in plan.bounds if name not in bounds.NAMES):
        parts[f"bound {name}"] = partial(_of_bound, plan, name, tiny)
        parts[f"bound {name} with d = n²"] = partial(_of_bound, plan, name, replace(tiny, problem=_WIDE_PROBLEM))
    parts |= {f"metric {name}": partial(_of_metric, metric) for name, metric in spec.metrics.items()}
    numbers = {name: _attempt(compute) or [] for name, compute in parts.items()}
    if is_own and plan.form:
        numbers |= _attempt(partial(plan.form.signature, plan.regularisation)) or {}
    return strict(numbers)
