"""Zhang and others, arXiv 2410.21676: how the critical batch size grows with the data.

Tail-averaged SGD makes one pass with a tuned step. Its critical batch size is the one that costs 20% more risk than
single rows do. If the energies fall like i^-b, with a < b ≤ 2a + 1, that size grows like n^(1 − a/b).
"""

from functools import cache

import numpy as np
from gallery import beside_published, new_figure, save
from scipy.optimize import brentq

import torchlin
from torchlin.algorithms import TailSGD
from torchlin.problems import PowerLaw

A, R = 2, 1
PUBLISHED = 1 - A / (1 + 2 * A * R)


@cache
def tuned_risk(n, batch_size):
    algos, problem = {"sgd": TailSGD(batch_size=batch_size)}, PowerLaw(a=A, r=R, d="inf")
    study = torchlin.compare(algos, problem, n=n, method="predict", tune="free", set={"sgd": {"momentum": 0}})
    return study.summary["best"]["sgd"]["risk"]


def critical_batch_size(n):
    limit = 1.2 * tuned_risk(n, 1)
    return np.exp(brentq(lambda size: np.log(tuned_risk(n, round(np.exp(size))) / limit), 0, np.log(n / 8), xtol=0.02))


def main(n=(1e8, 1e12, 1e16)):
    figure, axes = new_figure(("n", "critical batch size"))
    beside_published(axes, "tail-averaged SGD", n, [critical_batch_size(size) for size in n], PUBLISHED)
    return figure


if __name__ == "__main__":
    save(main(), __file__)
