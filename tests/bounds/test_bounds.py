import literal
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import torchlin
from torchlin import bounds
from torchlin.algorithms import GD, SGD, Ridge
from torchlin.bounds.terms import Instance
from torchlin.problems import Exponential, PowerLaw, Spike, Table
from torchlin.settings.keys import Constants

TOO_LARGE = ["η > 1/(c2(λ₁ + tr Σ/n))"] * 2


def values(spectrum, n, lr, t, c1=1.0, c2=1.0, gaussian=True):
    at, steps = Instance(spectrum, n, gaussian, Constants(c1, c2, 1)), np.array([float(t)])
    return {
        name: getattr(bounds, name)(at, steps, 1 / (lr * t) if name[0] == "r" else lr).value[0] for name in bounds.NAMES
    }


@pytest.mark.parametrize(
    ("problem", "t", "wanted"),
    [(PowerLaw(), 200, [0.051682058, 0.034493695, 0.044323406]), (Spike(), 1024, [1.0039104, 0.33377726, 0.40058943])],
)
def test_reference_values(problem, t, wanted):
    """From an independent program. Literal sums over the coordinates are compared below."""
    assert list(values(problem.at(256), 256, 0.25, t).values())[:3] == approx(wanted, rel=1e-7)


rows = st.tuples(st.floats(-30, 0), st.sampled_from([0, 1e-9, 0.3, 2]), st.integers(1, 40))


@given(
    st.lists(rows, min_size=1, max_size=6),
    st.integers(2, 150),
    st.floats(0.01, 0.99),
    st.integers(1, 10**6),
    st.floats(1, 3),
    st.booleans(),
)
def test_bounds_equal_the_theorems_on_any_table(rows, n, lr, t, c, gaussian):
    power, energy, m = np.array(sorted(rows, reverse=True)).T
    lam, energy = (np.repeat(column, m.astype(int)) for column in (10**power, energy))
    lr *= 0.987654321  # Away from exact ties, on which the literal sums would turn by rounding.
    wanted = literal.bounds(lam, energy, 0.7, n, lr, t, 1.5, c * 1.0123, gaussian)
    assert values(Table(lam, energy, noise_var=0.7), n, lr, t, 1.5, c * 1.0123, gaussian) == approx(
        wanted, rel=1e-9, abs=0
    )


@pytest.mark.parametrize(("a", "d"), [(2, 700), (2, 3000), (1.2, 3000)])
@pytest.mark.parametrize("t", [3, 777, 10**6 + 1, 10**9])
def test_bounds_equal_the_theorems_on_a_formula(a, d, t):
    wanted = literal.bounds(*literal.power_law(d, a), 1, 400, 0.11, t)
    assert values(PowerLaw(a=a, d=d).at(400), 400, 0.11, t) == approx(wanted, rel=1e-8)


def test_a_tie_counts_as_reached():
    terms = bounds.gd_upper_sgd_type(Instance(PowerLaw().at(256), 256), 4 * np.arange(1.0, 50) ** 2, 0.25)
    assert terms.indices["k_star"].tolist() == list(range(49))


def test_an_infinite_l_star_leaves_no_bias():
    terms = bounds.gd_lower(Instance(Exponential(d="inf").at(100), 100), np.array([0.0, 50]), 0.1)
    assert terms.indices["l_star"][0] == np.inf
    assert terms.value == approx(terms.factor * terms.terms["variance"])
    assert terms.value[0] == 0 < terms.value[1]


@pytest.mark.parametrize(
    ("algo", "keys", "reasons"),
    [
        (GD(), {}, [None] * 5),
        (GD(lr="1/gram", steps=9), {}, [None, None, "η > 1/(2 tr Σ)", *TOO_LARGE]),
        (GD(lr="1.01/gram", steps=9), {}, ["η > n/‖XXᵀ‖", "η > n/‖XXᵀ‖", "η > 1/(2 tr Σ)", *TOO_LARGE]),
        (GD(steps=801), {}, [None, None, "t > b·n", None, None]),
        (GD(), {"bounds": {"c3": 50}}, ["k* > n/c3", None, *["k* > n/c3"] * 3]),
        (SGD(), {}, [None, None]),
        (SGD(lr="0.26/trace"), {"n": 99}, ["η > 1/(4 tr Σ); n < 100"] * 2),
        (Ridge(penalty=0), {"bounds": {"c3": 2}}, ["k* > n/c3", None]),
        (Ridge(penalty=-1e-7), {}, ["λ < 0", "λ < 0"]),
    ],
)
def test_preconditions(algo, keys, reasons):
    found = torchlin.run(algo, "power_law", **{"n": 100, "trials": 2, "method": "exact"} | keys).summary["bounds"]
    assert [bound["reason"] for bound in found.values()] == reasons
    assert [bound["applies"] for bound in found.values()] == [reason is None for reason in reasons]


def test_a_bound_must_apply_in_every_trial():
    X, _ = torchlin.data.draw(PowerLaw(d=20).at(10), 10, trials=range(4)).data.batch()
    limits = 10 / np.linalg.norm(X.numpy(), 2, axis=(1, 2)) ** 2
    for lr, applies in (limits.min() * 0.999, True), (limits.min() * 1.001, False):
        assert (
            torchlin.run(GD(lr=lr, steps=2), PowerLaw(d=20), n=10, trials=4).summary["bounds"]["gd_lower"]["applies"]
            is applies
        )


def test_bands_past_two_to_the_53():
    at = Instance(Table([1e-18, 1e-40], [1e-18, 1e-40], [1e18, 1e40]), 10**30, constants=Constants(c1=1))
    terms = bounds.gd_upper_ridge_type(at, np.array([1e22]), 0.1)
    assert (terms.indices["k_star"][0], terms.value[0]) == (1e18, approx(1.000001, rel=1e-9))
    with pytest.raises(torchlin.SettingError, match="can't be told"):
        Spike(alpha=2.5).at(10**9)
