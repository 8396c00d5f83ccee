from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

import torchlin
from torchlin.algorithms import GD, SGD, Ridge
from torchlin.problems import PowerLaw
from torchlin.studies import exponents
from torchlin.tune.rows import paired_ratio

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.drawn
def test_compare_reports_on_trials_that_it_did_not_tune_on(cli, no_bounds):
    outcome = cli("study=compare problem=power_law problem.r=2 n=128 trials=32")
    summary, rows = outcome.result.summary, outcome.result.results
    # Predicted, ridge/GD is 1.86 here.
    assert 1.75 < summary["ratios"]["ridge/gd"]["value"] < 2
    assert summary["ratios"]["ridge/gd"]["se"] < 0.05
    for name, cls in {"gd": GD, "ridge": Ridge, "sgd": SGD}.items():
        ((key, value),) = summary["best"][name]["setting"].items()
        risks = torchlin.run(
            cls(**{key[5:]: value}), PowerLaw(r=2), n=128, trials=48, method="exact", log={"all_until": 0}
        ).trials["risk"][:, -1]
        assert summary["best"][name]["risk"] == approx(risks[:32].mean(), rel=1e-9)
        assert rows[rows["algo"] == name]["tuning_risk"].min() == approx(risks[32:].mean(), rel=1e-9)
    assert (outcome.folder / "figures/compare.pdf").read_bytes().startswith(b"%PDF")
    assert "http" not in (outcome.folder / "report.html").read_text().split("base64")[0]


def test_sgd_beats_gd_on_the_mild_spike(cli, no_bounds):
    summary = cli(
        "study=compare study.algos=[gd,sgd] problem.alpha=0.25 problem.noise_var=0 n=1024 trials=4"
    ).result.summary
    # Predicted with the largest step, GD/SGD is 3.033e-5/8.805e-7 = 34.4. Few trials mostly leave SGD's mean low.
    assert 34 < summary["ratios"]["gd/sgd"]["value"] < 45


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("r", "wanted"), [(0.1, [0.286, 0.286, 0.192]), (0.5, [0.667, 0.667, 0.640]), (2, [0.886, 0.799, 0.851])]
)
def test_reference_exponents(r, wanted, no_bounds):
    """These were computed without torchlin. The corollaries give 2/7, 2/3 and 8/9, and ridge 4/5 at r = 2."""
    found = torchlin.rates(problem=PowerLaw(r=r), method="predict", n=[1e10, 1e12]).summary["exponents"]
    assert [each["value"] for each in found.values()] == approx(wanted, abs=0.003)
    assert found["sgd"]["paper"] == approx({0.1: 0.2, 0.5: 2 / 3, 2: 8 / 9}[r])


def test_the_papers_settings_replace_tuning_where_it_gives_one(cli):
    rows = cli(
        "study=rates study.tune=paper problem=power_law problem.r=2 method=predict study.n=[1e9,1e10]"
    ).result.results
    at = rows[rows["n"] == 10**9].groupby("algo")["value"]
    trace = np.pi**2 / 6
    assert at.get_group("gd").tolist() == [round(100 * 2 * trace)]
    assert at.get_group("sgd").tolist() == approx([(1e9 / np.log2(1e9)) ** (-7 / 9) / (4 * trace)])
    assert len(at.get_group("ridge")) > 5


def test_edges_are_flagged_and_limited(cli):
    keys = (
        "study=compare n=32 study.algos=[sgd,ridge,gd] +study.grid.ridge.penalty={low:50,high:100} "
        "+study.grid.gd.lr=[0.01,0.02,900]"
    )
    outcome = cli(keys, "+study.set.gd.steps=20")
    best, trace = outcome.result.summary["best"], 32**-0.9 + 1 - 1 / 1024
    assert (best["sgd"]["edge"], best["sgd"]["setting"]["algo.lr"]) == ("upper limit", approx(0.25 / trace))
    assert (best["ridge"]["setting"], best["ridge"]["edge"]) == ({"algo.penalty": 50}, "lower limit")
    assert (best["gd"]["setting"], best["gd"]["diverged_settings"]) == ({"algo.lr": 0.02}, 1)
    assert "1 of 3 settings diverged" in outcome.err
    asked = cli("study=compare n=32 study.algos=[sgd] +study.grid.sgd.lr={low:0.1,high:1/trace}").result.summary["best"]
    assert asked["sgd"]["setting"]["algo.lr"] > 0.3 / trace


def test_a_grid_may_need_more_of_the_sample_than_the_default(cli):
    rows = cli("study=compare study.algos=[tail_sgd] +study.grid.tail_sgd.epochs=[1,2] problem.d=4 n=12").result.results
    assert rows["status"].tolist() == ["finished"] * 2


def test_an_oscillating_curve_is_searched_at_every_step(cli, no_bounds):
    keys = (
        "study=compare study.algos=[gd] +study.set.gd.lr=1.6/gram problem.alpha=0.25 problem.noise_var=0 n=32 trials=2"
    )
    rows = cli(keys).result.results
    assert set(range(1, 100)) <= set(rows["value"])


def test_trained_and_exact_studies_agree_without_noise(cli, no_bounds):
    keys = "study=compare problem=power_law problem.noise_var=0 n=12 trials=2 +study.grid.ridge.penalty=[-5,0.01,0.1]"
    train, exact = (cli(keys, f"method={m} +study.grid.sgd.lr=0.1").result.results for m in ("train", "exact"))
    both = train.merge(exact, on=["algo", "value"])
    assert len(both) > 8 and both["status_x"].tolist().count("refused") == 1
    np.testing.assert_allclose(both["risk_x"], both["risk_y"], rtol=1e-7)


def test_plug_ins_and_presets_take_part_on_one_sample(cli):
    algos = "study.algos=[iterated_ridge,adam,ols,pcr,gradient_flow,tail_sgd] +study.set.adam.optimizer.lr=0.1"
    rows = cli(["--config-dir", EXAMPLES], "study=compare problem=power_law n=12 trials=2", algos).result.results
    assert set(rows["data_mode"]) == {"dense"}
    assert rows.groupby("algo")["best"].sum().tolist() == [1] * 6
    ols, pcr = rows[rows["algo"] == "ols"], rows[(rows["algo"] == "pcr") & (rows["value"] == 12)]
    assert ols["risk"].item() == approx(pcr["risk"].item())


def test_standard_errors_match_the_scatter_of_repeats():
    rng, n = np.random.default_rng(0), np.array([10, 100])
    shared = rng.lognormal(0, 0.3, (2000, 1, 40))
    risks = shared * rng.lognormal(0, 0.1, (2000, 2, 40)) * n[:, None] ** -0.5
    ratios = [paired_ratio(*(SimpleNamespace(risk=each.mean(), risks=each) for each in pair)) for pair in risks]
    for values, errors in np.transpose(ratios), np.transpose([exponents.fit(n, r.mean(1), r) for r in risks]):
        assert errors.mean() == approx(values.std(), rel=0.06)
    assert values.mean() == approx(0.5, abs=1e-3)


@pytest.mark.parametrize("method", ["exact", "predict"])
def test_tuning_finds_a_second_valley(cli, method):
    Path("t.csv").write_text("eigenvalue,energy,multiplicity\n1,0.5,1\n0.01,0,20\n1e-8,0.5,1\n")
    keys = f"study=compare problem=file problem.path=t.csv n=256 trials=2 method={method}"
    best = cli(keys, "study.algos=[gd,ridge,gradient_flow,ols]").result.summary["best"]
    assert [each["risk"] for each in best.values()] == approx([best["ols"]["risk"]] * 4, rel=0.03)


def test_edges_go_by_value_and_divergence_has_no_winner(cli):
    keys = "study.algos=[gd,sgd] +study.grid.gd.steps=[1,3,2] +study.grid.sgd.lr=[500,900]"
    best = cli("study=compare n=16 trials=2", keys).result.summary["best"]
    assert (best["gd"]["setting"], best["gd"]["edge"]) == ({"algo.steps": 3}, "upper edge")
    assert (best["sgd"]["setting"], best["sgd"]["risk"]) == ({}, None)


def test_the_papers_exponent_is_not_shown_for_a_small_d(cli):
    keys = "study=rates problem=power_law problem.d=4 method=predict study.algos=[ridge] study.n=[1e39,1e40]"
    found = cli(keys).result.summary["exponents"]["ridge"]
    assert (found["value"], found["paper"]) == (approx(1, abs=1e-3), None)


def test_the_default_sgd_has_the_rate_of_corollary_5_3_which_natural_logarithms_spoil(cli, no_bounds):
    keys = "study=rates problem=power_law problem.a=6 problem.r=0.4166667 method=predict study.n=[1e20,1e30]"
    natural, binary = (cli(keys, "study.algos=[sgd]", base) for base in ("+study.set.sgd.log_base=e", ""))
    # Corollary 5.3 has N^-5/6, and from 1e20 to 1e30 the logarithm in N costs that 0.015.
    assert binary.result.summary["exponents"]["sgd"]["value"] == approx(5 / 6 - 0.015, abs=0.002)
    assert natural.result.summary["exponents"]["sgd"]["value"] < 0.79


@pytest.mark.parametrize("method", ["exact", "predict"])
def test_no_exponent_is_fitted_to_rounding_error(cli, method, no_bounds):
    keys = "study=rates problem=isotropic problem.d=5 problem.noise_var=0 study.algos=[gd,ridge] study.n=[64,128]"
    outcome = cli(keys, f"trials=2 method={method}")
    assert [each["value"] for each in outcome.result.summary["exponents"].values()] == [None, None]
    assert outcome.err.count("the exponent can't be fitted") == 2


def test_a_study_withholds_least_squares_near_n_equal_to_d(cli):
    outcome = cli("study=compare problem=isotropic problem.d=62 n=64 study.algos=[ols,ridge]")
    assert [line.split()[1] for line in outcome.err.splitlines() if "No risk is given" in line] == ["ols"]
