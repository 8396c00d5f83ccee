"""Does it matter how SGD reuses its data? Three orders on the same samples, beside one pass and GD."""

import torchlin
from torchlin.algorithms import GD, SGD, MultiEpochSGD
from torchlin.problems import PowerLaw

algorithms = {"one pass": SGD(), "GD": GD()}
algorithms |= {order: MultiEpochSGD(epochs=8, order=order) for order in ("reshuffle", "fixed", "replacement")}

for name, algo in algorithms.items():
    curves = torchlin.run(algo, PowerLaw(r=0.1), n=128, trials=16, method="exact").curves
    best = curves.loc[curves["excess_risk"].idxmin()]
    print(f"{name:12} {best['excess_risk']:.4f} ± {best['excess_risk_se']:.4f} after {best['epochs']:.1f} epochs")
