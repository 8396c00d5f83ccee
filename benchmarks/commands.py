"""Time to an answer: whole commands beside those of the last release, and two kernels beside their limits.

python benchmarks/commands.py [CASE ...]

Each time is the median of runs that take turns with their peer. The release comes from this checkout's git history.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import torchlin
from torchlin.algorithms import GD, SGD
from torchlin.data import draw
from torchlin.data.sample import outer
from torchlin.problems import PowerLaw

RELEASE = "195fcc9"
ROOT = Path(__file__).parents[1]
COMPARE = "study=compare problem=power_law n=1024 trials=4"
# The keys, the number of runs, and how far a risk may be from the release's.
COMMANDS = {
    "default": ("algo=gd problem=spike", 7, 1e-9),
    "compare": (f"{COMPARE} study.algos=[gd,multi_epoch_sgd] +study.set.multi_epoch_sgd.log_base=2", 3, 1e-9),
    "compare_gd": (f"{COMPARE} study.algos=[gd]", 3, 1e-9),
    "rates": (
        "study=rates problem=power_law method=predict study.n=[1e6,1e12,1e18,1e24] +study.set.sgd.log_base=2",
        7,
        0.01,
    ),
}


def in_turns(ours: Callable[[], object], peer: Callable[[], object], runs: int) -> list[float]:
    times = []
    for work in [ours, peer] * runs:
        time.sleep(0.2)  # NumPy's and torch's threads spin for a while after their work.
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return [statistics.median(times[side::2]) for side in (0, 1)]


def risks(folder: str) -> np.ndarray:
    result = torchlin.load(folder)
    return np.array(result.curves["excess_risk"] if hasattr(result, "curves") else result.best["risk"])


@contextmanager
def release_tree() -> Iterator[str]:
    """A temporary folder with the source of the last release."""
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "x"], cwd=release, input=archive, check=True)
        yield release


def beside_release(keys: str, runs: int, tolerance: float) -> tuple[str, str, list[float]]:
    with release_tree() as release:
        folders: dict[object, str] = {}

        def run(tree: object, keys: str = keys) -> None:
            folders[tree] = tempfile.mkdtemp(dir=release)
            command = [sys.executable, "-m", "torchlin", *keys.split(), f"out={folders[tree]}"]
            subprocess.run(command, cwd=str(tree), check=True, capture_output=True)

        for tree in ROOT, release:  # So that both are compiled and cached.
            run(tree, "n=8")
        times = in_turns(partial(run, ROOT), partial(run, release), runs)
        np.testing.assert_allclose(risks(folders[ROOT]), risks(folders[release]), rtol=tolerance)
    return f"`{keys}`", RELEASE, times


def exact() -> tuple[str, str, list[float]]:
    def limit() -> object:
        sample = draw(PowerLaw().at(2048), 2048, "reduced")
        return sample.eigen, outer(sample.data.batch()[0] * sample.eigenvalues.sqrt()[:, None])

    ours = partial(torchlin.run, GD(), PowerLaw(), n=2048, trials=1, method="exact")
    peer = "drawing X, XXᵀ, XΣXᵀ and one `eigh`"
    return "GD's `exact` curve on `power_law`, n = 2048, one trial", peer, in_turns(ours, limit, 7)


def blocks() -> tuple[str, str, list[float]]:
    def limit() -> None:
        rng, rows = np.random.default_rng(0), np.empty((250, 257))
        for _ in range(8 * 100_000 // 250):
            rng.standard_normal(out=rows)

    ours = partial(torchlin.run, SGD(block=32), PowerLaw(d=256), n=100_000, trials=8)
    peer = "drawing its random numbers, in one thread"
    return "one pass with `algo.block=32`, d = 256, n = 10⁵, 8 trials", peer, in_turns(ours, limit, 7)


LINEAR_DECAY = """
import time, torchlin
from torchlin.algorithms import TailSGD
from torchlin.problems import PowerLaw

def rates(n):
    return torchlin.rates([TailSGD(schedule="linear", average_last=0)], PowerLaw(a=4, d="inf"), n=n, method="predict")

rates([8, 16])  # So that all is imported.
start = time.perf_counter()
risks = rates([1e12, 1e15, 1e18]).best["risk"]
print(time.perf_counter() - start, *risks)
"""


def linear_decay() -> tuple[str, str, list[float]]:
    def run(tree: object) -> list[float]:
        done = subprocess.run([sys.executable, "-c", LINEAR_DECAY], cwd=str(tree), check=True, capture_output=True)
        return list(map(float, done.stdout.split()))

    with release_tree() as release:
        ours, theirs = np.median([[run(tree) for tree in (ROOT, release)] for _ in range(3)], axis=0)
    np.testing.assert_allclose(ours[1:], theirs[1:], rtol=0.01)
    return "`rates` of one pass with a linear decay, a = 4, d = ∞, n = 10¹² to 10¹⁸", RELEASE, [ours[0], theirs[0]]


SCALING = "study=scaling problem=power_law method=predict study.algos=[sgd] study.compute=[1e9,1e12,1e15]"
AT_FIXED_D = "study=rates problem=power_law problem.d=inf method=predict study.algos=[sgd] study.n=[2e6,3e8,6e10]"


def scaling() -> tuple[str, str, list[float]]:
    """The peer tunes SGD once at each of its best sizes' n, without features."""

    def run(keys: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "torchlin", *keys.split(), f"out={folder}/out"]
            subprocess.run(command, cwd=ROOT, check=True, capture_output=True)

    peer = "`study=rates` at its three best n, without features"
    return f"`{SCALING}`", peer, in_turns(partial(run, SCALING), partial(run, AT_FIXED_D), 3)


CASES = {name: partial(beside_release, *case) for name, case in COMMANDS.items()}
CASES |= {"linear_decay": linear_decay, "scaling": scaling, "exact": exact, "blocks": blocks}

if __name__ == "__main__":
    print("| work | seconds | beside | its seconds | ratio of the times |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        work, peer, (ours, theirs) = CASES[name]()
        print(f"| {work} | {ours:.1f} | {peer} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)
