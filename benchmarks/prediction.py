"""How far method=predict is from method=exact at n = 512, at the best stopping time, penalty and step."""

import torchlin
from torchlin.algorithms import GD, SGD, Ridge
from torchlin.problems import Exponential, Isotropic, Polylog, PowerLaw, Spike
from torchlin.runner.spec import Spec
from torchlin.studies.paper.measurements import space, tuned

TRIALS = 128

if __name__ == "__main__":
    print("| problem | GD | ridge | SGD |\n|---|---|---|---|")
    for problem in Spike(), PowerLaw(), Exponential(), Polylog(), Isotropic():
        spaces = (space(algo.__name__, algo) for algo in (GD, Ridge, SGD))
        best = [row for row in tuned(Spec(problem=problem, method="predict"), "", *spaces) if row.best]
        cells = []
        for algo, row in zip((GD, Ridge, SGD), best, strict=True):
            setting = algo(**{key.removeprefix("algo."): value for key, value in row.setting.items()})
            exact = torchlin.run(setting, problem, trials=TRIALS, method="exact", log={"all_until": 0}).summary["risk"]
            cells.append(f"{row.risk / exact['final'] - 1:+.1%} ± {exact['final_se'] / exact['final']:.1%}")
        print(f"| {type(problem).__name__} | {' | '.join(cells)} |", flush=True)
