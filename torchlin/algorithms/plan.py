"""How an algorithm describes itself. It runs nothing, and never sees w*."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from torchlin.forms.batches import Batches
from torchlin.forms.filters import Filter
from torchlin.forms.visits import Visits
from torchlin.modes import Needs
from torchlin.problems.spectrum import Spectrum
from torchlin.settings import SettingError, locate, real
from torchlin.theory.bounds import Bound
from torchlin.tuner import Knob

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler


@dataclass
class Scales:
    """What a plan may depend on. A plan that reads `gram` or `gram_min` is made anew for each trial."""

    n: int
    d: float
    trace: float
    eigenvalue: Callable[[int], float]  # λᵢ of Σ
    _extremes: tuple[float, float]
    _spectrum: Spectrum | None = None  # For the built-in knobs. An algorithm must not see its energies.
    _predicts: bool = False
    _read: set[str] = field(default_factory=set)
    _closed: bool = False

    def close(self) -> frozenset[str]:
        """What has been read. If nothing, no plan will be made for each trial, and so it is too late to read."""
        self._closed = not self._read
        return frozenset(self._read)

    def _extreme(self, name: str, index: int) -> float:
        if self._closed:
            raise SettingError(f"scales.{name} was read after plan had returned. Read it in plan itself.")
        self._read.add(name)
        return self._extremes[index]

    @property
    def gram(self) -> float:
        """‖XXᵀ‖/n."""
        return self._extreme("gram", 1)

    @property
    def gram_min(self) -> float:
        """The least eigenvalue of XXᵀ/n on the rows' span."""
        return self._extreme("gram_min", 0)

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


class PerGram(Knob):
    """A step, as a multiple of 1/gram."""

    def _given(self, value: float) -> str:
        return f"{value:.6g}/gram"


@dataclass(frozen=True)
class Deferred:
    """Like a partial of the class `target`, which is imported only when called. So a plan needs no torch."""

    target: str
    keywords: Mapping[str, Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return locate("algo", self.target)(*arguments, **{**self.keywords, **keywords})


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


class Algorithm(Protocol):
    """A user's algorithm is any object of this shape. To be tuned, it also has `knob(scales)`.

    That returns a Knob, or several. Built-ins return one, and keep those of study.tune=free in `_free_knobs`.
    """

    @property
    def needs(self) -> Needs:
        """'rows' for one pass in order, 'span' if it commutes with rotations, or else 'literal'."""

    def plan(self, scales: Scales) -> Plan: ...
