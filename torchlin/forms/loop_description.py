"""The description of a training loop. It names torch's classes, and doesn't import them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from torchlin.forms.batches import Batches
from torchlin.settings.checks import locate

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler


@dataclass(frozen=True)
class Deferred:
    """Like a partial of the class `target`, which is imported only when called. So a plan needs no torch."""

    target: str
    keywords: Mapping[str, Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return locate("algo", self.target)(*arguments, **{**self.keywords, **keywords})


def _as_call(optimizer: Any) -> Any:
    """Torch's SGD as the arguments that it is given, whether it is deferred or a partial. Any other stays as it is.

    All of its arguments are off by default, so those that are off are left out.
    """
    if isinstance(optimizer, Deferred):
        is_sgd = optimizer.target == "torch.optim.SGD"
    else:
        kind = optimizer.func if isinstance(optimizer, partial) and not optimizer.args else None
        is_sgd = (getattr(kind, "__module__", None), getattr(kind, "__name__", None)) == ("torch.optim.sgd", "SGD")
    return {key: value for key, value in optimizer.keywords.items() if value} if is_sgd else optimizer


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
    ema: int | None = None  # The estimate starts at 0, and after each step moves 1/ema of the way to the iterate.

    def takes_the_steps_of(self, other: Loop) -> bool:
        """Whether the two differ at most in how they are carried out."""
        return (
            _as_call(self.optimizer) == _as_call(other.optimizer)
            and self.batches == other.batches
            and self.scheduler == other.scheduler
            and self.average_after == other.average_after
            and self.ema == other.ema
        )
