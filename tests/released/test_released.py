"""The folders that earlier releases have stored."""

import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchlin

HERE = Path(__file__).parent
INTERRUPTED = HERE.parent / "fixtures/format_1_interrupted"  # Stopped by Ctrl-C under a release, less tb/ and figures.


def resumed(cli, name):
    shutil.copytree(INTERRUPTED / name, name)
    stored = torchlin.load(name)
    assert stored.summary["status"] == "interrupted"
    result = cli(f"resume=true out={name}").result
    assert result.summary["status"] == "finished"
    return stored, result


@pytest.mark.parametrize("name", ["sgd", "multi_epoch_sgd"])
def test_an_interrupted_run_resumes(cli, name):
    stored, result = resumed(cli, name)
    assert 1 < len(stored.curves) < len(result.curves)
    unbroken = cli(stored.summary["config"]["command"]["overrides"]).result
    pd.testing.assert_frame_equal(result.curves, unbroken.curves, rtol=1e-10, atol=0)


def test_an_interrupted_sweep_resumes(cli):
    _, result = resumed(cli, "sweep")
    wanted = [torchlin.run("sgd", "power_law", n=8, trials=2, seed=seed).summary["risk"]["final"] for seed in range(3)]
    assert result.results["risk"].tolist() == approx(wanted, rel=1e-10)


def test_an_interrupted_rates_study_resumes(cli):
    stored, result = resumed(cli, "rates")
    assert 0 < len(stored.results) < len(result.results)
    unbroken = cli(stored.summary["config"]["command"]["overrides"]).result
    wanted = unbroken.results.filter(regex="^(?!.*_tight)")  # The stored rows keep the bounds that they had.
    pd.testing.assert_frame_equal(result.results, wanted, rtol=1e-9, atol=0)
    assert result.summary["exponents"]["gd"]["se"] == approx(unbroken.summary["exponents"]["gd"]["se"])


def test_an_interrupted_paper_study_resumes(cli):
    claim = resumed(cli, "paper")[1].summary["claims"]["theorem_4_2"]
    assert (claim["verdict"], claim["control"]["verdict"]) == ("reproduced", "contradicted")
    # The stored units were of base e. By the prototype that preceded torchlin, that crosses between 1e29 and 1e30.
    crossover = claim["evidence"]["crossover_by_log_base"]
    board = EventAccumulator("paper/tb/sgd", purge_orphaned_data=False).Reload()
    steps = [event.step for event in board.Scalars("spike/spike: tuned risk by 100 log10 n")]
    assert steps == sorted(set(steps)) and steps[-1] == 4000
    assert 1e29 < crossover["natural"] < 1e30
    # With base 2, SGD's steps sum to n/(2 log₂ n), and its bias meets GD's risk n^-0.2.
    n = crossover["base_2"]
    assert math.exp(-(n**0.1) / math.log2(n)) == approx(n**-0.2, rel=0.02, abs=0)


@pytest.mark.parametrize(("name", "ratio"), [("worst_case", 4 / 3), ("worst_case_of_a_bound", 2.5)])
def test_an_interrupted_search_resumes(cli, short_search, name, ratio):
    short_search(40)
    stored, result = resumed(cli, name)
    first, last = result.summary["worst_case"]["found"]
    assert set(stored.results["n"]) == {128} and result.summary["worst_case"]["verdict"] == "bounded"
    assert 0.995 < first["ratio"] / stored.results["ratio"][0] < 1.1 and last["ratio"] == approx(ratio, rel=0.02)


@pytest.mark.parametrize("name", ["free_compare", "unstable_compare", "averaged_rates"])
def test_an_interrupted_tuning_resumes_to_the_risks_of_an_unbroken_one(cli, name):
    """The last two hold rows that have been corrected since."""
    stored, result = resumed(cli, name)
    assert 0 < len(stored.best) < len(result.best)
    unbroken = cli(stored.summary["config"]["command"]["overrides"]).result
    assert result.best["risk"].tolist() == approx(unbroken.best["risk"].tolist(), rel=0.01)
