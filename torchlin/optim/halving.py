"""The paper's schedule for SGD."""

import math

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from torchlin.settings import whole


def halving(step: int, total: int) -> float:
    """2^-⌊s/N⌋ for step s = 1, 2, …, with N = total/log(total)."""
    return 0.5 ** math.floor(step / total * math.log(total))


class HalvingLR(LRScheduler):
    """Step s = 1 … T has the size η/2^⌊s/N⌋, with N = T/log T and T = `total_steps` (the paper's §2).

    Call `step()` after each step of the optimizer.
    """

    def __init__(self, optimizer: Optimizer, total_steps: int, last_epoch: int = -1) -> None:
        self.total_steps = whole("total_steps", total_steps)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float | Tensor]:
        factor = halving(self.last_epoch + 1, self.total_steps)  # Torch counts steps from 0.
        return [lr * factor for lr in self.base_lrs]
