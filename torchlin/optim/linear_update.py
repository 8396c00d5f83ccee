"""A user's linear update as a torch optimizer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from torchlin.forms.given_update import GivenUpdate


class LinearOptimizer(Optimizer):
    """Between steps the parameter is the estimate. Within a step it is the point at which the gradient is taken."""

    def __init__(self, params: list[Tensor], form: GivenUpdate) -> None:
        super().__init__(params, {})
        self.form, (self.weight,) = form, params
        self.state[self.weight] = {
            "t": 0,
            "vectors": torch.stack([float(share) * self.weight.detach() for share in form.rest]),
        }

    @torch.no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        own, losses = self.state[self.weight], []

        def gradient(point: Any) -> Tensor | None:
            self.weight[:] = torch.as_tensor(point)
            with torch.enable_grad():
                losses.append(closure())
            return self.weight.grad

        own["t"] += 1
        changes = self.form.changes(own["t"], own["vectors"].clone().unbind(), gradient)  # It may work in place.
        for vector, change in zip(own["vectors"], changes, strict=True):
            vector += torch.as_tensor(change)
        self.weight.copy_(own["vectors"][0])
        return losses[0]
