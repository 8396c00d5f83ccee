"""A rule for each algorithm, a user's metrics, and a user's labels."""

import numpy as np
import pytest
from pytest import approx

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, SGD, Ridge
from torchlin.problems import PowerLaw

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("undrawn")]
SMALL = {"problem": PowerLaw(d=6), "n": 30, "trials": 4}
PENALTIES = {"penalty": [0.01, 0.1, 1.0]}


def error(w, at):
    return ((w - at.w_star) ** 2).sum()


def own_risk(w, at):
    return (at.eigenvalues * (w - at.w_star) ** 2).sum()


def by_rules(select, **keys):
    algos = dict.fromkeys(select, "ridge")
    return torchlin.compare(algos, select=select, grid=dict.fromkeys(select, PENALTIES), **SMALL | keys)


def test_each_rule_gives_what_it_gives_alone_and_their_ratio_is_paired():
    rules, seen = {"a": "holdout", "b": "gcv"}, []

    def noted(w, at):
        seen.append(float(own_risk(w, at)))
        return seen[-1]

    study = by_rules(rules, metrics={"noted": noted})
    for label, rule in rules.items():
        alone = torchlin.compare({label: "ridge"}, select=rule, grid={label: PENALTIES}, metrics={"e": error}, **SMALL)
        assert study.summary["best"][label]["risk"] == approx(alone.best["risk"][0])
    _, a, _, b = np.reshape(seen[1:], (4, 4))  # After the first try, each algorithm's oracle and then its rule.
    ratio, se = a.mean() / b.mean(), (a - a.mean() / b.mean() * b).std(ddof=1) / 2 / b.mean()
    assert study.summary["ratios"]["a/b"] == approx({"value": ratio, "se": se})
    assert list(study.best["chosen_by"]) == ["holdout", "gcv"]
    assert list(study.best["noted"]) == approx(list(study.best["risk"]))
    assert "a (by holdout)" in repr(study) and "fair" not in repr(study)


def test_the_oracle_is_named_wherever_it_meets_a_rule(tmp_path):
    select, grid = {"a": "oracle", "b": "gcv"}, dict.fromkeys("ab", PENALTIES)
    keys = SMALL | {"n": [20, 30], "select": select, "grid": grid, "out": tmp_path}
    study = torchlin.rates(dict.fromkeys("ab", "ridge"), **keys)
    assert list(study.best["chosen_by"]) == ["oracle", "gcv"] * 2 and "no fair contest" in repr(study)
    assert (tmp_path / "table.tex").read_text().count("algorithm & chosen by") == 2
    assert "a (by the oracle)" in [text.get_text() for text in study.figures["rates"].legends[0].get_texts()]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"gd": "cv"}, "no rule for ridge"),
        ({"gd": "cv", "rigde": "cv"}, "ridge"),
        ({"gd": "cv", "ridge": 1}, "select.ridge"),
    ],
)
def test_a_mapping_of_rules_names_each_algorithm(select, message):
    with pytest.raises(SettingError, match=message):
        torchlin.compare(["gd", "ridge"], select=select, **SMALL)


@pytest.mark.parametrize("method", ["auto", "train"])
@pytest.mark.parametrize(
    ("algo", "key", "values"),
    [(GD(lr="1/gram"), "steps", [0, 9]), (Ridge(), "penalty", [0.1, 9.0]), (SGD(), "lr", [1e-3, 0.2])],
)
def test_a_metric_is_that_of_a_trained_run_at_the_best_setting(algo, key, values, method):
    keys = SMALL | {"metrics": {"error": error}}
    (best,) = torchlin.compare({"a": algo}, grid={"a": {key: values}}, method=method, **keys).best.to_dict("records")
    last = torchlin.run(type(algo)(**vars(algo) | {key: best[f"algo.{key}"]}), **keys).curves.iloc[-1]
    assert [best["error"], best["error_se"]] == approx([last["error"], last["error_se"]], rel=1e-6)


def test_a_metric_that_fails_in_some_trials_has_no_mean():
    calls = iter([1, 1, 0, 1, 1])
    study = by_rules({"a": "oracle"}, metrics={"m": lambda w, at: 1 / next(calls)})
    assert np.isnan(study.best["m"][0]) and "in 1 of 4 trials" in " ".join(study.summary["warnings"])


@pytest.mark.parametrize(
    ("study", "keys", "message"),
    [
        ("compare", {"method": "predict"}, "method=predict has none"),
        ("compare", {"features": 4}, "true coordinates"),
        ("compare", {"metrics": {"m": lambda w, at: w}, **SMALL}, "one number"),
        ("rates", {"metrics": {"compute": error}}, "name of a column"),
        ("scaling", {}, "Only study=compare and study=rates"),
        ("worst_case", {}, "Only study=compare and study=rates"),
    ],
)
def test_metrics_are_refused_before_there_is_a_folder(study, keys, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        getattr(torchlin, study)(["sgd"], **{"metrics": {"m": error}, "out": tmp_path / "o"} | keys)
    assert not (tmp_path / "o").exists()


def test_labels_rules_and_metrics_from_the_command_line(cli, tmp_path):
    words = "study=compare problem=power_law problem.d=6 n=30 trials=4 study.algos=[a:ridge,sgd:ridge]"
    done = cli(f"{words} study.select={{a:gcv,sgd:oracle}} +metrics.error={__name__}.error")
    same = torchlin.compare(
        {"a": "ridge", "sgd": "ridge"}, select={"a": "gcv", "sgd": "oracle"}, metrics={"error": error}, **SMALL
    )
    assert done.result.best.equals(same.best) and "one-pass" not in done.out
    assert f"{same.best['error'][0]:.4g}" in (done.folder / "report.html").read_text()
    assert "chosen by oracle" in repr(torchlin.collect(done.folder))
    assert list(torchlin.collect(done.folder).best["error_se"]) == approx(list(same.best["error_se"]))
    assert "[first:ridge,second:ridge]" in cli("study=compare study.algos={a:ridge}").err


def test_a_label_is_shown_as_given(tmp_path):
    labels = ["sgd", "n=10000 & 1e-05", "w_{t}^2"]
    torchlin.compare(dict.fromkeys(labels, "ridge"), PowerLaw(), n=20000, method="predict", out=tmp_path)
    study, html, tex = (
        torchlin.load(tmp_path),
        *((tmp_path / name).read_text() for name in ("report.html", "table.tex")),
    )
    assert [text.get_text() for text in study.figures["compare"].legends[0].get_texts()] == labels
    assert "one-pass" not in repr(study) + html + tex and "n=10000 \\& 1e-05 &" in tex
    assert html.count("&amp; 1") == html.count("n=10000 &amp; 1e-05") > 1 and "<sub>t" not in html
    assert "one-pass SGD" in repr(torchlin.compare(["sgd"], PowerLaw(), n=100, method="predict"))
