"""The keys of any algorithm that goes through its rows in epochs: its batches, its schedule and its average."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from torchlin.algorithms.plan import AlgorithmKeys
from torchlin.forms import schedules
from torchlin.forms.batches import ORDERS, Batches, Order
from torchlin.forms.schedules import SCHEDULES, LogBase, Shape, Stepwise
from torchlin.forms.visits import Visits
from torchlin.settings.checks import SettingError, count, depends_on_n, function, real

ANY_N = 10**100  # Settings are checked before n is known, against one that no batch exceeds.
_MAX_BREAKS = 1000  # Each makes two stretches, and a prediction follows a few thousand.


def batches(n: int, batch_size: int | str, epochs: int | str, order: str | Order) -> Batches:
    size = count("algo.batch_size", batch_size, n)
    if size > n:
        raise SettingError(f"algo.batch_size={batch_size} is larger than n={n}. Give at most n.")
    passes = count("algo.epochs", epochs, n, low=1 if depends_on_n(epochs) else 0)
    return Batches(n, size, passes, function("algo.order", order, ORDERS))


def checked_breaks(breaks: Sequence[int | str]) -> tuple[int | str, ...]:
    if isinstance(breaks, str) or not isinstance(breaks, Sequence | np.ndarray):
        raise SettingError(f"algo.breaks={breaks} is not a list. Give steps or sizes, as in [1000,0.8n].")
    if len(breaks) > _MAX_BREAKS:
        raise SettingError(f"algo.breaks has {len(breaks):,} steps. Give at most {_MAX_BREAKS:,}.")
    break_steps(breaks, 1)
    return tuple(breaks)


def break_steps(breaks: Sequence[int | str], n: int) -> tuple[int, ...]:
    return tuple(count("algo.breaks", step, n, low=0) for step in breaks)


@dataclass(frozen=True, kw_only=True)
class InEpochs(AlgorithmKeys):
    """The step size is the optimizer's, times the `schedule`. Over the first `warmup` share of the steps, it is also
    multiplied by a factor that rises linearly to 1. The schedule `wsd` falls linearly over the last `decay` share.

    The estimate is the mean of the last `average_last` share of the iterates. With `ema`, it is instead a moving
    average: it starts at 0, and after each step moves 1/ema of the way to the iterate.
    """

    epochs: int | str = 1
    batch_size: int | str = 1
    order: str | Order = "fixed"
    schedule: str | Shape = "constant"
    warmup: float = 0.0
    decay: float = 0.2
    average_last: float = 0.0
    ema: int | str | None = None

    def __post_init__(self) -> None:
        self._batches(ANY_N)
        is_wsd = function("algo.schedule", self.schedule, SCHEDULES) is SCHEDULES["wsd"]
        warmup, decay = real("algo.warmup", self.warmup, high=1), real("algo.decay", self.decay, high=1)
        if is_wsd and Fraction(str(warmup)) + Fraction(str(decay)) > 1:
            raise SettingError(f"algo.warmup={warmup:g} and algo.decay={decay:g} overlap. Keep their sum within 1.")
        if not is_wsd and decay != InEpochs.decay:
            raise SettingError(
                "algo.decay would be ignored, since only the schedule wsd has it. Set algo.schedule=wsd."
            )
        real("algo.average_last", self.average_last, high=1)
        self._ema(1)

    def _batches(self, n: int) -> Batches:
        return batches(n, self.batch_size, self.epochs, self.order)

    def _ema(self, n: int) -> int | None:
        return None if self.ema is None else count("algo.ema", self.ema, n)

    def _visits(self, n: int, lr: float, log_base: LogBase = 2, breaks: Sequence[int | str] = ()) -> Visits:
        """Plain SGD with these keys."""
        rows, ema, shape = self._batches(n), self._ema(n), function("algo.schedule", self.schedule, SCHEDULES)
        if shape in SCHEDULES.values():
            schedule = shape(schedules.Given(rows.epochs, rows.per_epoch, log_base, float(self.decay)))
        else:
            schedule = Stepwise(shape, rows.steps, rows.per_epoch, break_steps(breaks, n))
        if self.warmup * rows.steps > 1:
            schedule = schedules.warmed_up(schedule, float(self.warmup), rows.steps, rows.per_epoch)
        averaged = math.ceil(Fraction(str(self.average_last)) * rows.steps)
        return Visits(rows, lr, schedule, rows.steps - averaged if averaged and not ema else None, ema=ema)
