"""The paper's schedule for SGD."""

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from torchlin.forms.schedules import LogBase, check_log_base, halving, stage
from torchlin.settings.checks import whole


class HalvingLR(LRScheduler):
    """Step s = 1 … T has the size η/2^⌊s/N⌋, with N = T/log T and T = `total_steps` (the paper's §2).

    The logarithm's base is 2 or "e", and only 2 takes the step down to η/T.
    Call `step()` after each step of the optimizer.
    """

    def __init__(self, optimizer: Optimizer, total_steps: int, last_epoch: int = -1, log_base: LogBase = 2) -> None:
        self.total_steps = whole("total_steps", total_steps)
        self.log_base = check_log_base("log_base", log_base)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float | Tensor]:
        """Halve the present rate, and so keep what other schedulers have done to it."""
        if self.last_epoch and self._step_count == 1:  # The scheduler was just made, to resume after `last_epoch`.
            return self._get_closed_form_lr()
        before = stage(self.last_epoch, self.total_steps, self.log_base)
        now = stage(self.last_epoch + 1, self.total_steps, self.log_base)
        return [group["lr"] * 0.5 ** (now - before) for group in self.optimizer.param_groups]

    def _get_closed_form_lr(self) -> list[float | Tensor]:
        factor = halving(self.last_epoch + 1, self.total_steps, self.log_base)  # Torch counts steps from 0.
        return [lr * factor for lr in self.base_lrs]
