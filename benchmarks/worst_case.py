"""Whole searches: their times and ratios, and answers that are known.

python benchmarks/worst_case.py [CASE ...]

Each command runs once, in one thread, and its time is the processor's.
"""

import os
import resource
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import torchlin

RIDGE = "study.algos=[ridge]"
CONSTANTS = "bounds.c1=1 bounds.c2=2 bounds.c3=4"
EPOCHS = "study.algos=[gd,sgd] study.against=[multi_epoch_sgd] +study.set.multi_epoch_sgd={epochs:4,order:fixed}"
COMMANDS = {
    "filters": f"{RIDGE} study.against=[gd]",
    "epochs": f"{EPOCHS} study.snr=inf study.n=768",
    "bound": f"{RIDGE} study.bound=ridge_upper {CONSTANTS}",
    "own_bound": f"{RIDGE} study.bound=own_bound.ridge study.side=upper {CONSTANTS}",
}
OWN_BOUND = """
import numpy as np

def ridge(at, t):
    lam, m, energy = at.spectrum.bands()
    level = at.penalty + (m * lam)[lam < 2 * at.penalty].sum() / at.n
    dimension = m @ np.minimum(1, lam / level) ** 2
    bound = energy @ np.minimum(1, level / lam) ** 2 + at.spectrum.noise_var * dimension / at.n
    return bound if dimension <= at.n / 4 else np.nan
"""


def searched(name: str) -> None:
    """Print the seconds that the command takes, and the ratios that it finds."""

    def seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "own_bound.py").write_text(OWN_BOUND)
        command = [sys.executable, "-m", "torchlin", "study=worst_case", *COMMANDS[name].split(), f"out={folder}/out"]
        environment, started = os.environ | {"OMP_NUM_THREADS": "1"}, seconds()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        found = torchlin.load(f"{folder}/out").summary["worst_case"]["found"]
        print(f"{name}: {seconds() - started:.0f} s; " + ", ".join(f"{each['ratio']:.4g}" for each in found))


def known() -> None:
    for algo, against in ("gradient_flow", "ridge"), ("gradient_flow", "pcr"), ("gd", "sgd"), ("sgd", "gd"):
        worst = torchlin.worst_case([algo], [against]).summary["worst_case"]
        ratios = ", ".join(f"{each['ratio']:.4g} at {each['n']:g}" for each in worst["found"])
        print(f"{algo} over {against}: {ratios}; {worst['verdict']}; family {worst['family']}")


def seeds() -> None:
    for algo, against in ("gd", "ridge"), ("ridge", "gradient_flow"):
        studies = (torchlin.worst_case([algo], [against], n=1e4, seed=seed) for seed in range(5))
        ratios = [study.summary["worst_case"]["found"][-1]["ratio"] for study in studies]
        print(f"{algo} over {against}, five seeds: {min(ratios):.4g} to {max(ratios):.4g}")


CASES = {name: partial(searched, name) for name in COMMANDS} | {"known": known, "seeds": seeds}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or CASES:
        CASES[name]()
        sys.stdout.flush()
