"""How far method=predict is from method=exact at n = 512, and what it costs at n = 10¹² beside training."""

import math
import resource
import runpy
import statistics
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import torchlin
from torchlin.algorithms import GD, PCR, SGD, MultiEpochSGD, Ridge, SpectralFilter, TailSGD
from torchlin.predict.filters.kappa import least_eigenvalue
from torchlin.problems import Exponential, Isotropic, Polylog, PowerLaw, Spike

N, TRIALS = 512, 64
PROBLEMS = Spike(), PowerLaw(), Exponential(), Polylog(), Isotropic()
FILTERS = runpy.run_path(str(Path(__file__).parents[1] / "examples/filters.py"))


def warm_up(step, total, per_epoch):
    return min(10 * step / total, 1) * (0.1 if step > 0.7 * total else 1)


def settings(problem):
    """An algorithm by itself is tuned, by prediction."""
    gains = {
        name: SpectralFilter(gain=FILTERS[name]) for name in ("iterated_tikhonov", "power_exponential", "ridge_pcr")
    }
    tuned = {"GD": GD(), "ridge": Ridge(), "SGD": SGD(), "PCR by threshold": PCR()} | gains
    for label, best in torchlin.compare(tuned, problem, n=N, method="predict").summary["best"].items():
        keys = {key.removeprefix("algo."): value for key, value in best["setting"].items()}
        yield f"{label.replace('_', ' ')}, tuned", replace(tuned[label], **keys)
    yield "PCR, 10 components", PCR()
    if isinstance(problem, Exponential):  # Its sample's least eigenvalue underflows.
        yield "negative ridge, at half the edge", None
    else:
        edge = least_eigenvalue(problem.at(N).bands(), N)
        yield "negative ridge, at half the edge", Ridge(penalty=-edge / 2)
    yield "GD, 30 steps of 0.5/gram", GD(lr="0.5/gram", steps=30)
    yield "`tail_sgd`", TailSGD()
    yield "the same, momentum 0.9 at 0.03/trace", TailSGD(momentum=0.9, lr="0.03/trace")
    yield (
        "the same, Nesterov 0.5, batches of 4, cosine",
        TailSGD(momentum=0.5, nesterov=True, batch_size=4, schedule="cosine"),
    )
    yield "`multi_epoch_sgd`: 5 reshuffled epochs, restart", MultiEpochSGD()
    for order, schedule, keys in (
        ("fixed", "restart", {}),
        ("replacement", "restart", {}),
        ("reshuffle", "paper", {}),
        ("fixed", "linear", {}),
        ("replacement", "cosine", {}),
        ("reshuffle", "inverse_epoch", {"batch_size": 8}),
        ("reshuffle", warm_up, {}),
        *((order, "constant", {"average_last": 0.5}) for order in ("fixed", "reshuffle", "replacement")),
        ("reshuffle", "linear", {"epochs": 16}),
    ):
        words = [order, getattr(schedule, "__name__", schedule), *(f"{key}={value}" for key, value in keys.items())]
        yield ", ".join(words), MultiEpochSGD(order=order, schedule=schedule, **{"epochs": 3} | keys)


def gap(algo, problem):
    """With ! where it is over both 3% and 3 standard errors, and ? where the prediction warns at any step."""
    if algo is None:
        return "–"
    ours = torchlin.run(algo, problem, n=N, method="predict").summary
    if ours["risk"]["final"] is None:
        return "withheld"
    exact = torchlin.run(algo, problem, n=N, trials=TRIALS, method="exact", log={"all_until": 0}).summary["risk"]
    off, se = ours["risk"]["final"] / exact["final"] - 1, exact["final_se"] / exact["final"]
    return f"{100 * off:+.1f} ± {100 * se:.1f}" + " !" * (abs(off) > max(0.03, 3 * se)) + " ?" * bool(ours["warnings"])


def errors():
    print("| gap in % | `spike` | `power_law` | `exponential` | `polylog` | `isotropic` |\n|---|---|---|---|---|---|")
    for row in zip(*map(settings, PROBLEMS), strict=True):
        gaps = (gap(algo, problem) for (_, algo), problem in zip(row, PROBLEMS, strict=True))
        print(f"| {row[0][0]} | {' | '.join(gaps)} |".replace("| -", "| −"), flush=True)


def seconds(algo, **keys):
    started = time.perf_counter()
    torchlin.run(algo, "power_law", **keys)
    return time.perf_counter() - started


def costs():
    print("\n| default setting | predicting at n = 10¹² | over sampling at n = 1024 |\n|---|---|---|")
    own = SpectralFilter(gain=FILTERS["ridge_pcr"])
    for algo in "gd", "gradient_flow", "ridge", "ols", "pcr", own, "sgd", "tail_sgd", "multi_epoch_sgd":
        pairs = [(seconds(algo, n=1e12, method="predict"), seconds(algo, n=1024)) for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {'ridge-PCR' if algo is own else f'`{algo}`'} | {ours:.2g} s | {ours / theirs:.2g} |", flush=True)


def memory():
    """It comes first, since a child's peak counts that of its parent."""
    code = "import torchlin as t; t.run(t.algorithms.MultiEpochSGD(epochs=16), 'power_law', n=1e12, method='predict')"
    subprocess.run([sys.executable, "-c", code], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"16 epochs at n = 10¹²: {math.ceil(peak)} MB\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("memory", "errors", "costs"):
        globals()[name]()
