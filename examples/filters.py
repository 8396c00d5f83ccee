"""Three monotone filters, tuned beside PCR at n = 10⁸, from "PCR Dominates all Monotone Spectral Filters"."""

from torch import Tensor

import torchlin
from torchlin.algorithms import SpectralFilter
from torchlin.problems import PowerLaw


def iterated_tikhonov(mu: Tensor, penalty: float) -> Tensor:
    return (1 - (penalty / (mu + penalty)) ** 3) / mu


def power_exponential(mu: Tensor, penalty: float) -> Tensor:
    return -(-((mu / penalty) ** 2)).expm1() / mu


def ridge_pcr(mu: Tensor, penalty: float) -> Tensor:
    return 1 / mu.clamp(min=penalty)


if __name__ == "__main__":
    algos = {gain.__name__: SpectralFilter(gain=gain) for gain in (iterated_tikhonov, power_exponential, ridge_pcr)}
    print(torchlin.compare(algos | {"pcr": "pcr"}, PowerLaw(r=2), n=1e8, method="predict"))
