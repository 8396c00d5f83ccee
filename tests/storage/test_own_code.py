"""Resuming is refused once the user's code computes something else, and only then."""

import sys
from pathlib import Path

import pytest

import torchlin
from torchlin.storage.run_checkpoint import RunCheckpoint
from torchlin.storage.study_folder import StudyRecorder

MINE = """
import numpy as np
import torch
from dataclasses import dataclass
from torchlin.algorithms import GD

def gain(mu, p):
    return 1 / (mu + p)

def schedule(step, total, per_epoch):
    return 1 if step < 0.9 * total else 0.25

def order(n, epoch, rng):
    return rng.permutation(n)

def bound(at, t):
    return 7 / t + t / at.n

def wide(at, t):
    return 3 / t if at.spectrum.d >= at.n else np.nan

class Clipped(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["params"][0].grad.clamp_(-50, 50)
        super().step()

class Unseeded(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["lr"] = np.random.default_rng().uniform(0.01, 0.02)
        super().step()

@dataclass(frozen=True, kw_only=True)
class Slow(GD):
    def plan(self, scales):
        return GD(lr=0.125, steps=self.steps).plan(scales)
"""
RATES = "study=rates method=predict problem=power_law study.n=[1e4,1e6]"
EPOCHS = "n=8 trials=2 algo=multi_epoch_sgd algo.epochs=3"
TORCH = "n=8 trials=2 algo=torch algo.epochs=20 algo.optimizer._target_=mine"


@pytest.fixture
def edit(cli, monkeypatch):
    """Writes the user's module with one change, as a new process would see it."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("configs/algo").mkdir(parents=True)
    Path("configs/algo/filter.yaml").write_text("_target_: torchlin.algorithms.SpectralFilter\ngain: mine.gain")

    def write(old="", new=""):
        assert old in MINE
        Path("mine.py").write_text(MINE.replace(old, new, 1))
        sys.modules.pop("mine", None)

    write()
    yield write
    sys.modules.pop("mine", None)


def interrupt(cli, monkeypatch, keys, after=1):
    """Ctrl-C, once a study has saved so many units, or a run so many checkpoints."""
    saved = []

    def then_stop(save):
        def saving(self, *arguments):
            save(self, *arguments)
            saved.append(self)
            if len(saved) == after:
                raise KeyboardInterrupt

        return saving

    with monkeypatch.context() as patch:
        patch.setattr("torchlin.storage.run_checkpoint.PAUSE", 0)
        patch.setattr(RunCheckpoint, "save", then_stop(RunCheckpoint.save))
        patch.setattr(StudyRecorder, "add", then_stop(StudyRecorder.add))
        assert cli("--config-dir configs", keys, "out=folder").code == 130


@pytest.mark.parametrize(
    ("keys", "after", "old", "new", "part"),
    [
        (f"{RATES} study.algos=[filter]", 1, "1 / (mu", "0.5 / (mu", "gain"),
        (f"{RATES} study.algos=[gd] +overlay.mine=mine.bound", 1, "7 / t", "8 / t", "bound mine"),
        (
            f"{RATES} study.algos=[tail_sgd] +study.grid.tail_sgd.schedule=[constant,mine.schedule]",
            1,
            "else 0.25",
            "else 0.5",
            "schedule",
        ),
        (f"{RATES} study.algos=[gd] +overlay.mine=mine.wide", 1, "3 / t", "4 / t", "bound mine with d = n²"),
        (f"{EPOCHS} algo.schedule=mine.schedule", 2, "0.9 * total", "0.8 * total", "schedule"),
        (f"{EPOCHS} algo.order=mine.order", 2, "permutation(n)", "permutation(n)[::-1]", "order"),
        (f"{TORCH}.Clipped", 2, "-50, 50", "-60, 60", "training on large labels"),
        ("n=8 trials=2 algo._target_=mine.Slow", 2, "0.125", "0.25", "gain"),
        ("-m n=8 algo=filter seed=0,1", 2, "1 / (mu", "0.5 / (mu", "gain"),
        (f"-m {RATES} study.algos=[filter] problem.r=1,2", 3, "1 / (mu", "0.5 / (mu", "gain"),
        (
            "study=worst_case study.bound=mine.bound study.n=[100,1e5] study.bands=1",
            1,
            "7 / t",
            "8 / t",
            "bound mine.bound",
        ),
    ],
)
def test_a_changed_formula_is_refused_and_a_comment_is_not(
    cli, edit, monkeypatch, short_search, keys, after, old, new, part
):
    short_search(4)
    interrupt(cli, monkeypatch, keys, after)
    edit(old, new)
    for _ in range(2):  # A refusal must leave the saved numbers as they were.
        refused = cli("resume=true out=folder")
        assert refused.code == 1 and f"the {part} now gives other numbers" in refused.err
    edit("import torch", "import torch  # A comment.")
    assert cli("resume=true out=folder").result.summary["status"] == "finished"


def test_code_whose_unit_has_not_run_may_be_mended(cli, edit, monkeypatch):
    keys = "study=compare n=8 trials=2 study.algos=[ridge,filter]"
    interrupt(cli, monkeypatch, keys)
    edit("1 / (mu", "0.5 / (mu")
    assert cli("resume=true out=folder").result.best.equals(cli("--config-dir configs", keys).result.best)


def test_an_optimizer_that_never_repeats_itself_resumes(cli, edit, monkeypatch):
    interrupt(cli, monkeypatch, f"{TORCH}.Unseeded", 2)
    assert cli("resume=true out=folder").result.summary["status"] == "finished"


def test_built_ins_have_no_numbers(cli):
    assert torchlin.run("adam", n=4, trials=1, out="run").summary["own_code"] == {}
