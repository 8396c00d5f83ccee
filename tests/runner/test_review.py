"""A number that can't be trusted comes with a warning, and a sound one with none."""

import pytest

import torchlin
from torchlin.algorithms import GD, OLS, PCR, SGD, MultiEpochSGD, Ridge, TailSGD
from torchlin.forms.batches import Batches
from torchlin.forms.schedules import Harmonic
from torchlin.forms.visits import Visits
from torchlin.problems import Exponential, Isotropic, PowerLaw, Table
from torchlin.theory.stability import is_erratic

STEEP = Exponential(a=4, r=1, noise_var=0.01)
ERRATIC = MultiEpochSGD(lr="0.9/trace", schedule="linear", epochs=4)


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
        # A literal recursion of the second moments gives 0.03222, and 128 trials 0.0008 ± 0.00007.
        (TailSGD(lr="1/trace", schedule="linear", average_last=0), STEEP, {"n": 256}, "expected risk is 0.0322 "),
        *((ERRATIC, STEEP, {"method": method}, "unstable in mean square") for method in ("train", "exact", "predict")),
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


def test_a_tuned_step_that_only_looks_good_in_its_trials_is_doubted():
    with pytest.warns(UserWarning, match="by method=predict, far above these trials'"):
        torchlin.compare(["sgd"], Exponential(a=4, r=1, noise_var=0), n=256, trials=32, tune="free")


@pytest.mark.parametrize(("lr", "name"), [("4/trace", "spike"), ("0.6/trace", "power_law"), ("1/trace", "isotropic")])
def test_a_large_step_that_all_samples_take_alike_is_not(lr, name):
    assert torchlin.run(SGD(lr=lr), name, n=256).summary["warnings"] == []


@pytest.mark.parametrize("size", [1, 4])
def test_a_step_is_erratic_from_where_the_expected_risk_grows(size):
    """In d equal directions, a step multiplies it by 1 − 2h + h²(1 + (d + 1)/B)."""
    form, spectrum = Visits(Batches(8, size, 1), 1, Harmonic(8)), Isotropic(d=3).at(8)
    critical = 2 / (1 + 4 / size) / float(spectrum.eigenvalue(1))
    assert is_erratic(form, spectrum, 1.001 * critical) and not is_erratic(form, spectrum, 0.999 * critical)
