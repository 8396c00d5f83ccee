import csv
import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD
from torchlin.bounds.measured import MEASURED
from torchlin.problems import PowerLaw, Spike
from torchlin.storage.folder import Folder, current_status, new_summary

FIXTURE = Path(__file__).parents[1] / "fixtures/format_1"


def test_a_run_writes_what_it_returns(tmp_path):
    result = torchlin.run(GD(steps=20), PowerLaw(d="inf"), n=16, method="exact", out=tmp_path)
    loaded = torchlin.load(tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "summary.json",
        "curves.csv",
        "bounds.csv",
        "trials.npz",
        "risk.png",
        "tb",
    }
    assert (
        loaded.summary
        == result.summary
        == json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    )
    pd.testing.assert_frame_equal(loaded.curves, result.curves, check_exact=True)
    assert list(loaded.curves)[:7] == [
        "step",
        "excess_risk",
        "excess_risk_se",
        "bias",
        "variance",
        "gd_upper_ridge_type",
        "gd_upper_ridge_type_applies",
    ]
    risk = loaded.trials["risk"]
    np.testing.assert_allclose(
        loaded.curves[["excess_risk", "excess_risk_se"]].T, [risk.mean(0), risk.std(0, ddof=1) / 8**0.5], atol=1e-15
    )
    terms = loaded.bounds[["head_bias", "tail_bias", "effective_variance", "variance"]].sum(axis=1)
    c1 = [MEASURED[name].c1 ** (-1 if "lower" in name else 1) for name in loaded.bounds["bound"]]
    assert (c1 * terms).tolist() == approx(loaded.bounds["value"].tolist())
    assert loaded.summary["risk"]["best_step"] == risk.mean(0).argmin()


def test_without_a_folder_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torchlin.run(n=4)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("algo", "problem", "keys"),
    [
        (GD(steps=0), "spike", {}),
        ("gd", Spike(signal=0, noise_var=0), {}),
        ("gd", Spike(signal=1e-30, noise_var=1e-30), {}),
        (GD(lr=1e90), "power_law", {}),
        ("ridge", "spike", {"method": "exact", "trials": 1}),
        ("sgd", "spike", {"method": "predict", "n": 1e40}),
    ],
)
def test_extreme_runs_are_drawn_and_read_back(tmp_path, algo, problem, keys):
    result = torchlin.run(algo, problem, out=tmp_path, **{"n": 5} | keys)
    pd.testing.assert_frame_equal(torchlin.load(tmp_path).curves, result.curves)
    assert (tmp_path / "risk.png").read_bytes().startswith(b"\x89PNG")


def test_format_1_opens():
    result = torchlin.load(FIXTURE)
    assert (result.summary["format"], result.summary["status"]) == (1, "finished")
    assert result.curves["step"].tolist() == result.trials["steps"].tolist() == [0, 1, 2, 3]
    assert len(result.bounds) == 12
    again = torchlin.run(GD(steps=3), "spike", n=4, trials=2)
    np.testing.assert_allclose(result.trials["risk"], again.trials["risk"], rtol=1e-12)


@pytest.mark.parametrize("name", ["summary.json", "curves.csv", "bounds.csv", "trials.npz"])
def test_a_truncated_file_is_named(tmp_path, name):
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    lines = (folder / name).read_bytes().splitlines(keepends=True)
    (folder / name).write_bytes(b"".join(lines[:-1]))
    with pytest.raises(SettingError, match=f"{name} is truncated"):
        torchlin.load(folder)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 2}')
    with pytest.raises(SettingError, match="newer format 2"):
        torchlin.load(tmp_path)


def test_two_runs_never_share_a_folder(tmp_path):
    first = Folder(tmp_path, new_summary("run", {}))
    for resume in False, True:
        with pytest.raises(SettingError, match="in use"):
            Folder(tmp_path, new_summary("run", {}), resume)
    first.save_summary("finished")
    first.close()
    with pytest.raises(SettingError, match=r"already holds summary\.json"):
        torchlin.run(n=4, out=tmp_path)


@pytest.mark.parametrize("writes", [0, 1, 3, 6])
def test_a_full_disk_is_never_finished(cli, monkeypatch, writes):
    allowed = iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr("torchlin.storage.run_folder.PAUSE", 1e9)
        outcome = cli("n=4")
    assert outcome.code == 1 and "No space left" in outcome.err
    if writes:
        assert torchlin.load(outcome.folder).summary["status"] != "finished"
        assert cli("resume=true", [f"out={outcome.folder}"]).result.summary["status"] == "finished"


@pytest.mark.parametrize("name", ["curves.csv", "trials.npz"])
def test_a_zeroed_part_of_a_file_is_named(tmp_path, name):
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    content = bytearray((folder / name).read_bytes())
    content[-220:-200] = bytes([0] * 20)
    (folder / name).write_bytes(content)
    with pytest.raises(SettingError, match=f"{name} is truncated or damaged"):
        torchlin.load(folder)


def test_text_that_starts_like_a_formula_stays_text(cli):
    Path("=1+1.csv").write_text("eigenvalue,weight\n1,1\n")
    outcome = cli("-m ++seed=0,1 problem=file n=9 algo=ridge algo.penalty=-1e-9", ["problem.path==1+1.csv"])
    cells = [cell for row in csv.reader((outcome.folder / "results.csv").read_text().splitlines()) for cell in row]
    assert "'=1+1.csv" in cells and "-1e-09" in cells and not any(cell.startswith(("=", "+")) for cell in cells)
    results = outcome.result.results
    assert results["problem.path"][0] == "=1+1.csv" and results["overrides"][0].startswith("++seed=0")


def test_the_lock_of_the_first_release_is_respected(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    with (tmp_path / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert current_status(tmp_path, {"status": "running"}) == "running"
        with pytest.raises(SettingError, match="in use by another process"):
            Folder(tmp_path, new_summary("run", {}), resume=True)
    assert current_status(tmp_path, {"status": "running"}) == "interrupted"


def test_collect_gives_an_algorithm_one_name(cli):
    cli("n=4 out=runs/a")
    torchlin.run(GD(steps=3), n=4, out="runs/b")
    torchlin.run("momentum", n=4, out="runs/c")
    results = cli("study=collect study.path=runs").result.results
    assert (results["algo"].tolist(), set(results["problem"])) == (["gd", "gd", "momentum"], {"spike"})
