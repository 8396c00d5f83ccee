"""Stochastic gradient descent: the paper's single pass, and many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import ClassVar

import numpy as np

from torchlin import bounds
from torchlin.algorithms.knobs import Knob, Scale
from torchlin.algorithms.plan import Plan, Scales, parse_step
from torchlin.forms.batches import ORDERS, Batches, Order
from torchlin.forms.loop_description import Loop
from torchlin.forms.schedules import SCHEDULES, Halving, LogBase, Schedule, Shape, Stepwise, check_log_base, logarithm
from torchlin.forms.visits import Visits
from torchlin.messages.wording import brief
from torchlin.settings.checks import SettingError, count, flag, function, real, settle, whole
from torchlin.settings.modes import Needs

ANY_N = 10**100  # Settings are checked before n is known, against one that no batch exceeds.
_MAX_BLOCK = 4096  # A block holds several matrices of this size squared.
_MAX_BREAKS = 1000  # Each makes two stretches, and a prediction follows a few thousand.
_EPOCHS = Knob("epochs", 1, 16, (1, 64), integer=True)
_MOMENTUM = Knob("momentum", 1, 10, (1, 1e12), scale=Scale.MEMORY)


def batches(n: int, batch_size: int | str, epochs: int, order: str | Order) -> Batches:
    size = count("algo.batch_size", batch_size, n)
    if size > n:
        raise SettingError(f"algo.batch_size={batch_size} is larger than n={n}. Give at most n.")
    return Batches(n, size, whole("algo.epochs", epochs, low=0), function("algo.order", order, ORDERS))


def checked_breaks(breaks: Sequence[int | str]) -> tuple[int | str, ...]:
    if isinstance(breaks, str) or not isinstance(breaks, Sequence | np.ndarray):
        raise SettingError(f"algo.breaks={breaks} is not a list. Give steps or sizes, as in [1000,0.8n].")
    if len(breaks) > _MAX_BREAKS:
        raise SettingError(f"algo.breaks has {len(breaks):,} steps. Give at most {_MAX_BREAKS:,}.")
    break_steps(breaks, 1)
    return tuple(breaks)


def break_steps(breaks: Sequence[int | str], n: int) -> tuple[int, ...]:
    return tuple(count("algo.breaks", step, n, low=0) for step in breaks)


def step_knob(scales: Scales, batch_size: int, *others: Knob) -> Knob:
    """The step, up to the paper's limit. With study.tune=free it has no limit, and the others are tuned too.

    Each grid starts low enough for an epoch to learn only the top of the spectrum. The free one reaches to about
    where the steps become unstable, and grows from there until they diverge.
    """
    limit = 0.25 / scales.trace
    unstable = 2 / (scales.eigenvalue(1) + scales.trace / batch_size)
    free = Knob("lr", unstable * min(2 * batch_size / scales.n, 0.01), unstable)
    size = brief(batch_size)
    reason = f"The limit 0.25/trace is the paper's for single rows, and batches of {size} allow larger steps."
    return Knob(
        "lr",
        limit * min(16 / scales.n, 0.1),
        limit,
        limits=(1e-100, limit),
        free=[free, *others],
        limit_reason=reason if batch_size > 1 else "",
    )


@dataclass(frozen=True, kw_only=True)
class _Stochastic:
    lr: float | str = "0.25/trace"
    block: int | None = None
    log_base: LogBase = 2

    def __post_init__(self) -> None:
        parse_step("algo.lr", self.lr)
        self._block()
        settle(self, log_base=check_log_base("algo.log_base", self.log_base))

    def _block(self) -> int | None:
        return None if self.block is None else whole("algo.block", self.block, high=_MAX_BLOCK)

    def _loop(self, form: Visits, scales: Scales) -> Loop:
        return replace(form.loop(scales.n, scales.d), block=self._block())

    def knob(self, scales: Scales) -> Knob:
        return step_knob(scales, 1)


@dataclass(frozen=True, kw_only=True)
class SGD(_Stochastic):
    """One pass, with the step η/2^⌊s/N⌋ at row s, where N = n/log n. The estimate is the last iterate."""

    needs: ClassVar[Needs] = "rows"

    def plan(self, scales: Scales) -> Plan:
        n, lr, base = scales.n, scales.step(self.lr), self.log_base
        form = Visits(Batches(n, size=1, epochs=1), lr, Halving(n, base))
        return Plan(
            self._loop(form, scales),
            form,
            {bound.__name__: partial(bound, lr=lr, log_base=base) for bound in bounds.OF_SGD},
            logarithm(n, base) / (lr * n),
        )


@dataclass(frozen=True, kw_only=True)
class MultiEpochSGD(_Stochastic):
    """SGD over a stored sample. The estimate is the mean of the last `average_last` share of the iterates.

    `momentum`, `nesterov` and `weight_decay` are those of torch.optim.SGD. With `ema`, the estimate is instead a moving
    average: it starts at 0, and after each step moves 1/ema of the way to the iterate. `breaks` lists the steps at
    which a schedule of your own may jump, for a prediction that is too long to look at every step.
    """

    epochs: int = 5
    order: str | Order = "reshuffle"
    schedule: str | Shape = "restart"
    batch_size: int | str = 1
    average_last: float = 0.0
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0
    ema: int | str | None = None
    breaks: Sequence[int | str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._batches(ANY_N)
        function("algo.schedule", self.schedule, SCHEDULES)
        real("algo.average_last", self.average_last, high=1)
        flag("algo.nesterov", self.nesterov)
        if real("algo.momentum", self.momentum, high=1) == 1:
            raise SettingError("algo.momentum=1 never forgets a gradient. Give a number below 1.")
        real("algo.weight_decay", self.weight_decay)
        self._ema(1)
        settle(self, breaks=checked_breaks(self.breaks))
        if self.block is not None and (self.weight_decay or self.ema):
            raise SettingError("algo.block serves neither algo.weight_decay nor algo.ema. Leave it out.")

    def _ema(self, n: int) -> int | None:
        return None if self.ema is None else count("algo.ema", self.ema, n)

    def _batches(self, n: int) -> Batches:
        return batches(n, self.batch_size, self.epochs, self.order)

    @property
    def needs(self) -> Needs:
        return "rows" if self._batches(ANY_N).one_pass else "span"

    def _schedule(self, rows: Batches) -> Schedule:
        found = function("algo.schedule", self.schedule, SCHEDULES)
        if found in SCHEDULES.values():
            return found(rows.epochs, rows.per_epoch, self.log_base)
        return Stepwise(found, rows.steps, rows.per_epoch, break_steps(self.breaks, rows.n))

    def plan(self, scales: Scales) -> Plan:
        lr, rows = scales.step(self.lr), self._batches(scales.n)
        total = rows.steps
        averaged = math.ceil(Fraction(str(self.average_last)) * total)
        decay, ema = float(self.weight_decay), self._ema(scales.n)
        after = total - averaged if averaged and not ema else None
        momentum, nesterov = float(self.momentum), self.nesterov and self.momentum > 0
        form = Visits(rows, lr, self._schedule(rows), after, momentum, nesterov, decay, ema)
        time = form.total_time()
        return Plan(self._loop(form, scales), form, regularisation=decay + (1 - momentum) / time if time else math.inf)

    def _knob(self, scales: Scales, *others: Knob) -> Knob:
        knob = step_knob(scales, self._batches(scales.n).size, *others)
        return replace(knob, excludes=("average_last",)) if self.ema else knob

    def knob(self, scales: Scales) -> Knob:
        return self._knob(scales, _EPOCHS, _MOMENTUM)


@dataclass(frozen=True, kw_only=True)
class TailSGD(MultiEpochSGD):
    """One pass with a constant step, averaged over its second half."""

    epochs: int = 1
    schedule: str | Shape = "constant"
    average_last: float = 0.5

    def knob(self, scales: Scales) -> Knob:
        return self._knob(scales, _MOMENTUM)
