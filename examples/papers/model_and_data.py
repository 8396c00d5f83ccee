"""Lin, Wu, Kakade, Bartlett and Lee, arXiv 2406.08466: a scaling law in the model's size and in the data.

One pass of SGD with a halving step trains a model of M random features on noisy labels. The energies fall as the
eigenvalues do, like i^-a. Then the excess risk is of the order M^-(a − 1) + N^-(a − 1)/a, where N = n/log n.
"""

import numpy as np
from gallery import beside_published, new_figure, save

import torchlin
from torchlin.algorithms import SGD
from torchlin.problems import PowerLaw

A = 2
PROBLEM = PowerLaw(a=A, r=(A - 1) / (2 * A), d="inf")


def risk(features, n):
    return torchlin.run(SGD(), PROBLEM, features=features, n=n, method="predict").summary["risk"]["final"]


def main(features=(1e3, 1e4, 1e5, 1e6), n=(1e6, 1e8, 1e10, 1e12)):
    """Each term is seen alone, by making the other size so large that its term is negligible."""
    figure, by_model, by_data = new_figure(("M", "excess risk"), ("N", "excess risk"))
    beside_published(by_model, "n = 1e20", features, [risk(size, 1e20) for size in features], 1 - A)
    beside_published(by_data, "M = 1e12", n / np.log2(n), [risk(1e12, size) for size in n], (1 - A) / A)
    return figure


if __name__ == "__main__":
    save(main(), __file__)
