"""How an algorithm describes itself. It runs nothing, and never sees w*."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from torchlin.data.batches import Batches
from torchlin.data.modes import Needs
from torchlin.settings import SettingError, real
from torchlin.theory.bounds import Bound
from torchlin.theory.forms import Filter, Visits


@dataclass
class Scales:
    """What a plan may depend on. A plan that reads `gram` or `gram_min` is made anew for each trial."""

    n: int
    d: float
    trace: float
    eigenvalue: Callable[[int], float]  # λᵢ of Σ
    _extremes: tuple[float, float]
    _read: set[str] = field(default_factory=set)

    @property
    def gram(self) -> float:
        """‖XXᵀ‖/n."""
        self._read.add("gram")
        return self._extremes[1]

    @property
    def gram_min(self) -> float:
        """The least eigenvalue of XXᵀ/n on the rows' span."""
        self._read.add("gram_min")
        return self._extremes[0]

    def step(self, lr: float | str, key: str = "algo.lr") -> float:
        """The size of a step such as 0.1, '0.25/trace' or '1/gram'."""
        factor, unit = parse_step(key, lr)
        return factor / getattr(self, unit) if unit else factor


def parse_step(key: str, lr: Any) -> tuple[float, str]:
    factor, slash, unit = (part.strip() for part in str(lr).partition("/"))
    try:
        if not slash or unit in ("trace", "gram"):
            return real(key, float(factor), 1e-100), unit
    except ValueError:
        pass
    raise SettingError(f"{key}={lr} is not a step. Give a positive number, or one such as 0.25/trace or 1/gram.")


@dataclass(frozen=True)
class Loop:
    """A training loop from w = 0 on the loss ½·mean((xᵀw − y)²). The scheduler steps after each step."""

    optimizer: Callable[[list[Tensor]], Optimizer]
    batches: Batches
    scheduler: Callable[[Optimizer], LRScheduler] | None = None
    average_after: int | None = None  # The estimate is the mean of the iterates after this step.
    lanes: bool = False  # Whether one optimizer may train many trials, as the rows of one parameter.
    solver: bool = False  # Whether only the iterate at `optimizer.converged` is an estimate.
    in_span: bool = False  # Whether rounding errors outside the rows' span would grow.
    block: int | None = None  # Take this many steps of the plan's Visits at once, without autograd.


@dataclass(frozen=True)
class Plan:
    loop: Loop | None = None
    form: Filter | Visits | None = None
    bounds: Mapping[str, Bound] = field(default_factory=dict)  # Only those that cover this algorithm.
    regularisation: float = math.nan  # The final estimate's counterpart of ridge's λ.


@dataclass(frozen=True)
class Knob:
    """The key that a study tunes, on a geometric grid from `low` to `high` that may grow to the limits."""

    key: str
    low: float
    high: float
    limits: tuple[float, float] = (1e-100, 1e100)
    integer: bool = False
    also: Sequence[float] = ()  # Values to try in any case.
    path: bool = False  # Whether the value is the number of steps, so that one curve holds all values.


class Algorithm(Protocol):
    """A user's algorithm is any object of this shape. To be tuned, it also has `knob(scales) -> Knob`."""

    @property
    def needs(self) -> Needs:
        """'rows' for one pass in order, 'span' if it commutes with rotations, or else 'literal'."""

    def plan(self, scales: Scales) -> Plan: ...
