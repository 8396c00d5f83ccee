"""The paper's open questions, measured at sizes that can be sampled. There are no verdicts here.

- "rivals": how do multi-epoch SGD and PCR compare with GD, ridge and one-pass SGD?
- "limits": does a negative ridge penalty help, or a step so large that GD oscillates?
- "design": does the form that Theorem 4.3 takes for Gaussian data also bound GD's risk on other data?
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from torchlin.algorithms import GD, PCR, MultiEpochSGD, Ridge
from torchlin.bounds.gd import gd_upper_sgd_type
from torchlin.bounds.terms import Instance
from torchlin.evaluate.spec import Spec
from torchlin.messages.wording import number
from torchlin.problems import Polylog, Spike
from torchlin.report.content import Panel, Section, Series
from torchlin.studies.experiment import Unit
from torchlin.studies.paper.measurements import (
    CLASSIC,
    GD_STEP_TIMES_TRACE,
    GD_TUNED,
    MILD,
    PROBLEMS,
    SAMPLED_N,
    Units,
    space,
    tuned,
)
from torchlin.tune.rows import SettingRow, paired_ratio

_RIVALS_N = 128  # The sample size at which the rivals are compared.
_REUSE = {
    order: [space(f"{epochs} epochs, {order}", MultiEpochSGD, epochs=epochs, order=order) for epochs in (2, 8)]
    for order in ("reshuffle", "replacement")
}
_RIVALS = (*CLASSIC, space("pcr", PCR), *_REUSE["reshuffle"], *_REUSE["replacement"])

# GD's steps, in units of 1/gram = n/‖XXᵀ‖. GD oscillates above 1, and diverges above 2.
_OVERSHOOT = (1, 1.005, 1.01, 1.02, 1.05, 1.1, 1.3, 1.6, 1.9)
_PENALTIES_TIMES_N = (-0.85, -0.8, -0.7, -0.6, -0.4, -0.2, 0, 0.25, 0.5, 1)
_SIGNED_RIDGE = "signed ridge"
_QUIET = "spike, α=0.25, σ²=0.001"

_DESIGN_N = (16, 32, 64, 128)  # The sample sizes at which the designs are compared.
_DESIGN_STOPS = 24  # The number of stopping times there, spaced geometrically from 1 and then rounded.
_DESIGN_STEPS_PER_N = 8  # The last of those stopping times, as a multiple of n.


@dataclass(frozen=True, kw_only=True)
class QuestionRow(SettingRow):
    question: str


@dataclass(frozen=True, kw_only=True)
class DesignRow(QuestionRow):
    design: str
    gaussian_form: float


def _beyond_limits(spec: Spec) -> list[QuestionRow]:
    """Measure ridge at penalties of both signs, and GD at each step of _OVERSHOOT with its stopping time tuned."""
    penalties = [scaled / spec.n for scaled in _PENALTIES_TIMES_N]
    ridge = replace(space(_SIGNED_RIDGE, Ridge), grid={"penalty": penalties})
    descents = [space(f"gd at {lr}/gram", GD, lr=f"{lr}/gram") for lr in _OVERSHOOT]
    return [row.extended(QuestionRow, question="limits") for row in tuned(spec, _QUIET, ridge, *descents)]


def _gaussian_form(spec: Spec, label: str) -> list[DesignRow]:
    """Measure GD's risk at each stopping time, beside Theorem 4.3's bound in its form for Gaussian data."""
    steps = np.unique(np.geomspace(1, _DESIGN_STEPS_PER_N * spec.n, _DESIGN_STOPS).round())
    rows = tuned(spec, label, replace(GD_TUNED, grid={"steps": [int(t) for t in steps]}))
    lr = GD_STEP_TIMES_TRACE / spec.spectrum.trace
    bound = gd_upper_sgd_type(Instance(spec.spectrum, spec.n, gaussian=True), steps, lr)
    return [
        row.extended(DesignRow, question="design", design=spec.design, gaussian_form=value)
        for row, value in zip(rows, bound.value, strict=True)
    ]


def _rivals(spec: Spec, label: str) -> list[QuestionRow]:
    return [row.extended(QuestionRow, question="rivals") for row in tuned(spec, label, *_RIVALS)]


def measure(seed: int) -> Units:
    for label in ("power law, r=0.1", "power law, r=2", "spike", MILD):
        spec = Spec(problem=PROBLEMS[label], n=_RIVALS_N, seed=seed)
        yield f"rivals on {label}", Unit(partial(_rivals, spec, label), QuestionRow)
    spec = Spec(problem=Spike(alpha=0.25, noise_var=0.001), n=SAMPLED_N, seed=seed)
    yield "limits", Unit(partial(_beyond_limits, spec), QuestionRow)
    for label, problem in ((MILD, PROBLEMS[MILD]), ("polylog, no noise", Polylog(noise_var=0))):
        for design in ("gaussian", "rademacher", "uniform"):
            for n in _DESIGN_N:
                spec = Spec(problem=problem, n=n, seed=seed, design=design)
                yield f"{design} {label} at n={n}", Unit(partial(_gaussian_form, spec, label), DesignRow)


def _rival_table(best: pd.DataFrame, problems: list[str], algos: list[str]) -> list[list[str]]:
    """Each algorithm's tuned risk divided by GD's. `best` has the tuned rows, indexed by problem and algorithm."""

    def cell(problem: str, algo: str) -> str:
        ratio, se = paired_ratio(best["row"][problem, algo], best["row"][problem, "gd"])
        is_at_edge = isinstance(best["edge"][problem, algo], str)
        return f"{number(ratio, se)} †" if is_at_edge else number(ratio, se)

    lines = [[algo, *(cell(problem, algo) for problem in problems)] for algo in algos if algo != "gd"]
    return [["risk / tuned GD's", *problems], *lines]


def _rival_panel(rows: pd.DataFrame, problem: str, algos: list[str]) -> Panel:
    """Each algorithm's risk on one problem, at every setting tried."""
    paths = rows[rows["problem"] == problem].sort_values("regularisation").groupby("algo")
    series = []
    for colour, algo in enumerate(algos):
        path = paths.get_group(algo)
        series.append(Series(algo, path["regularisation"], path["risk"], colour))
    return Panel("effective regularisation", "excess risk", series, problem)


def _rival_section(rows: pd.DataFrame) -> Section:
    best = rows[rows["best"].eq(True)].set_index(["problem", "algo"]).sort_index()
    problems, algos = list(rows["problem"].unique()), list(rows["algo"].unique())

    def ratio_range(top: list[str], bottom: list[str]) -> str:
        """The range over the problems of the best risk among `top`, divided by the best among `bottom`."""
        ratios = [best["risk"][problem][top].min() / best["risk"][problem][bottom].min() for problem in problems]
        return f"{min(ratios):.2f} to {max(ratios):.2f}"

    reuse = {order: ratio_range([each.name for each in group], ["gd", "sgd"]) for order, group in _REUSE.items()}
    return Section(
        "open_reuse",
        "Open questions: multi-epoch SGD and PCR",
        finding=f"Over these problems at n = {_RIVALS_N}, the better of 2 and 8 reshuffled epochs has "
        f"{reuse['reshuffle']} times the risk of the better of GD and SGD, and with replacement "
        f"{reuse['replacement']} times. PCR has {ratio_range(['pcr'], ['gd'])} times GD's risk.",
        figures={"open_reuse": [_rival_panel(rows, problem, algos) for problem in (problems[0], problems[-1])]},
        table=_rival_table(best, problems, algos),
        notes=["† The best setting is at an end of its range, such as the paper's limit on SGD's step."],
    )


def _best_in_tuning(rows: pd.DataFrame) -> pd.Series:
    """The row with the least risk on the tuning trials, which are not the trials that are reported."""
    return rows.iloc[int(np.nanargmin(rows["tuning_risk"]))]


def _risk_text(row: pd.Series) -> str:
    return number(row["risk"], row["risk_se"])


def _limits_panels(ridge: pd.DataFrame, gd: pd.DataFrame) -> list[Panel]:
    by_penalty = Series("ridge", ridge["value"] * SAMPLED_N, ridge["risk"], colour=1, se=ridge["risk_se"])
    by_step = Series("GD, best stopping time", _OVERSHOOT, gd["risk"], colour=0, se=gd["risk_se"])
    return [
        Panel("penalty × n", "excess risk", [by_penalty], log=(False, True)),
        Panel("step × ‖XXᵀ‖/n", "excess risk", [by_step], log=(False, True)),
    ]


def _limits_section(rows: pd.DataFrame) -> Section:
    is_ridge = rows["algo"] == _SIGNED_RIDGE
    ridge = rows[is_ridge].astype({"value": float})  # The value is the penalty.
    gd = rows[~is_ridge & rows["best"].eq(True)]  # A row for each step of _OVERSHOOT. The value is the stopping time.

    best_ridge = _best_in_tuning(ridge)
    best_nonnegative = _best_in_tuning(ridge[ridge["value"] >= 0])
    best_gd, plain_gd = _best_in_tuning(gd), gd.iloc[0]
    best_step = best_gd["algo"].removeprefix("gd at ")
    return Section(
        "open_limits",
        "Open questions: negative ridge and oscillating GD",
        finding=f"On the {_QUIET} at n = {SAMPLED_N}, the best penalty tried is {best_ridge['value']:.2g}, with the "
        f"risk {_risk_text(best_ridge)} against {_risk_text(best_nonnegative)} for λ ≥ 0. "
        f"The best step tried is {best_step}, stopped at t = {float(best_gd['value']):g}, "
        f"with {_risk_text(best_gd)} against {_risk_text(plain_gd)} at 1/gram.",
        figures={"open_limits": _limits_panels(ridge, gd)},
    )


def _design_panel(problem: str, worst: pd.DataFrame) -> Panel:
    series = [
        Series(str(design), part["n"], part["ratio"], colour)
        for colour, (design, part) in enumerate(worst.groupby("design"))
    ]
    return Panel("n", "worst risk / Gaussian form", series, problem, log=(True, False))


def _design_section(rows: pd.DataFrame) -> Section:
    ratios = rows.assign(ratio=rows["risk"] / rows["gaussian_form"])
    worst = ratios.groupby(["problem", "design", "n"])["ratio"].max()  # Over the stopping times.
    panels = [_design_panel(str(problem), part) for problem, part in worst.reset_index().groupby("problem")]
    found = ", ".join(f"{ratio:.3g} for {design}" for design, ratio in worst.groupby("design").max().items())
    return Section(
        "open_design",
        "Open question: Theorem 4.3's Gaussian form for other designs",
        finding=f"Over t ≤ {_DESIGN_STEPS_PER_N}n and n ≤ {max(_DESIGN_N)}, with no noise, the worst ratio of GD's "
        f"risk to the Gaussian form is {found} data.",
        figures={"open_design": panels},
    )


def sections(rows: pd.DataFrame) -> list[Section]:
    builders = {"rivals": _rival_section, "limits": _limits_section, "design": _design_section}
    return [build(rows[rows["question"] == question]) for question, build in builders.items()]
