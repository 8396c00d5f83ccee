"""Measure the constant c₁ of each of the paper's bounds, for the table in torchlin/bounds/measured.py.

python benchmarks/constants.py [BOUND ...]

It takes c₂ and c₃ from that table, and searches for the worst ratio at any level of noise, for each kind of step. The
constant that it prints is that ratio with a margin of a tenth, rounded up to two digits. It takes about ten minutes.
"""

import math
import sys
import warnings

import torchlin
from torchlin.algorithms import GD, SGD, Ridge
from torchlin.bounds.measured import MEASURED

SIZES = 128, 512, 10**4, 10**8, 10**16
BASE_E_HOLDS_UNTIL = 10**8  # With base e in SGD's schedule, no constant serves every n.
MARGIN = 1.1  # A search finds only a lower bound on the worst ratio, and a prediction may be some percent off.
VARIANTS = {
    "gd": [GD(lr="0.5/trace"), GD(lr="0.45/gram"), GD(lr="1/gram")],  # Near each theorem's limit on the step.
    "ridge": [Ridge()],
    "sgd": [SGD(log_base="e"), SGD(log_base=2)],
}


def rounded_up(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def measure(bound: str) -> None:
    known, worst = MEASURED[bound], 0.0
    for algo in VARIANTS[bound.partition("_")[0]]:
        sizes = [n for n in SIZES if n <= BASE_E_HOLDS_UNTIL or getattr(algo, "log_base", 2) == 2]
        try:
            study = torchlin.worst_case([algo], bound=bound, n=sizes, snr="inf", bounds={"c1": 1})
        except torchlin.SettingError as error:  # Such as a step at which the bound never applies.
            print(f"  {algo}: {error}", flush=True)
            continue
        found = study.summary["worst_case"]
        ratios = [each["ratio"] or math.inf for each in found["found"]]
        print(f"  {algo}: {', '.join(f'{ratio:.4g}' for ratio in ratios)}; {found['verdict']}", flush=True)
        worst = max(worst, *ratios)
    print(f"{bound}: worst ratio {worst:.4g}, so c1 = {rounded_up(MARGIN * worst):g}; the table has {known.c1:g}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for bound in sys.argv[1:] or MEASURED:
        measure(bound)
