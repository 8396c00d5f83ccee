"""Step-size schedules: the factor on `lr` at step 1, 2, … of `total`, with `per_epoch` steps in an epoch."""

import math
from collections.abc import Callable

from torchlin.optim.halving import halving

Schedule = Callable[[int, int, int], float]

SCHEDULES: dict[str, Schedule] = {
    "paper": lambda step, total, per_epoch: halving(step, total),
    "restart": lambda step, total, per_epoch: halving((step - 1) % per_epoch + 1, per_epoch),
    "constant": lambda step, total, per_epoch: 1.0,
    "linear": lambda step, total, per_epoch: 1 - (step - 1) / total,
    "cosine": lambda step, total, per_epoch: (1 + math.cos(math.pi * (step - 1) / total)) / 2,
    "inverse_epoch": lambda step, total, per_epoch: 1 / ((step - 1) // per_epoch + 1),
}
