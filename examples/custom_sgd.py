"""A schedule and an order of your own: python -m torchlin --config-dir examples algo=flip_flop n=64"""

import numpy as np

import torchlin
from torchlin.algorithms import MultiEpochSGD


def inverse_root(step: int, total: int, per_epoch: int) -> float:
    """The factor on the step size at step 1, 2, …, total."""
    return step**-0.5


def flip_flop(n: int, epoch: int, rng: np.random.Generator) -> np.ndarray:
    """The n rows to visit in epoch 0, 1, …: forward, then backward."""
    return np.arange(n)[:: -1 if epoch % 2 else 1]


if __name__ == "__main__":
    result = torchlin.run(MultiEpochSGD(schedule=inverse_root, order=flip_flop), "power_law", n=64)
    print(result.summary["risk"])
