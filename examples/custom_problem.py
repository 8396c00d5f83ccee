"""A problem of your own: python -m torchlin --config-dir examples problem=two_bands n=64"""

from dataclasses import dataclass

import torchlin
from torchlin.algorithms import SGD
from torchlin.problems import Table


@dataclass
class TwoBands:
    """k strong coordinates that share the signal, and n² weak ones."""

    k: int = 10
    noise_var: float = 1.0

    def at(self, n: int) -> Table:
        return Table([1, n**-2], energy=[1 / self.k, 0], multiplicity=[self.k, n**2], noise_var=self.noise_var)


if __name__ == "__main__":
    for n in 1e3, 1e30:
        print(n, torchlin.run(SGD(), TwoBands(), n=n, method="predict").summary["risk"]["final"])
