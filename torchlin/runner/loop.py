"""The training loop, and nothing else."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau


class Linear(nn.Module):
    """One linear model for each lane, from w = 0."""

    def __init__(self, lanes: int, width: int, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(lanes, width, dtype=torch.float64, device=device))

    def forward(self, X: Tensor) -> Tensor:
        """(lanes, rows, width) -> (lanes, 1, rows)"""
        return torch.bmm(self.weight.unsqueeze(1), X.mT)


class Diagonal(Linear):
    """The same for a diagonal X, given as (lanes, width)."""

    def forward(self, X: Tensor) -> Tensor:
        return (self.weight * X).unsqueeze(1)


def train(
    model: nn.Module,
    optimizer: Optimizer,
    scheduler: LRScheduler | None,
    batches: Iterable[tuple[Tensor, Tensor]],
) -> Iterator[Tensor]:
    """Take a step for each batch, and yield the loss before it: ½·mean((xᵀw − y)²), summed over the lanes."""
    for X, y in batches:

        def closure(X: Tensor = X, y: Tensor = y) -> Tensor:
            model.zero_grad()
            loss = mse_loss(model(X), y, reduction="sum") * (0.5 / y.shape[-1])
            loss.backward()
            return loss.detach()

        loss = optimizer.step(closure)  # type: ignore[arg-type]
        if loss is None:  # The optimizer kept the loss to itself.
            raise TypeError(f"{type(optimizer).__name__}.step(closure) must call the closure and return its loss.")
        if isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step(loss)
        elif scheduler:
            scheduler.step()
        yield torch.as_tensor(loss)
