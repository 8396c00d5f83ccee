"""A user's range is a limit, and a key that has no effect is not tuned as if it had."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from pytest import approx
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, OneCycleLR

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, PCR, SGD, Knob, Ridge, TailSGD, Torch
from torchlin.evaluate.spec import Spec
from torchlin.messages.caveats import Caveat, Kind
from torchlin.predict.expectation import Prediction
from torchlin.problems import PowerLaw, Table
from torchlin.settings.objects import changed
from torchlin.tune import fixed_grid
from torchlin.tune.axes import SearchSpace, magnitudes
from torchlin.tune.scan import Scan

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("no_bounds")]

# On the power law at n = 128, each range lies on one side of the key's best value.
RANGES = [
    (Ridge(), "penalty", 0.1, 1, "lower"),
    (Ridge(), "penalty", 1e-4, 1e-3, "upper"),
    (GD(), "steps", 3, 9, "upper"),
    (GD(lr="1.2/gram"), "steps", 100, 200, "lower"),  # An oscillating GD would try each of its first steps.
    (GD(steps=400), "lr", "0.5/gram", "1.25/gram", "lower"),
    (SGD(), "lr", 0.001, 0.01, "upper"),
    (TailSGD(lr=0.001), "momentum", 0.1, 0.5, "upper"),
    (PCR(), "components", 20, 30, "lower"),
]


@pytest.mark.parametrize(("algo", "key", "low", "high", "side"), RANGES)
def test_the_tuner_the_rules_and_the_scan_keep_to_a_range(algo, key, low, high, side):
    grid, ends = {key: {"low": low, "high": high}}, magnitudes([low, high])
    study = torchlin.compare({"a": algo}, PowerLaw(d=200), n=128, trials=2, grid={"a": grid})
    best = study.summary["best"]["a"]
    assert best["setting"] == {f"algo.{key}": low if side == "lower" else high} and best["edge"] == f"{side} limit"
    assert f"study.grid.a.{key}.{'low' if side == 'lower' else 'high'} to search on" in repr(study)

    spec = Spec(problem=Table([0.5, 0.01], [1, 0], [1, 50]), n=128, method="predict")
    space = SearchSpace("a", partial(changed, algo), grid=grid, hint={key: 2 * ends[1]})
    (of_rules,), _ = fixed_grid.lines(spec, space)
    (line,) = Scan(space, range(0)).lines(spec)
    for values in (
        study.results[f"algo.{key}"].tolist(),
        [setting[key] for setting in of_rules],
        [line.setting(index)[key] for index in range(len(line.points))],
    ):
        assert [min(magnitudes(values)), max(magnitudes(values))] == ends


def test_a_range_limits_a_free_search_too_and_has_an_edge_on_every_key():
    grid = {"gd": {"lr": {"low": 0.25, "high": 1}, "steps": {"low": 2, "high": 5}}}
    study = torchlin.compare(["gd"], PowerLaw(), n=1e4, method="predict", tune="free", grid=grid)
    best = study.summary["best"]["gd"]
    assert best["setting"] == {"algo.steps": 5, "algo.lr": 1}
    assert best["edge"] == "upper limit of algo.steps, upper limit of algo.lr"


def test_a_step_between_whole_ends_need_not_be_whole():
    """One step of size η leaves the bias (1 − 0.4η)² in one dimension, at a large n."""
    keys = {"grid": {"gd": {"lr": {"low": 1, "high": 4}}}, "set": {"gd": {"steps": 1}}}
    study = torchlin.compare(["gd"], Table([0.4], [1]), n=1e6, method="predict", **keys)
    assert study.best["algo.lr"][0] == approx(2.5, rel=0.05)


SMALL = {"problem": PowerLaw(d=4), "n": 16, "trials": 1, "tune_trials": 1}


def scheduled(scheduler):
    return {"a": Torch(optimizer=partial(torch.optim.SGD, lr=0.01), scheduler=scheduler, epochs=1)}


ONE_CYCLE = partial(OneCycleLR, max_lr=0.01, total_steps=6)


def test_the_step_of_one_cycle_is_tuned_and_not_the_one_that_it_overrides():
    held, free = (torchlin.compare(scheduled(ONE_CYCLE), tune=tune, **SMALL) for tune in ("best", "free"))
    assert list(free.summary["best"]["a"]["setting"]) == ["algo.epochs", "algo.scheduler.max_lr"]
    grid = {"a": {"scheduler.max_lr": np.geomspace(0.05, 3, 12), "epochs": [2, 4, 6]}}
    brute = torchlin.compare(scheduled(ONE_CYCLE), grid=grid, **SMALL)
    assert free.results["tuning_risk"].min() < 1.02 * brute.results["tuning_risk"].min()
    assert "Raise its total_steps" in repr(held) and "optimizer.lr" not in repr(held) + repr(free)


@pytest.mark.parametrize(
    ("scheduler", "key"),
    [
        (ONE_CYCLE, "optimizer.lr"),
        (ONE_CYCLE, "optimizer.momentum"),
        (partial(CyclicLR, base_lr=0.01, max_lr=0.1), "optimizer.lr"),
        (lambda optimizer: ONE_CYCLE(optimizer), "optimizer.lr"),
    ],
)
def test_a_grid_of_a_key_that_the_scheduler_overrides_is_refused(scheduler, key):
    with pytest.raises(SettingError, match=f"study.grid.a.{key} would have no effect"):
        torchlin.compare(scheduled(scheduler), grid={"a": {key: [0.1, 0.2]}}, **SMALL)


def test_a_warm_up_from_zero_leaves_the_step_to_be_tuned():
    warm_up = scheduled(partial(LambdaLR, lr_lambda=lambda step: step / 4))
    study = torchlin.compare(warm_up, grid={"a": {"optimizer.lr": [0.1, 0.2], "epochs": [3]}}, **SMALL)
    assert study.results["risk"].nunique() == 2


def test_no_wider_range_is_advised_for_a_users_knob_that_has_no_effect():
    @dataclass(frozen=True, kw_only=True)
    class Idle(Ridge):
        idle: float = 1

        def knob(self, scales):
            return Knob("idle", 1, 10, (1, 10))

    study = torchlin.compare([Idle(penalty=0.1)], PowerLaw(), n=100, method="predict")
    best = study.summary["best"]["Idle"]
    assert best["edge"] is None and best["not_identified"] == "algo.idle" and not study.summary["warnings"]


@pytest.mark.parametrize(("factor", "status", "edge"), [(0.95, "finished", "lower reach"), (0.5, "withheld", None)])
def test_a_withheld_risk_is_the_best_only_by_a_clear_margin(monkeypatch, factor, status, edge):
    def doubtful(form, target, steps):
        is_doubtful = form.penalty == 0.01
        doubts = {Caveat(Kind.APPROXIMATION, "It is a test."): np.full(1, float(is_doubtful))}
        return Prediction(np.zeros(1), np.full(1, factor if is_doubtful else {0.1: 1.0}.get(form.penalty, 2.0)), doubts)

    monkeypatch.setattr("torchlin.predict.schemes.predict", doubtful)
    grid = {"ridge": {"penalty": [0.001, 0.01, 0.1, 1]}}
    rows = torchlin.compare(["ridge"], PowerLaw(), n=100, method="predict", grid=grid).results
    (best,) = rows[rows["best"]].to_dict("records")
    assert (best["status"], best["edge"] if edge else None) == (status, edge)
