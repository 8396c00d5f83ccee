"""A number that can't be trusted comes with a warning, and a sound one with none."""

import pytest

import torchlin
from torchlin.algorithms import GD, OLS, PCR, SGD, Ridge, TailSGD
from torchlin.problems import Isotropic, PowerLaw, Table


class Cliff:
    def at(self, n):
        return Table([1, 1e-9], [0.01, 0], [n, 500])


@pytest.mark.parametrize(
    ("algo", "problem", "keys", "words"),
    [
        *((OLS(), Isotropic(d=d), {}, "rare samples carry") for d in (58, 62, 64, 66)),
        (OLS(), Isotropic(d=62), {"method": "train"}, "rare samples carry"),
        (OLS(), Cliff(), {}, "rare samples carry"),
        (GD(steps=1e12), Isotropic(d=64), {}, "rare samples carry"),
        (PCR(components=64), Isotropic(d=64), {}, "rare samples carry"),
        (GD(steps=100), Isotropic(d=3, noise_var=0), {"n": 16, "trials": 64}, "One of the 64 trials carries"),
        (OLS(), Isotropic(d=5, noise_var=0), {}, "rounding error"),
        *((GD(lr="2.05/gram", steps=t), PowerLaw(), {"n": 32, "method": "train"}, "diverges above") for t in (5, 200)),
        (SGD(lr="6/trace"), Isotropic(d=4), {"n": 32, "method": "train"}, "likely unstable"),
        (TailSGD(lr="1.5/trace", average_last=0), Isotropic(d=4), {"method": "predict"}, "likely unstable"),
    ],
)
def test_doubtful_runs_warn(algo, problem, keys, words):
    with pytest.warns(UserWarning) as caught:
        result = torchlin.run(algo, problem, **{"n": 64, "method": "exact"} | keys)
    assert result.summary["status"] == "finished" and any(words in str(each.message) for each in caught)


@pytest.mark.parametrize("problem", ["spike", "power_law", "exponential", "polylog", "isotropic"])
def test_sound_runs_do_not(problem):
    for algo in GD(steps=100), "sgd", "ridge", "tail_sgd", "pcr", "gradient_flow", GD(lr="1.9/gram", steps=30):
        assert torchlin.run(algo, problem, n=48).summary["warnings"] == []
    for algo in "gd", "sgd", Ridge(penalty=0.01), "gradient_flow":
        assert torchlin.run(algo, problem, method="predict").summary["warnings"] == []


@pytest.mark.parametrize(("algo", "d"), [(OLS(), 32), (OLS(), 128), (Ridge(penalty=0.01), 64), (GD(), 64)])
def test_nor_do_fits_away_from_n_equal_to_d_or_regularised(algo, d):
    assert torchlin.run(algo, Isotropic(d=d), n=64, method="exact").summary["warnings"] == []
