"""The two promises: a program written against the release gives its numbers, and the release's folders resume."""

import json
import math
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchlin

HERE = Path(__file__).parent
INTERRUPTED = HERE.parent / "fixtures/format_1_interrupted"  # Stopped by Ctrl-C under c3298d0, less tb/ and figures.


def test_a_released_program_keeps_its_numbers(cli, tmp_path):
    found = runpy.run_path(str(HERE / "program.py"))["numbers"](tmp_path, lambda words: cli(words).result)
    for name, wanted in json.loads((HERE / "numbers.json").read_text()).items():
        assert {key: found[name].get(key) for key in wanted} == approx(wanted, rel=1e-7, abs=1e-40), name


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
