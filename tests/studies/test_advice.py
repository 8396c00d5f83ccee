"""What a study says of its own numbers: drifting exponents, steps that are too short, and work that is too long."""

import numpy as np
import pytest
from pytest import approx

import torchlin
from torchlin import SettingError
from torchlin.algorithms import TailSGD
from torchlin.messages.caveats import Caveat, Kind
from torchlin.predict import schemes
from torchlin.problems import Data, Isotropic, PowerLaw
from torchlin.studies import exponents

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_slopes_that_drift_are_said_to_and_the_footnote_names_only_the_papers_schedule(no_bounds):
    algos = {"constant": TailSGD(average_last=0), "sgd": "sgd", "gd": "gd"}
    study = torchlin.rates(algos, PowerLaw(r=1), n=[1e6, 1e8, 1e10], method="predict")
    settled = torchlin.rates(["gd", "ridge"], PowerLaw(), n=[1e20, 2e20, 4e20], method="predict")
    assert "drift" not in repr(settled)
    fits, text = study.summary["exponents"], repr(study)
    assert fits["sgd"]["drifts"] and fits["gd"]["drifts"]
    assert f"up to {fits['sgd']['local_slopes'][-1]:.4g}, which is the last" in text
    assert f"{fits['sgd']['value']:.4g}, drifting" in text and "the exponent of sgd comes out low" in text
    assert "schedule," not in repr(torchlin.rates(["tail_sgd"], PowerLaw(), n=[100, 200], method="predict"))


def test_a_drift_is_told_from_sampling_error():
    rng, n = np.random.default_rng(0), np.array([64.0, 256, 1024])

    def seen(risks):
        trials = risks[:, None] * (1 + 0.05 * rng.standard_normal((3, 16)))
        return exponents.drifts(n, trials.mean(1), trials)

    assert sum(seen(n**-0.5) for _ in range(200)) <= 4
    assert all(seen(np.array([1, 4**-0.5, 4**-0.8])) for _ in range(20))  # Slopes of 0.5 and then 0.3.


def test_the_default_rates_of_gd_are_the_true_ones(no_bounds):
    """With eight trials at every size, this seed's first slope is 0.49. The true ones are those of the prediction."""
    sampled, true = (torchlin.rates(["gd"], PowerLaw(), method=method) for method in ("auto", "predict"))
    found, wanted = sampled.summary["exponents"]["gd"], true.summary["exponents"]["gd"]
    assert wanted["local_slopes"] == approx([0.66] * 3, abs=0.006) and wanted["local_slopes_se"] == [None] * 3
    assert not found["drifts"] and found["value"] == approx(wanted["value"], abs=0.02)
    errors = np.array(found["local_slopes_se"])
    assert (abs(np.subtract(found["local_slopes"], wanted["local_slopes"])) < 3 * errors).all() and errors.max() < 0.033
    assert "64 at n=64, 32 at n=128 and 16 at n=256" in repr(sampled)


def test_errors_are_right_where_sizes_have_different_numbers_of_trials():
    rng, n, counts = np.random.default_rng(0), [64, 128, 256], [32, 16, 8]
    slopes, errors, drifts = [], [], 0
    for _ in range(600):
        shared = rng.lognormal(0, 0.05, 32)
        trials = [shared[:k] * rng.lognormal(0, 0.1, k) / size for size, k in zip(n, counts, strict=True)]
        means = list(map(np.mean, trials))
        slopes.append(exponents.local_slopes(n, means))
        errors.append(exponents.errors_of_slopes(n, trials))
        drifts += exponents.drifts(n, means, trials)
    assert np.sqrt(np.mean(np.square(errors), 0)) == approx(np.std(slopes, 0), rel=0.08) and drifts <= 6


def test_a_risk_that_a_poor_tuning_left_too_high_is_no_drift():
    n = np.array([100, 200, 400])
    risks = np.array([1, 1.05, 1]) / n
    assert exponents.drifts(n, risks) and not exponents.drifts(n, risks, error=[0, 0.05, 0])
    assert exponents.drifts(n, risks, error=[0.05, 0, 0.05])  # Better tunings there would only bend the line more.


@pytest.mark.parametrize("error", [0.08, 4])
def test_a_stated_error_carries_over_to_the_exponent_and_a_withheld_risk_is_left_out(monkeypatch, error):
    def doubtful(form, target, steps):
        found = predict(form, target, steps)
        if target.n != 10**6:
            return found
        doubts = {Caveat(Kind.APPROXIMATION, "It is a test."): np.full(len(steps), error)}
        return found._replace(variance=(1 + error) * found.variance, doubts=doubts)

    predict = schemes.predict
    monkeypatch.setattr(schemes, "predict", doubtful)
    study = torchlin.rates(["ols"], Isotropic(d=10), n=[1e4, 1e5, 1e6], method="predict")
    fit, warnings = study.summary["exponents"]["ols"], " ".join(study.summary["warnings"])
    assert "It is a test." in warnings and not fit["drifts"]
    if error < 0.1:
        assert 0.01 < 1 - fit["value"] < fit["se"] and 0.03 < 1 - fit["local_slopes"][1] < fit["local_slopes_se"][1]
    else:
        assert fit["value"] == approx(1, abs=1e-3) and fit["local_slopes"][1] is None
        assert "n=1,000,000 can't be given" in warnings and "left out" in repr(study)


def test_the_limit_on_the_step_is_said_to_be_for_single_rows():
    (warning,) = torchlin.compare([TailSGD(batch_size=64)], "power_law", n=256, method="predict").summary["warnings"]
    assert "for single rows, and batches of 64" in warning and "study.tune=free" in warning


@pytest.mark.parametrize("size", [1e4, 1e18])
def test_an_optimizer_that_has_barely_moved_is_told_to_take_a_larger_step(size):
    X = np.random.default_rng(0).standard_normal((200, 4))
    (warning,) = torchlin.compare(["adam"], Data(X=X, y=size * X @ [1, 2, 3, 4]), n=32, trials=2).summary["warnings"]
    assert "levelled off" not in warning and "Try a larger step" in warning and "adam.optimizer.lr" in warning


@pytest.mark.parametrize("algo", ["gd", "momentum"])
def test_one_that_has_arrived_where_little_can_be_learnt_is_not(algo):
    keys = {"set": {"momentum": {"optimizer.lr": "0.5/gram"}}} if algo == "momentum" else {}
    study = torchlin.compare([algo], Isotropic(d=2000, noise_var=0), n=16, trials=2, **keys)
    assert study.best["risk"][0] == approx(1, abs=0.02) and "larger step" not in repr(study)


def test_labels_are_text():
    with pytest.raises(SettingError, match="two labels that read 1"):
        torchlin.compare({1: "gd", "1": "ridge"})
    keys = {"set": {1: {"steps": 3}}, "grid": {2: {"penalty": [0.5]}}}
    best = torchlin.compare({1: "gd", 2: "ridge"}, n=8, **keys).best
    assert (best["algo.steps"][0], best["algo.penalty"][1]) == (3, 0.5)


def test_a_grid_that_would_not_fit_in_memory_is_refused():
    grid = dict.fromkeys(("lr", "momentum", "average_last"), np.linspace(0.01, 0.3, 3000))
    with pytest.raises(SettingError, match="has 27,000,000,000 settings, and the limit"):
        torchlin.compare(["tail_sgd"], n=8, grid={"tail_sgd": grid})
