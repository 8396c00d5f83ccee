"""study.select: each trial chooses its setting from its own rows."""

from collections import Counter
from functools import cache, partial
from itertools import product

import literal
import numpy as np
import pytest
import torch
from pytest import approx
from sklearn import linear_model, model_selection

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, SGD, Ridge, Torch
from torchlin.data import draw
from torchlin.evaluate.spec import Spec
from torchlin.forms.filters import Tikhonov
from torchlin.problems import Data, Exponential, Isotropic, PowerLaw
from torchlin.sampling.exact import filters
from torchlin.sampling.fits import OfFilters
from torchlin.tune.axes import SearchSpace
from torchlin.tune.best_setting import shared_evaluator
from torchlin.tune.by_data import Selection

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("no_bounds")]

N, TRIALS = 33, 4
PENALTIES, STEPS, RATES = np.geomspace(1e-4, 3, 25).tolist(), list(range(25)), [0.01, 0.03, 0.1, 0.3]


def descent(X, y, steps):
    w = np.zeros(X.shape[1])
    for _ in range(steps):
        w -= 0.3 * X.T @ (X @ w - y) / len(X)
    return w


def one_pass(X, y, lr):
    return literal.sgd(X, y[:, None], [[row] for row in range(len(X))], literal.halving(lr, len(X)))[-1][:, 0]


def ridge(X, y, penalty):
    return literal.ridge_matrix(X, penalty) @ y


CASES = {  # The algorithm, its key, the values from the most regularised on, and a literal fit.
    "ridge": ("ridge", "penalty", PENALTIES[::-1], ridge),
    "gd": (GD(lr=0.3), "steps", STEPS, descent),
    "trained gd": (Torch(optimizer=partial(torch.optim.SGD, lr=0.3)), "epochs", STEPS, descent),
    "sgd": (SGD(), "lr", RATES, one_pass),
}


def by_hand(rule, fit, values, X, y):
    """The chosen value and its estimate."""

    def error(value, fitted, scored):
        return np.mean((X[scored] @ fit(X[fitted], y[fitted], value) - y[scored]) ** 2)

    every = np.arange(N)
    if rule == "holdout":
        value = min(values, key=lambda value: error(value, every[:26], every[26:]))
        return value, fit(X[:26], y[:26], value)
    if rule == "cv":
        folds = list(model_selection.KFold(5).split(X))
        value = min(values, key=lambda value: np.mean([error(value, *fold) for fold in folds]))
    elif rule == "gcv":
        traces = {value: np.trace(X @ fit(X, np.eye(N), value)) for value in values}
        value = min(values, key=lambda value: error(value, every, every) / (1 - traces[value] / N) ** 2)
    else:
        errors = {value: error(value, every, every) for value in values}
        value = next((value for value in values if errors[value] <= 0.5), min(values, key=errors.get))
    return value, fit(X, y, value)


def compared(name, d, **keys):
    algo, key, values, _ = CASES[name]
    keys |= {"n": N, "trials": TRIALS, "tune_trials": 1, "data": {"mode": "dense"}, "grid": {"a": {key: values}}}
    return torchlin.compare({"a": algo}, PowerLaw(d=d, noise_var=0.5), **keys).summary["best"]["a"]


@cache
def oracle_risk(name, d):
    return compared(name, d)["risk"]


@pytest.mark.parametrize("d", [8, 50])
@pytest.mark.parametrize(
    ("rule", "name"),
    [*((rule, name) for rule in ("holdout", "cv", "discrepancy") for name in CASES), ("gcv", "ridge")],
)
def test_a_rule_is_its_literal_loop(rule, name, d):
    (_, key, values, fit), best = CASES[name], compared(name, d, select=rule)
    sample = draw(PowerLaw(d=d, noise_var=0.5).at(N), N, trials=range(TRIALS))
    X, y = (part.numpy() for part in sample.data.batch())
    chosen, weights = zip(*(by_hand(rule, fit, values, *trial) for trial in zip(X, y, strict=True)), strict=True)
    assert [each[f"algo.{key}"] for each in best["choices"]] == list(chosen)
    assert best["risk"] == approx(sample.risk(torch.tensor(np.array(weights))).mean().item(), rel=1e-8)
    assert best["oracle_risk"] == oracle_risk(name, d)


def test_cv_chooses_scikit_learns_penalty_from_one_decomposition_a_fold(monkeypatch):
    problem, calls, modes = PowerLaw(d=30, a=1), [], filters._modes
    monkeypatch.setattr(filters, "_modes", lambda sample, *rest: calls.append(sample.n) or modes(sample, *rest))
    study = torchlin.compare(["ridge"], problem, n=50, trials=2, select="cv", grid={"ridge": {"penalty": PENALTIES}})
    assert calls.count(40) == 2 * 5
    for X, y, choice in zip(
        *draw(problem.at(50), 50, trials=range(2)).data.batch(), study.summary["best"]["ridge"]["choices"], strict=True
    ):
        peer = linear_model.RidgeCV(
            40 * np.array(PENALTIES), fit_intercept=False, cv=5, scoring="neg_mean_squared_error"
        )
        assert choice["algo.penalty"] == approx(peer.fit(X.numpy(), y.numpy()).alpha_ / 40)


@pytest.mark.parametrize(
    ("rule", "wanted"),
    [
        ("holdout", {"ridge": (0.074, 0.004), "gd": (0.068, 0.005)}),
        ("cv", {"ridge": (0.0328, 0.0014), "gd": (0.0224, 0.0013)}),
        ("gcv", {"ridge": (0.0338, 0.0015)}),
        ("discrepancy", {"ridge": (0.085, 0.004), "gd": (0.069, 0.003)}),
    ],
)
def test_reference_values_on_the_default_grid(rule, wanted):
    """They are from an independent loop in NumPy, over 500 trials."""
    best = torchlin.compare(list(wanted), PowerLaw(r=2, d=512), n=128, trials=32, tune_trials=2, select=rule).summary[
        "best"
    ]
    for algo, (risk, se) in wanted.items():
        assert best[algo]["risk"] == approx(risk, abs=3 * np.hypot(se, best[algo]["risk_se"]))
        assert best[algo]["risk"] > 1.1 * best[algo]["oracle_risk"]


def test_a_mean_that_one_bad_choice_carries_is_withheld():
    """GCV misjudges GD's error now and then."""
    study = torchlin.compare(["gd"], PowerLaw(r=2, d=512), n=128, trials=32, tune_trials=2, select="gcv")
    best = study.summary["best"]["gd"]
    assert best["risk"] is None and best["oracle_risk"] > 0 and study.results["status"].iloc[-1] == "withheld"
    assert any("One of the 32 trials carries" in text for text in study.summary["warnings"])


@pytest.mark.drawn
def test_the_report_has_the_oracle_beside_the_rule(cli):
    outcome = cli("study=rates problem=power_law study.n=[16,32] trials=3 study.select=cv study.algos=[ridge,pcr]")
    study = outcome.result
    assert "oracle's risk" in outcome.out and "chosen by cv" in outcome.out.splitlines()[0]
    assert (outcome.folder / "figures/chosen.pdf").exists()
    assert study.best["risk"].iloc[-1] == study.summary["best"]["pcr"]["risk"]
    assert study.results["chosen_by"].dropna().tolist() == ["oracle", "cv"] * 4


def test_on_a_data_set_and_with_several_keys():
    X = np.random.default_rng(0).standard_normal((400, 6))
    problem = Data(X=X, y=X[:, 0] + np.sin(9 * X[:, 1]))
    grid = {"tail_sgd": {"lr": [1e-4, 0.03], "schedule": ["constant", "linear"]}}
    study = torchlin.compare(["gd", "tail_sgd"], problem, n=60, trials=6, select="cv", grid=grid)
    assert all(0.5 < each["risk"] / each["oracle_risk"] < 3 for each in study.summary["best"].values())
    assert len(study.figures["chosen"].axes) == 3
    with pytest.raises(SettingError, match="variance of the noise"):
        torchlin.compare(["gd"], problem, n=60, select="discrepancy")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"select": "cv", "method": "predict"}, "draws none"),
        ({"select": "loo"}, "Choose from: oracle"),
        ({"select": "gcv", "algos": ["sgd"]}, "spectral filter"),
        ({"select": "discrepancy", "algos": ["gd"], "tune": "free"}, "one tuned key"),
        ({"select": "holdout", "n": 4}, "a fifth of the rows"),
    ],
)
def test_refusals(keys, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        torchlin.compare(**{"problem": "power_law", "n": 16, "out": tmp_path / "out"} | keys)
    assert not (tmp_path / "out").exists()


def test_an_unmet_discrepancy_is_warned_of():
    study = torchlin.compare(["ridge"], PowerLaw(d=3), n=40, trials=16, select="discrepancy")
    assert any("no setting brought the training error" in text for text in study.summary["warnings"])


def folds_by_hand(rows):
    """The rows' folds. Each distinct row joins the smallest fold, the most copied first."""
    folds, counts = np.full(len(rows), -1), Counter(rows)
    for row in sorted(counts, key=lambda row: -counts[row]):
        folds[[each == row for each in rows]] = np.argmin([np.sum(folds == fold) for fold in range(5)])
    return folds


def with_copies_by_hand(rule, fit, values, X, y, rows):
    """The chosen value and its estimate, where equal entries of `rows` mark copies."""

    def error(value, left_out):
        return np.mean((X[left_out] @ fit(X[~left_out], y[~left_out], value) - y[left_out]) ** 2)

    def gcv(value):
        H = X @ fit(X, np.eye(len(y)), value)
        means = [y[[each == row for each in rows]].mean() for row in rows]
        return np.mean((means - H @ y) ** 2) / (1 - np.trace(H) / len(set(rows))) ** 2

    folds = folds_by_hand(rows)
    if rule == "holdout":
        value = min(values, key=lambda value: error(value, folds == 4))
        return value, fit(X[folds != 4], y[folds != 4], value)
    value = min(values, key=gcv if rule == "gcv" else lambda value: sum(error(value, folds == k) for k in range(5)))
    return value, fit(X, y, value)


@pytest.mark.parametrize(("distinct", "d", "test"), [(9, 3, 0), (40, 50, 0), (40, 8, 0.2)])
@pytest.mark.parametrize(("rule", "name"), [*product(("holdout", "cv"), ("ridge", "sgd")), ("gcv", "ridge")])
def test_copies_of_a_row_are_one_weighted_row_in_one_fold(rule, name, distinct, d, test):
    """The file has copies too, some with other labels. Those count as copies if they are set aside together."""
    (algo, key, values, fit), rng = CASES[name], np.random.default_rng(0)
    X = rng.standard_normal((distinct, d)) / d**0.5
    y = 2 * X[:, 0] + rng.standard_normal(distinct) / 2
    problem = Data(X=np.vstack([X, X[:5], X[3:8]]), y=[*y, *y[:5], *y[3:8] + 1], standardize=False, test=test)
    keys = {"n": N, "trials": TRIALS, "tune_trials": 1, "grid": {"a": {key: values}}}
    best = torchlin.compare({"a": algo}, problem, select=rule, **keys).summary["best"]["a"]
    sample, chosen, weights = draw(problem.at(N), N, trials=range(TRIALS)), [], []
    for X, y in zip(*(part.numpy() for part in sample.data.batch()), strict=True):
        rows = list(map(tuple, X if test else np.column_stack([X, y])))
        value, w = with_copies_by_hand(rule, fit, values, X, y, rows)
        chosen, weights = [*chosen, value], [*weights, w]
    assert [each[f"algo.{key}"] for each in best["choices"]] == chosen
    assert best["risk"] == approx(sample.risk(torch.tensor(np.array(weights))).mean().item(), rel=1e-8)


@pytest.mark.parametrize("copies", [1, 2])
def test_gcv_does_not_interpolate_pure_noise_for_its_copies(copies):
    """Counted one by one, the copies make GCV choose the least penalty, which has a risk of about 3."""
    X, y = np.split(np.tile(np.random.default_rng(0).standard_normal((1000, 101)), (copies, 1)), [100], axis=1)
    problem = Data(X=X, y=y, test=0)
    best = torchlin.compare(["ridge"], problem, n=80, tune_trials=2, select="gcv").summary["best"]["ridge"]
    of_zero = np.mean((X @ np.linalg.lstsq(X, y - y.mean())[0]) ** 2)
    assert of_zero == approx(0.1, abs=0.02) and best["risk"] == approx(of_zero, rel=0.2)


def test_a_categorical_column_leaves_gcv_its_literal_choice():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((400, 5)), rng.integers(3, size=400)])
    problem = Data(X=X, y=X[:, :5].sum(1) + rng.standard_normal(400), categorical=[5])
    keys = {"n": 100, "trials": TRIALS, "tune_trials": 1, "grid": {"ridge": {"penalty": PENALTIES[::2]}}}
    best = torchlin.compare(["ridge"], problem, select="gcv", **keys).summary["best"]["ridge"]
    samples = zip(
        *(part.numpy() for part in draw(problem.at(100), 100, trials=range(TRIALS)).data.batch()), strict=True
    )
    chosen = [with_copies_by_hand("gcv", ridge, PENALTIES[::2], X, y, list(y))[0] for X, y in samples]
    assert [each["algo.penalty"] for each in best["choices"]] == chosen and best["risk"] < 0.12


def test_training_errors_are_right_beside_eigenvalues_that_the_gram_matrix_does_not_resolve():
    """The discrepancy principle reads them too."""
    sample = draw(Exponential(d=60).at(100), 100, trials=range(2))
    found = OfFilters([Tikhonov(0.01)], sample).training_errors()[0]
    trials = zip(*(part.numpy() for part in sample.data.batch()), strict=True)
    assert found == approx([np.mean((X @ ridge(X, y, 0.01) - y) ** 2) for X, y in trials], rel=1e-9)


def test_a_rule_has_no_setting_that_float64_does_not_resolve():
    space = SearchSpace("ridge", lambda keys: Ridge(**keys), grid={"penalty": [0.0, 0.1]})
    spec = Spec(problem=Exponential(), n=128)
    assert Selection("gcv", shared_evaluator(spec, [space], 1), space).settings == [{"penalty": 0.1}]


def test_too_few_distinct_rows_for_the_folds_are_refused():
    problem = Data(X=[[0.5], [1.5], [0.25], [2.5]], y=[1, 2, 0, 5], test=0)
    with pytest.raises(SettingError, match="one trial has only 4"):
        torchlin.compare(["ridge"], problem, n=50, trials=2, select="cv")


@pytest.mark.parametrize("rule", ["cv", "holdout", "gcv", "discrepancy"])
def test_a_penalty_that_is_too_negative_for_some_rows_is_passed_over(rule):
    problem, penalties = Isotropic(d=3, noise_var=0.5), [0.3, 0.0, -0.1, -0.5, -0.6, -5]
    keys = {"n": N, "trials": TRIALS, "data": {"mode": "dense"}, "select": rule}
    summary = torchlin.compare(["ridge"], problem, grid={"ridge": {"penalty": penalties}}, **keys).summary
    chosen, every = [], np.arange(N)
    fitted = {"cv": [every, *(each for each, _ in model_selection.KFold(5).split(every))], "holdout": [every[:26]]}
    for X, y in zip(*(part.numpy() for part in draw(problem.at(N), N, trials=range(TRIALS)).data.batch()), strict=True):
        least = min(np.linalg.eigvalsh(X[rows].T @ X[rows] / len(rows))[0] for rows in fitted.get(rule, [every]))
        chosen.append(by_hand(rule, ridge, [penalty for penalty in penalties if penalty > -least], X, y)[0])
    assert [each["algo.penalty"] for each in summary["best"]["ridge"]["choices"]] == chosen
    assert any("ruled out some settings" in text for text in summary["warnings"])


def test_a_rule_that_chooses_the_end_of_a_range_is_at_an_edge():
    grid = {"ridge": {"penalty": {"low": 1, "high": 10}}}
    with pytest.warns(UserWarning, match="trials chose that end"):
        best = torchlin.compare(["ridge"], PowerLaw(d=50), n=128, select="gcv", grid=grid).summary["best"]["ridge"]
    assert best["edge"] == "lower limit" and best["setting"] == {"algo.penalty": 1}
