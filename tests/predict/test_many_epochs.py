"""Many epochs as gradient flow with noise, against the mean field, plain NumPy and closed forms."""

import numpy as np
import pytest
from pytest import approx

import torchlin
from torchlin.algorithms import MultiEpochSGD
from torchlin.evaluate.spec import Spec
from torchlin.forms.contours import hyperbola
from torchlin.forms.epoch_groups import groups
from torchlin.forms.filters import Descent
from torchlin.forms.schedules import SCHEDULES
from torchlin.predict import schemes
from torchlin.predict.sgd import several_epochs
from torchlin.problems import PowerLaw, Table
from torchlin.tune.axes import SearchSpace

ORDERS = "fixed", "reshuffle", "replacement"


def planned(problem, n, **keys):
    spec = Spec(problem=problem, n=n)
    return MultiEpochSGD(**keys).plan(spec.scales()).form, spec.spectrum


def last_risk(problem, n, **keys):
    form, spectrum = planned(problem, n, **keys)
    return several_epochs.predict(form, spectrum, [form.last_step])


@pytest.mark.parametrize("seed", range(14))
def test_it_agrees_with_the_mean_field_at_random_settings(seed):
    """The three bands are learnt in a few steps, in an epoch, and in the whole run."""
    rng = np.random.default_rng(seed)
    problem = Table([1, 0.004, 0.0005], rng.random(3) / [1, 5, 40], [1, 5, 40], noise_var=rng.choice([0.1, 1]))
    form, spectrum = planned(
        problem,
        4000,
        epochs=8,
        order=ORDERS[seed % 3],
        schedule=list(SCHEDULES)[seed % 7],
        lr=rng.uniform(0.03, 0.1),
        batch_size=int(rng.choice([1, 1, 3])),
        average_last=float(rng.choice([0, 0.4])),
        warmup=float(rng.choice([0, 0, 0.2])),
    )
    steps = [form.last_step * 3 // 4, form.last_step]
    found, wanted = (
        several_epochs.by_flow(form, spectrum, steps)[0],
        several_epochs.in_mean_field(form, spectrum, steps),
    )
    assert not found.error.any() and found.risk == approx(wanted.risk, rel=0.02)


@pytest.mark.parametrize("order", ORDERS)
def test_a_row_that_does_not_meet_itself_pulls_harder(order):
    """With d = n, that speeds the flow up by a tenth, unless the rows are drawn with replacement."""
    problem = Table([1e-6], [1e-6], [10**6], noise_var=0)
    form, spectrum = planned(problem, 10**6, epochs=8, order=order, schedule="constant", lr=0.2)
    found, wanted = (
        f(form, spectrum, [form.last_step]) for f in (several_epochs.by_flow, several_epochs.in_mean_field)
    )
    assert found[0].risk == approx(wanted.risk, rel=0.01)


@pytest.mark.parametrize("order", ["reshuffle", "replacement"])
def test_300_epochs_agree_with_numpy(order):
    n, size, trials, rng, lam = 120, 60, 300, np.random.default_rng(0), np.repeat([1, 0.005], [2, 10])
    X, noise = rng.standard_normal((trials, n, 12)) * lam**0.5, rng.standard_normal((trials, n))
    error = -np.ones((trials, 12, 1))
    for _ in range(300):
        rows = rng.permutation(n) if order == "reshuffle" else rng.integers(n, size=n)
        for batch in rows[:size], rows[size:]:
            x = X[:, batch]
            error -= 0.3 / size * x.mT @ (x @ error - noise[:, batch, None])
    risks = error[..., 0] ** 2 @ lam
    problem = Table([1, 0.005], [1, 0.005], [2, 10])
    found = last_risk(problem, n, epochs=300, order=order, schedule="constant", lr=0.3, batch_size=size)
    assert found.risk[0] == approx(risks.mean(), abs=3 * risks.std() / trials**0.5) and not found.error.any()


def test_restarts_in_a_fixed_order_are_weighted_least_squares():
    """With d ≪ n its variance is σ²d·Σw²/(Σw)², and reshuffling gives every row the same weight."""
    n, problem = 10**6, Table([1], [0], [3])
    keys = {"epochs": 10**9, "lr": 1e-9}
    lengths, w = np.transpose(list(planned(problem, n, epochs=1)[0].stages()))
    assert last_risk(problem, n, order="fixed", **keys).risk[0] == approx(3 * lengths @ w**2 / (lengths @ w) ** 2, 1e-3)
    assert last_risk(problem, n, **keys).risk[0] == approx(3 / n, rel=1e-3)


def test_with_replacement_the_noise_of_a_constant_step_stays():
    """Each of d modes settles at the variance h/(2 − 2h) times the training loss, which includes those variances."""
    feedback = 4 * 0.1 / (2 - 0.2)
    found = last_risk(Table([1], [1], [4]), 10**9, epochs=10**12, order="replacement", schedule="constant", lr=0.1)
    assert found.risk[0] == approx(feedback / (1 - feedback), rel=2e-3)


def test_without_signal_or_noise_the_risk_is_0():
    assert last_risk(Table([1], [0], [3], noise_var=0), 100, epochs=1000).risk[0] == 0


def test_enough_epochs_match_gd_at_any_n():
    problem, n = PowerLaw(r=0.1), 10**16
    form, spectrum = planned(problem, n, epochs="n**0.43", schedule="linear")
    gd = schemes.predict(Descent(0.125, 1), Spec(problem=problem, n=n).target(), [round(form.total_time() * 8)])
    assert several_epochs.predict(form, spectrum, [form.last_step]).risk == approx(gd.risk, rel=1e-3)


def test_a_curve_passes_from_the_mean_field_to_the_flow_without_a_jump():
    problem, algo = Table([1, 0.001], [1, 0.1], [1, 20]), MultiEpochSGD(epochs=1000, schedule="constant")
    curve = torchlin.run(algo, problem, n=2000, method="predict").curves.query("2 <= epochs <= 12")
    form, spectrum = planned(problem, 2000, epochs=12, schedule="constant")
    assert curve["epochs"].min() < 5 < curve["epochs"].max()
    wanted = several_epochs.in_mean_field(form, spectrum, list(curve["step"]))
    assert list(curve["excess_risk"]) == approx(wanted.risk, rel=0.005)


def test_where_the_flow_is_off_the_mean_field_serves_or_the_risk_is_withheld():
    """In a fixed order, the fit to a long tail moves a large eigenvalue's coordinate only early in each epoch."""
    problem, keys = Table([0.1, 1e-6], [1, 0], [1, 10**6], noise_var=0), {"order": "fixed", "schedule": "constant"}
    form, spectrum = planned(problem, 1000, epochs=8, lr=0.2, **keys)
    wanted = several_epochs.in_mean_field(form, spectrum, [form.last_step]).risk
    alone = several_epochs.by_flow(form, spectrum, [form.last_step])[0]
    assert alone.withheld[0] and alone.risk != approx(wanted, rel=0.1)
    assert last_risk(problem, 1000, epochs=8, lr=0.2, **keys).risk == approx(wanted)
    assert "one epoch does too much" in last_risk(problem, 1000, epochs=300, lr=0.2, **keys).caveats([1])[0].text


def test_both_schemes_reach_the_interpolator_after_a_warm_up():
    """Its bias is (κ/(λ + κ))², where κ is the tail's trace over n."""
    n = 10**9
    form, spectrum = planned(
        Table([1e-4, n**-2], [1, 0], [1, n**2]), n, epochs=24, schedule="constant", warmup=0.1, lr=0.4
    )
    steps = [form.last_step]
    for found in several_epochs.by_flow(form, spectrum, steps)[0], several_epochs.in_mean_field(form, spectrum, steps):
        assert found.bias[0] == approx(1e-10, rel=0.03)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_groups_sum_the_schedule_and_grow_like_the_logarithm(schedule):
    keys = {"schedule": schedule, "warmup": 0.13, "batch_size": 3}
    form, _ = planned(PowerLaw(d=2), 20, epochs=300, **keys)
    rates = [form.rate(step) for step in range(1, form.last_step + 1)]
    assert (form.total_time(), form.largest_rate()) == approx((sum(rates), max(rates)), rel=0.02)
    assert form.total_time() == approx(sum(rates), rel=5e-4)

    def count(epochs):
        form, _ = planned(PowerLaw(d=2), 20, epochs=epochs, **keys)
        return len(groups(form.schedule, form.batches, [form.last_step], 2, 0))

    assert count(10**8) < 3 * count(10**4)


@pytest.mark.parametrize("schedule", ["restart", "paper", "inverse_epoch", "constant"])
def test_the_step_sums_of_stages_are_exact(schedule):
    form, _ = planned(PowerLaw(d=2), 23, epochs=7, schedule=schedule)
    steps = range(form.last_step + 1)
    assert form.step_sums(steps) == approx(np.cumsum([0, *map(form.rate, steps[1:])]), rel=1e-12)


def test_one_hyperbola_serves_all_its_times():
    _, z, weight = hyperbola(1e-3, 1e12, 0.16)
    t, mu = np.geomspace(1e-3, 1e12, 31)[:, None], np.geomspace(1e-15, 1e5, 41)
    assert 2 * (np.exp(t * z) * weight @ (z[:, None] / (mu + z[:, None]))).real == approx(np.exp(-t * mu), abs=1e-12)


def test_only_a_prediction_tunes_the_epochs_beyond_64():
    space = SearchSpace("sgd", lambda keys: MultiEpochSGD(**keys), free=True)
    most = [
        space.knobs(Spec(problem=PowerLaw(), n=99, method=each))["epochs"].limits[1] for each in ("exact", "predict")
    ]
    assert most[0] == 64 and most[1] > 1e20
