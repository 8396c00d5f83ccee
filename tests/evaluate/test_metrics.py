"""The user's own metrics."""

import math
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, SGD, MultiEpochSGD, Ridge
from torchlin.problems import Data, PowerLaw


def own_risk(w, at):
    return at.eigenvalues @ (w - at.w_star) ** 2


def loss(w, at):
    return ((at.X @ w - at.y) ** 2).mean()


@pytest.mark.parametrize("algo", [GD(steps=40), Ridge(), SGD(block=4), MultiEpochSGD(epochs=2, ema=3), "adam"])
def test_a_metric_gets_the_estimate_in_the_true_coordinates(exported, algo):
    metrics = {"own risk": own_risk, "loss": loss, "first": lambda w, at: w[:1]}
    result, samples = exported(algo, "power_law", trials=3, n=12, metrics=metrics)
    curves = result.curves
    np.testing.assert_allclose(
        curves[["own risk", "own risk_se"]], curves[["excess_risk", "excess_risk_se"]], atol=1e-12
    )
    losses = [np.mean((each["X"] @ each["w"] - each["y"]) ** 2) for each in samples]
    assert curves["loss"].iloc[-1] == approx(np.mean(losses))
    assert curves["loss_se"].iloc[-1] == approx(np.std(losses, ddof=1) / 3**0.5)
    without_export = torchlin.run(algo, "power_law", trials=3, n=12, metrics=metrics)
    assert without_export.summary["data_mode"] == "dense"
    assert without_export.curves["first"].iloc[-1] == approx(np.mean([each["w"][0] for each in samples]))


def test_a_metric_that_works_in_place_disturbs_nothing():
    def vandal(w, at):
        return sum(each.mul_(0).sum() for each in (w, at.w_star, at.eigenvalues, at.X, at.y))

    keys = {"n": 10, "data": {"mode": "dense"}}
    found, wanted = (torchlin.run(GD(steps=600), "power_law", metrics=each, **keys) for each in ({"v": vandal}, {}))
    assert found.curves["excess_risk"].equals(wanted.curves["excess_risk"])


@pytest.mark.drawn
def test_it_is_printed_logged_and_drawn(cli):
    Path("my_metric.py").write_text("def error(w, at):\n    return ((w - at.w_star) ** 2).sum()\n")
    outcome = cli("problem=power_law n=8 algo.steps=5 +metrics.error=my_metric.error")
    values = outcome.result.curves["error"]
    assert f"last error {5} {values.iloc[-1]:.4g}" in " ".join(outcome.out.split())
    logged = EventAccumulator(str(outcome.folder / "tb/algo=gd")).Reload().Scalars("metrics/error")
    assert [event.value for event in logged] == approx(values.tolist())
    assert (outcome.folder / "metrics.png").read_bytes().startswith(b"\x89PNG")
    assert list(outcome.result.summary["source_files"]) == ["my_metric"]
    assert "would ignore the key metrics" in cli("study=scaling +metrics.error=my_metric.error").err


@pytest.mark.drawn
def test_one_that_fails_later_costs_only_its_own_values(cli, tmp_path):
    metrics = {"log norm": lambda w, at: math.log(w.norm()), "$never$": lambda w, at: math.inf}
    with pytest.warns(UserWarning, match="metrics.log norm raised ValueError") as caught:
        curves = torchlin.run(GD(steps=3), "power_law", n=8, metrics=metrics, out=tmp_path / "out").curves
    assert curves["log norm"].isna().tolist() == [True, False, False, False] and len(caught) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metrics": {"m": lambda w, at: at.Sigma}}, "metrics.m fails with AttributeError.*at.w_star"),
        ({"metrics": {"m": lambda w: 0}}, r"metric\(w, at\)"),
        ({"metrics": {"m": lambda w, at: w}}, r"one number, and gave the shape \(64,\)"),
        ({"metrics": {"m": lambda w, at: None}}, "one number, and gave None"),
        ({"metrics": loss}, "has no name"),
        ({"metrics": {"m": 3}}, "not a function"),
        ({"metrics": {"excess_risk": loss}}, "name of a column"),
        ({"metrics": {"gd_lower": loss}}, "built-in bound"),
        ({"metrics": {"m": loss, "m_se": loss}}, "standard error"),
        ({"metrics": {"m": loss}, "overlay": {"m_se": lambda at, t: t}}, "share a column"),
        ({"method": "exact"}, "Use method=train"),
        ({"method": "predict"}, "Use method=train"),
        ({"algo": "pcr"}, "no training loop"),
        ({"data": {"mode": "reduced"}}, "a metric needs the true"),
    ],
)
def test_a_bad_one_is_refused_before_there_is_a_folder(keys, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        torchlin.run(**{"problem": PowerLaw(), "n": 8, "metrics": {"m": loss}, "out": tmp_path / "out"} | keys)
    assert not (tmp_path / "out").exists()


def test_on_a_data_set(tmp_path):
    X = np.random.default_rng(0).standard_normal((30, 3))
    np.savez(path := tmp_path / "rows.npz", X=X, y=X[:, 0] + X[:, 1] ** 2)
    curves = torchlin.run("gd", Data(path=path), n=10, metrics={"loss": loss}).curves
    assert curves["loss"].is_monotonic_decreasing and curves["loss"].iloc[-1] < curves["loss"][0]
    with pytest.raises(SettingError, match="not diagonal"):
        torchlin.run("gd", Data(path=path), n=10, metrics={"m": own_risk})
    with pytest.raises(SettingError, match="kernel"):
        torchlin.run("gd", Data(path=path, kernel="rbf"), n=10, metrics={"loss": loss})
