"""problem.test: the rows that each trial sets aside, and is scored on."""

from functools import partial

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn import kernel_ridge, preprocessing

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, OLS, MultiEpochSGD, Ridge, TailSGD, Torch
from torchlin.data import draw
from torchlin.machine import streams
from torchlin.problems import Data

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_rng = np.random.default_rng(0)
# Of these 100 rows, 60 have distinct features. Twenty copies have their original's label, and twenty another.
X = (_rng.standard_normal((60, 8)) + 3)[[*range(60), *range(20), *range(10, 30)]]
Y = X[:, 0] ** 2 + np.concatenate([(_noise := _rng.standard_normal(60)), _noise[:20], _rng.standard_normal(20)])


def split(problem, trial):
    return problem.at(1).splits([streams.generator(0, trial, streams.Stream.TEST)])[0]


def final(algo, problem, **keys):
    return torchlin.run(algo, problem, **keys).trials["risk"][:, -1]


def test_rows_with_equal_features_lie_on_one_side_and_each_trial_has_its_own():
    found = [split(Data(X=X, y=Y, test=0.3), trial) for trial in range(20)]
    for drawable, test, *_ in found:
        assert sorted([*drawable, *test]) == list(range(100))
        assert len(set(X[test, 0])) == 18 and not set(X[test, 0]) & set(X[drawable, 0])
    assert len({tuple(each.test) for each in found}) == 20


@pytest.mark.parametrize("method", ["exact", "train"])
@pytest.mark.parametrize(("kernel", "test", "n"), [("linear", 0.05, 6), ("linear", 0.5, 90), ("rbf", "auto", 90)])
def test_the_risk_is_scikit_learns_error_on_the_test_rows(kernel, test, n, method):
    problem, wanted = Data(X=X, y=Y, kernel=kernel, test=test), []
    for trial in range(3):
        pool, held, *_ = split(problem, trial)
        x, y = preprocessing.scale(X), Y - Y[pool].mean()
        x, rows = x - x[pool].mean(0), pool[streams.drawn_rows(0, trial, 0, n, len(pool))]
        peer = kernel_ridge.KernelRidge(alpha=n * 1e-3, kernel=kernel).fit(x[rows], y[rows])
        wanted.append(np.mean((peer.predict(x[held]) - y[held]) ** 2))
    assert final(Ridge(penalty=1e-3), problem, n=n, trials=3, method=method) == approx(wanted, rel=1e-7)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_labels_of_test_rows_change_nothing_that_is_trained_on(kernel):
    problem, other = Data(X=X, y=Y, kernel=kernel), Y.copy()
    other[split(problem, 0).test] += 100
    samples = [draw(each.at(40), 40).data.batch() for each in (problem, Data(X=X, y=other, kernel=kernel))]
    torch.testing.assert_close(*samples, rtol=0, atol=1e-12)


def test_a_linear_law_without_noise_has_no_test_error():
    """Labels and features must have the same centre, since the model has no intercept."""
    assert final(OLS(), Data(X=X, y=X @ np.arange(8) + 5, test=0.2), n=60, method="exact").max() < 1e-20


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("algo", [GD(steps=30), TailSGD(), MultiEpochSGD(epochs=2, momentum=0.5, block=8)])
def test_every_method_and_data_mode_gives_the_same_curve(algo, kernel):
    problem = Data(X=X, y=Y, kernel=kernel)
    ways = [("exact", "dense"), ("exact", "streamed"), ("train", "auto")]
    first, *others = (
        torchlin.run(algo, problem, n=130, trials=2, method=method, data={"mode": mode}).trials["risk"]
        for method, mode in ways
    )
    np.testing.assert_allclose(others, [first, first], rtol=1e-8)


def test_a_trial_does_not_depend_on_the_trials_beside_it():
    population = Data(X=X, y=Y).at(20)
    together, alone = draw(population, 20, trials=range(3)), draw(population, 20, trials=range(2, 3))
    w = torch.arange(8, dtype=torch.float64)
    assert torch.equal(together.data.batch()[0][2], alone.data.batch()[0][0])
    assert together.risk(w, 2).item() == approx(alone.risk(w[None]).item(), rel=1e-12)


def test_an_optimizer_that_needs_the_columns_is_scored_on_the_exported_test_rows(exported):
    adam = Torch(optimizer=partial(torch.optim.Adam, lr=0.1), epochs=5)
    result, (found,) = exported(adam, Data(X=X, y=Y), n=30)
    assert result.summary["risk"]["final"] == approx(np.mean((found["X_test"] @ found["w"] - found["y_test"]) ** 2))
    assert not set(found["X"][:, 0]) & set(found["X_test"][:, 0])


@pytest.mark.parametrize("copies", [1, 2])
def test_a_kernel_learns_nothing_from_pure_noise(copies):
    """Scored on all rows, tuned ridge would seem to explain a quarter of it."""
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.standard_normal((300, 20)), (copies, 1)), np.tile(rng.choice([-1.0, 1.0], 300), copies)
    study = torchlin.compare(["ridge"], Data(X=x, y=y, kernel="rbf"), n=150)
    assert study.summary["best"]["ridge"]["risk"] == approx(1, abs=0.03) and "sets aside 60 of the 300" in str(study)
    scored_on_all = torchlin.run(Ridge(), Data(X=x, y=y, kernel="rbf", test=0), n=150, method="exact").summary
    assert scored_on_all["risk"]["final"] < 0.9 and "include those that were drawn" in scored_on_all["warnings"][0]


@pytest.mark.parametrize(
    ("rows", "copies", "keys", "share"),
    [
        (50, 1, {}, 0.2),
        (51, 1, {}, 0),
        (50, 3, {}, 0.2),
        (200, 1, {"kernel": "rbf"}, 0.2),
        (200, 1, {"test": 0.5}, 0.5),
        (10, 1, {"test": 0.01}, 0.1),
        (10, 1, {"test": 0.99}, 0.9),
    ],
)
def test_the_share_that_is_set_aside(rows, copies, keys, share):
    table = np.tile(np.random.default_rng(0).standard_normal((rows, 6)), (copies, 1))
    found = Data(X=table[:, :5], y=table[:, 5], **keys).at(1)
    assert found.test_share == share and not found.warnings


def test_many_labels_of_a_few_categories_are_no_single_rows():
    assert Data(X=np.arange(400)[:, None] % 4, y=np.sin(range(400)), categorical=[0]).at(1).test_share == 0


def test_the_twin_is_left_out_beside_a_test_error():
    summary = torchlin.run(Ridge(), Data(X=X, y=Y), n=30, method="exact").summary
    assert summary["gaussian_twin"]["final"] is None and "not comparable" in summary["gaussian_twin"]["warnings"][0]
    assert "sets aside 12 of the 60 distinct rows" in summary["data_meaning"]


@pytest.mark.parametrize("method", ["exact", "train"])
def test_rows_that_are_all_at_their_centre_give_the_estimate_0(method):
    assert final(OLS(), Data(X=[[0.5], [2.5]], y=[1, 4]), n=3, trials=2, method=method) == approx([9, 9])


@pytest.mark.parametrize("test", [1, -0.1, "20%", None, True, False, float("nan")])
def test_other_shares_are_refused(test):
    with pytest.raises(SettingError, match="Give auto, or a share"):
        Data(X=X, y=Y, test=test)
