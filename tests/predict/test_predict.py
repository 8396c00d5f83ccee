import math

import last_steps
import literal
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import quad

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, OLS, SGD, GradientFlow, MultiEpochSGD, Ridge
from torchlin.bounds.measured import MEASURED
from torchlin.forms.filters import Descent, decay
from torchlin.problems import Exponential, Isotropic, Polylog, PowerLaw, Spike, Table

MILD = Spike(alpha=0.25, noise_var=0)
NATURAL = SGD(log_base="e")  # The reference values are for this schedule.


@pytest.fixture
def equivalent_alone(monkeypatch):
    """The reference values are of the deterministic equivalent, without the term of order 1/n."""
    monkeypatch.setattr("torchlin.predict.filters.rational.LARGE_N", 0)


def predicted(algo, problem, n, **keys):
    return torchlin.run(algo, problem, n=n, method="predict", **keys).summary["risk"]


@pytest.mark.parametrize(
    ("problem", "n", "sgd", "gd"),
    [
        (Spike(), 256, 0.73840786, 0.1389),
        (Spike(), 4096, 0.75960601, 0.09235),
        (Spike(), 1e12, 0.56349773, 3.52253e-3),
        (Spike(), 1e29, 6.8203557e-6, 1.58091e-6),
        (Spike(), 1e30, 5.1634911e-7, 9.98003e-7),
        (MILD, 1024, 6.0847e-7, 3.0242e-5),
    ],
)
def test_spike_table(equivalent_alone, problem, n, sgd, gd):
    """From an independent program, whose SGD was checked in high-precision arithmetic."""
    assert predicted(NATURAL, problem, n)["final"] == approx(sgd, rel=1e-5, abs=0)
    assert predicted("gd", problem, n)["best"] == approx(gd, rel=1e-3, abs=0)


def test_power_law_reference_values(equivalent_alone):
    """From the same program. Its 0.0312 is a mean of trained trials, and the others are its predictions."""
    assert predicted(Ridge(penalty=0.02), "power_law", 256)["final"] == approx(0.02848636, rel=1e-6)
    assert predicted(NATURAL, "power_law", 256)["final"] == approx(0.03721715, rel=1e-6)
    assert last_steps.predicted(GD(lr=0.25, steps=200), PowerLaw(), 256) == approx(0.0312, abs=2e-4)
    assert predicted(NATURAL, "power_law", 1e30)["final"] == approx(1.0858e-15, rel=1e-4, abs=0)
    assert predicted(GD(steps=1e9), PowerLaw(r=2), 1e30)["best"] == approx(2.625e-27, rel=0.01, abs=0)


def test_sgd_at_huge_n_equals_its_limit():
    """At n = 10³⁰ the coordinates decouple, and the sum over them is an integral."""
    n, i = 1e30, np.geomspace(1e-3, 1e30, 200_001)
    lam, N = i**-2, n / math.log(n)
    v = i**-3 / 1.2020569031595942  # ζ(3)
    for stage in range(70):
        h, length = 0.25 / (math.pi**2 / 6) / 2**stage * lam, min(N, n - stage * N)
        head = 0.25 / (math.pi**2 / 6) / 2**stage / np.arange(1.0, 10**5) ** 2
        noise = 1 / (1 - np.sum(head / (2 - 2 * head)))  # The head's stationary risk adds to the label noise.
        v = v * np.exp(-2 * h * length) - noise * h / 2 * np.expm1(-2 * h * length)
    limit = np.trapezoid((v * i)[i > 1], np.log(i[i > 1]))
    assert predicted(NATURAL, "power_law", n)["final"] == approx(limit, rel=1e-5, abs=0)


@pytest.mark.parametrize("n", [10**8, 10**30])
@pytest.mark.parametrize("ratio", [0.25, 2])
def test_gd_at_large_n_equals_the_marchenko_pastur_integral(n, ratio):
    """With Σ = I, the eigenvalues μ of XᵀX/n have that law for d/n = `ratio`, and w* has no direction of its own."""
    low, high = (1 - ratio**0.5) ** 2, (1 + ratio**0.5) ** 2
    curves = torchlin.run(GD(lr=0.15, steps=400), Isotropic(d=int(ratio * n)), n=n, method="predict").curves

    def mean(f):  # The weight is √((μ − low)(high − μ)).
        return quad(lambda mu: f(mu) / (2 * np.pi * ratio * mu), low, high, weight="alg", wvar=(0.5, 0.5))[0]

    for t in 1, 10, 63, 64, 400:
        bias = mean(lambda mu, t=t: (1 - 0.15 * mu) ** (2 * t)) + max(1 - 1 / ratio, 0)
        variance = ratio * mean(lambda mu, t=t: (1 - (1 - 0.15 * mu) ** t) ** 2 / mu)
        found = curves.set_index("step").loc[t]
        assert (found["bias"], found["variance"]) == approx((bias, variance), rel=1e-6, abs=1e-13)


@pytest.mark.parametrize("base", ["e", 2])
def test_sgd_keeps_its_digits_on_the_spike_at_the_largest_n(base):
    """There the two bands decouple, and each stage is an exponential."""
    n, stages = 1e40, math.log(1e40, 2 if base == 2 else math.e)
    lam, m, v = np.array([n**-0.9, n**-2]), np.array([1, n**2]), np.array([1.0, 0])
    for stage in range(math.ceil(stages)):
        h, length = 0.25 / 2**stage * lam, n / stages * min(1, stages - stage)
        v = v * np.exp(-2 * h * length) - m * h / 2 * np.expm1(-2 * h * length)
    found = torchlin.run(SGD(log_base=base), "spike", n=n, method="predict", log={"all_until": 0}).summary
    # The coupling that this leaves out adds the first stage's mean risk to the noise in the flat band.
    assert v.sum() < found["risk"]["final"] < v[0] + 2 * v[1]
    assert found["warnings"] == []


def test_the_default_sgd_keeps_to_its_bound_where_natural_logarithms_spoil_it():
    natural = torchlin.run(SGD(log_base="e"), Isotropic(), n=1e26, method="predict").summary
    binary = torchlin.run(SGD(), Isotropic(), n=1e26, method="predict").summary
    assert natural["risk"]["final"] == approx(0.25 / 2**59 / 2, rel=1e-6, abs=0)  # The last step's noise, η tr Σ/2.
    assert natural["bounds"]["sgd_upper"]["risk_ratio"] > 100 and binary["bounds"]["sgd_upper"]["risk_ratio"] < 1
    c1 = MEASURED["sgd_upper"].c1
    assert binary["bounds"]["sgd_upper"]["value"] == approx(c1 * 2 * 100 * math.log2(1e26) / 1e26, rel=1e-9, abs=0)
    assert binary["warnings"] == natural["warnings"] == []


def test_the_default_sgd_is_within_ten_times_gd_on_exponential_eigenvalues():
    """With natural logarithms, the noise of the last step makes it 41.8 times."""
    ratios = torchlin.compare(["gd", "sgd"], "exponential", n=1e16, method="predict").summary["ratios"]
    assert ratios["sgd/gd"]["value"] == approx(9.88, rel=0.005)


@pytest.mark.parametrize(("design", "q"), [("gaussian", 3), ("rademacher", 1), ("uniform", 1.8)])
def test_sgd_equals_its_recursion(design, q):
    (lam, v), n, wanted = literal.power_law(50), 3000, [1.0]
    for lr in literal.halving(0.2, n):
        v = (1 - 2 * lr * lam + (q - 1) * (lr * lam) ** 2) * v + (lr * lam) ** 2 * (v.sum() + 1)
        wanted.append(v.sum())
    result = torchlin.run(SGD(lr=0.2), PowerLaw(d=50), n=n, method="predict", data={"design": design})
    np.testing.assert_allclose(result.curves["excess_risk"], np.array(wanted)[result.curves["step"]], rtol=1e-10)
    assert predicted(SGD(lr=0.2), PowerLaw(d=50), n, data={"design": design}, log={"all_until": 0})["final"] == approx(
        wanted[-1], rel=1e-10
    )


@pytest.mark.parametrize("design", ["gaussian", "rademacher", "uniform"])
def test_sgd_is_the_expectation_of_training(design):
    setting = MultiEpochSGD(lr=0.25, epochs=1, schedule="constant"), PowerLaw(d=2, noise_var=0)
    trained = torchlin.run(*setting, n=3, trials=4000, data={"design": design}).summary["risk"]
    assert trained["final"] == approx(
        predicted(*setting, 3, data={"design": design})["final"], abs=3.5 * trained["final_se"]
    )
    assert trained["final_se"] < 0.03 * trained["final"]


@pytest.mark.parametrize("problem", [Spike(), PowerLaw(), Exponential(), Polylog(), Isotropic(d=50)])
def test_filters_are_near_exact(problem):
    algos = GD(steps=100), Ridge(penalty=0.03), GradientFlow(time=30)
    for algo, (risk, se) in zip(algos, last_steps.exact(algos, problem, 128, trials=48), strict=True):
        assert last_steps.predicted(algo, problem, 128) == approx(risk, abs=0.02 * risk + 3 * se), algo


@pytest.mark.parametrize(("problem", "penalty"), [(Spike(alpha=0.25), -0.002), (Isotropic(d=40), -0.1)])
def test_negative_ridge(problem, penalty):
    exact = torchlin.run(Ridge(penalty=penalty), problem, n=200, trials=32, method="exact").summary["risk"]
    assert predicted(Ridge(penalty=penalty), problem, 200)["final"] == approx(exact["final"], rel=0.04)
    with pytest.raises(SettingError, match="non-convex"):
        predicted(Ridge(penalty=5 * penalty), problem, 200)


@pytest.mark.parametrize("t", [1, 63, 64, 100, 128, 400, 1e6, 1e40])
def test_poles_sum_to_the_residual(t):
    mu, (_, z, c, error) = np.geomspace(1e-50, 1.2, 3000), Descent(0.5, t).poles(np.array([float(t)]))
    np.testing.assert_allclose(
        2 * (c * z / (mu[:, None] + z)).sum(1).real, decay(0.5 * mu, t), rtol=1e-8, atol=error[0]
    )


class Listed:
    def __init__(self, rows, noise_var):
        power, energy, m = np.array(rows, dtype=float).T
        self.at = lambda n: Table(10**power, energy, 10**m, noise_var)


rows = st.lists(st.tuples(st.floats(-30, 0), st.sampled_from([0, 1e-6, 1]), st.integers(0, 12)), min_size=1, max_size=4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    rows,
    st.sampled_from([0, 1]),
    st.integers(0, 40),
    st.sampled_from([GD(lr="0.2/trace"), Ridge(), SGD(), GradientFlow()]),
)
def test_predictions_are_finite_and_not_negative(rows, noise_var, digits, algo):
    try:
        result = torchlin.run(algo, Listed(rows, noise_var), n=10**digits, method="predict")
    except SettingError as refusal:
        assert "No risk is given" in str(refusal)
        return
    parts = result.curves[["excess_risk", "bias", "variance"]].to_numpy()
    given = parts[~np.isnan(parts).all(1)]
    assert np.isfinite(given).all() and (given >= 0).all()
    assert (len(given) < len(parts)) == any("No risk is given" in text for text in result.summary["warnings"])


@pytest.mark.filterwarnings("ignore:The predicted risk may be off")
@pytest.mark.parametrize(
    ("algo", "problem", "n"),
    [
        (GD(steps=1e12), PowerLaw(r=2), 1e40),
        (GD(), Isotropic(d=3, noise_var=0), 1e12),
    ],
)
def test_a_risk_that_is_lost_in_rounding_is_withheld(algo, problem, n, few_points):
    with pytest.warns(UserWarning, match="No risk is given .* rounding"):
        risk = torchlin.run(algo, problem, n=n, method="predict").curves["excess_risk"]
    assert np.isnan(risk.iloc[-1]) and 1e-31 < risk.min() < 1e-15


@pytest.mark.parametrize(
    ("algo", "n", "cause"),
    [
        (GD(lr=5), 100, "can't see divergence"),
        (MultiEpochSGD(momentum=0.5), 100, "for one pass only"),
        (MultiEpochSGD(order=lambda n, epoch, rng: np.arange(n)), 100, "order of your own"),
        (MultiEpochSGD(epochs=257, schedule=lambda *_: 1), 100, "at most 256 epochs"),
        (MultiEpochSGD(lr="3/trace"), 1e6, "unstable step"),
        (MultiEpochSGD(epochs=1, lr="3/trace", schedule="linear"), 1e6, "unstable step"),
        (OLS(), 100, "infinite"),
        (MultiEpochSGD(epochs=1, schedule=lambda step, *_: 1 + step % 2), 1e9, "changes too often"),
    ],
)
def test_what_cannot_be_predicted_is_refused(algo, n, cause):
    with pytest.raises(SettingError, match=cause):
        predicted(algo, Isotropic(), n)


def test_underflow_is_refused_rather_than_taken_for_a_smaller_d():
    # On a^-i, the variance is proportional to n. At n = 128 it is 125, as test_finite_size.py samples.
    with pytest.warns(UserWarning, match="may be off by up to"):
        assert predicted(OLS(), Exponential(), 900)["final"] == approx(125 * 900 / 128, rel=0.01)
    for problem, n in (Exponential(), 1024), (PowerLaw(a=8), 1e40):
        with pytest.raises(SettingError, match="underflow"):
            predicted(OLS(), problem, n)


@pytest.mark.parametrize("digits", [18, 20, 30])
def test_negative_ridge_at_huge_n(digits):
    assert predicted(Ridge(penalty=-0.1 / 10**digits), Isotropic(d="auto"), 10**digits)["final"] == approx(1)


@pytest.mark.parametrize("problem", [Spike(), PowerLaw(), Isotropic(), Isotropic(d=1), Isotropic(d=2)])
def test_the_predicted_top_eigenvalue_is_the_samples_mean(problem):
    sampled = torchlin.data.draw(problem.at(128), 128, "auto", trials=range(100)).extremes()[:, 1]
    bound = {"gram": lambda at, t: 1 / at.lr}
    found = torchlin.run(GD(lr="1/gram", steps=0), problem, n=128, method="predict", overlay=bound)
    assert found.summary["bounds"]["gram"]["value"] == approx(sampled.mean(), rel=0.04)


@pytest.mark.filterwarnings("ignore:The predicted risk may be off", "ignore:No risk is given")
def test_gd_that_oscillates():
    algo, problem = GD(lr="1.6/gram", steps=101), Isotropic(d=60)
    exact = torchlin.run(algo, problem, n=256, trials=64, method="exact").curves["excess_risk"]
    for steps in 3, 40, 101:
        assert predicted(GD(lr=algo.lr, steps=steps), problem, 256)["final"] == approx(exact[steps], rel=0.03)


def test_a_step_that_adapts_to_an_outlier_is_refused():
    """It undoes the outlier's fluctuation, and the sampled risk is 0.007 where the formula has 0.012."""
    with pytest.raises(SettingError, match="No risk is given at step 1"):
        predicted(GD(lr="1.58/gram", steps=1), Spike(), 256)
