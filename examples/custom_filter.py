"""A spectral filter of your own: python -m torchlin --config-dir examples algo=iterated_ridge n=64"""

from torch import Tensor

import torchlin
from torchlin.algorithms import Ridge, SpectralFilter
from torchlin.problems import PowerLaw


def iterated_ridge(mu: Tensor, penalty: float) -> Tensor:
    """Ridge, and ridge again on its residuals."""
    return (mu + 2 * penalty) / (mu + penalty) ** 2


if __name__ == "__main__":
    for algo in Ridge(penalty=0.06), SpectralFilter(gain=iterated_ridge, penalty=0.3):
        curves = torchlin.run(algo, PowerLaw(r=2), n=256, method="exact").curves
        print(type(algo).__name__, curves[["excess_risk", "bias", "variance"]].iloc[-1].to_dict())
