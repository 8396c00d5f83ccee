"""An optimizer of your own: python -m torchlin --config-dir examples algo=sign_descent n=64"""

from collections.abc import Iterable
from functools import partial

import torch

import torchlin
from torchlin.algorithms import Torch


class SignDescent(torch.optim.Optimizer):
    def __init__(self, params: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for p in group["params"]:
                p -= group["lr"] * p.grad.sign()


if __name__ == "__main__":
    result = torchlin.run(Torch(optimizer=partial(SignDescent, lr=0.01)), "power_law", n=32)
    print(result.summary["risk"])
