from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, GradientFlow, Ridge


def mine(at, t):
    return {"optimisation": 1 / (at.lr * t), "noise": at.spectrum.noise_var / at.n}


def test_a_users_bound_is_in_every_output(cli):
    Path("theorems.py").write_text("def mine(at, t): return {'optimisation': 1 / (at.lr * t), 'variance': 1 / at.n}")
    outcome = cli("problem=power_law n=16 algo.lr=0.25 algo.steps=20 +overlay.my_theorem=theorems.mine")
    result, wanted = outcome.result, 4 / np.arange(1, 21) + 1 / 16
    rows = result.bounds.query("bound == 'my_theorem' and step > 0")
    assert rows["value"].tolist() == result.curves["my_theorem"].tolist()[1:] == approx(wanted)
    assert (rows["optimisation"] + rows["variance"]).tolist() == approx(wanted) and rows["applies"].all()
    assert result.summary["bounds"]["my_theorem"]["risk_ratio"] == approx(result.summary["risk"]["final"] / wanted[-1])
    logged = EventAccumulator(str(outcome.folder / "tb/my_theorem")).Reload().Scalars("excess_risk")
    assert [event.value for event in logged] == approx(wanted)
    assert any(np.array_equal(line.get_ydata(), rows["value"]) for line in result.figure().axes[0].lines)


def test_it_sees_the_resolved_step_or_penalty():
    def value(algo, bound, **keys):
        return torchlin.run(algo, "power_law", n=16, overlay={"b": bound}, **keys).summary["bounds"]["b"]

    assert value(GD(steps=5), lambda at, t: at.lr * at.spectrum.trace)["value"] == approx(0.5)
    assert value(GradientFlow(time=2.5), lambda at, t: at.lr * t)["value"] == 2.5
    assert value(Ridge(penalty=0.3), lambda at, t: at.penalty)["value"] == 0.3
    assert value("momentum", lambda at, t: at.lr * at.spectrum.trace, trials=1)["value"] == approx(0.5)
    assert value(GD(steps=5), lambda at, t: np.where(t < 3, 1, np.nan))["reason"] == "a term is NaN"
    sample = torchlin.data.draw(torchlin.problems.PowerLaw().at(16), 16, "reduced", trials=range(8))
    assert value(GD(lr="1/gram", steps=5), lambda at, t: 1 / at.lr)["value"] == approx(sample.extremes()[:, 1].mean())


def test_a_study_leaves_it_out_where_it_reads_what_is_not_there():
    rows = torchlin.compare(["gd", "ridge"], "power_law", n=1000, method="predict", overlay={"mine": mine}).results
    gd = rows[rows["algo"] == "gd"]
    assert gd["mine"].tolist() == approx((np.pi**2 / 3 / gd["algo.steps"] + 1e-3).tolist(), rel=1e-5)
    assert rows[rows["algo"] == "ridge"]["mine"].isna().all()
    with pytest.raises(SettingError, match=r"reads at\.lr"):
        torchlin.compare(["ridge"], overlay={"mine": mine})


def test_coinciding_bounds_are_drawn_once():
    figure = torchlin.run("ridge", "power_law", n=1000, method="predict", bounds={"c1": 1}).figure()
    assert sum("upper" in text.get_text() and "lower" in text.get_text() for text in figure.legends[0].get_texts()) == 1


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        (mine, "has no name"),
        ({"bias": mine}, "name of a column"),
        ({"gd_lower": mine}, "built-in bound"),
        ({"b": 3}, "not a function"),
        ({"b": lambda at, t: None}, "must return its terms"),
        ({"b": lambda at, t: {"value": t}}, "must return its terms"),
        ({"b": lambda at, t: np.ones(7)}, "must return its terms"),
        ({"b": lambda at, t: at.penalty}, "this algorithm has none"),
    ],
)
def test_a_bad_one_is_refused_before_there_is_a_folder(overlay, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        torchlin.run("gd", overlay=overlay, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_its_own_error_says_which_bound_it_is_and_what_t_was():
    def scalar(at, t):
        return {"bias": at.spectrum.bands().eigenvalue ** t}

    with pytest.raises(ValueError, match="The bound scalar raised this when t was an array of 2"):
        torchlin.run("gd", "power_law", n=8, overlay={"scalar": scalar})


def test_a_function_without_a_module_is_accepted():
    exec("def bound(at, t): return {'one': 1}", names := {})
    assert torchlin.run("gd", n=512, method="predict", overlay={"b": names["bound"]}).curves["b"].iloc[-1] == 1
    exec("import torch\ndef optimizer(params): return torch.optim.SGD(params, lr=0.1)", names)
    algo = torchlin.algorithms.Torch(optimizer=names["optimizer"], epochs=2)
    assert torchlin.run(algo, n=8, trials=2).summary["status"] == "finished"
