"""The claims that one algorithm beats another: Theorems 3.2, 4.2 and 4.4, and Table 1."""

import math
from functools import partial

import numpy as np
import pandas as pd

from torchlin.report.charts import Panel, Series
from torchlin.studies import exponents
from torchlin.studies.compare import paired_ratio
from torchlin.studies.paper.measurements import MILD, PROBLEMS
from torchlin.studies.paper.rules import BOUNDED, CLOSE, Claim, Finding, bounded, close, graded, weakest

_NOISY = tuple(label for label, problem in PROBLEMS.items() if problem.noise_var)
_FAST = tuple(label for label in _NOISY if label.startswith(("power", "exponential")))


def _tuned(rows: pd.DataFrame, measurement: str) -> pd.DataFrame:
    best = rows[(rows["measurement"] == measurement) & rows["best"].eq(True)]
    return best.pivot_table(index=["problem", "n"], columns="algo", values="risk").reset_index()


def _dominates(rival: str, problems: tuple[str, ...], rows: pd.DataFrame) -> Finding:
    risks = _tuned(rows, "survey").loc[lambda table: table["problem"].isin(problems)]
    verdict, evidence, panel = bounded(risks.assign(ratio=risks["gd"] / risks[rival]), f"tuned GD / tuned {rival}")
    sentence = f"Tuned GD's risk is at most {evidence['constant']:.3g} times tuned {rival}'s."
    return Finding(
        verdict, f"The ratio is tuned GD's risk over tuned {rival}'s. {BOUNDED}", sentence, evidence, [panel]
    )


def _exponent(n: pd.Series, values: pd.Series) -> float:
    return exponents.fit(n.tolist(), [[value] for value in values])[0]


def _hard_example(rows: pd.DataFrame, gd_exponent: float = 0.2, sgd_exponent: float = 1.0) -> Finding:
    hard = _tuned(rows, "spike").loc[lambda table: table["problem"] == "spike"]
    late = hard.tail(3)
    gd, sgd = _exponent(late["n"], late["gd"]), _exponent(late["n"] / np.log(late["n"]), late["sgd"])
    crossover = rows.loc[rows["crossover"].eq(True), "n"].min() if "crossover" in rows else math.nan
    constant = hard["sgd"].iloc[-1] / (math.log(hard["n"].iloc[-1]) / hard["n"].iloc[-1]) ** sgd_exponent

    mild = {algo: rows[(rows["problem"] == MILD) & (rows["algo"] == algo)] for algo in ("gd", "sgd")}
    ratio, se = paired_ratio(mild["gd"]["risks"].iloc[-1], mild["sgd"]["risks"].iloc[-1])
    names = {"gd": ("GD, best stopping time", 0), "sgd": ("SGD, η = 1/(4 tr Σ)", 2)}
    predicted = [Series(label, hard["n"], hard[algo], colour) for algo, (label, colour) in names.items()]
    predicted.append(
        Series(
            "crossover",
            [crossover],
            hard.loc[hard["n"] == crossover, "gd"].tolist() or [math.nan],
            4,
            "",
            "*",
        )
    )
    trained = [
        Series(label, mild[a]["n"], mild[a]["risk"], colour, se=mild[a]["risk_se"])
        for a, (label, colour) in names.items()
    ]
    return Finding(
        weakest(
            [
                close([gd - gd_exponent, sgd_exponent - sgd]),
                graded(constant, 10, 100),
                graded(1 - ratio, -3 * se, 3 * se),
            ]
        ),
        f"From n = 10^{{36}} to 10^{{40}}, the gaps are how far GD's exponent is above 0.2 and SGD's, against "
        f"N, below 1. {CLOSE} "
        "SGD's risk at 10^{40} must also be at most 10·log n/n, and on the milder spike trained SGD must win "
        "by three standard errors.",
        f"On the paper's spike, SGD first overtakes GD at n = {crossover:.2g}. GD's exponent is {gd:.3f}. "
        f"SGD's is {sgd:.2f}, as its bias is still vanishing, and its risk at 10^{{40}} is {constant:.2g}·log n/n. "
        f"On the milder spike at n = 1024, GD's risk is {ratio:.0f} ± {se:.0f} times SGD's.",
        {
            "crossover": crossover,
            "gd_exponent": gd,
            "sgd_exponent": sgd,
            "sgd_constant": constant,
            "mild_ratio": ratio,
            "mild_ratio_se": se,
        },
        [
            Panel("n", "excess risk", predicted, "The paper's spike, predicted"),
            Panel("n", "excess risk", trained, "α = 0.25 with no noise, trained"),
        ],
    )


def _table(rows: pd.DataFrame) -> Finding:
    series, slopes = [], {}
    for colour, (measurement, problem, loser, winner) in enumerate(
        [
            ("survey", "power law, r=2", "ridge", "gd"),
            ("survey", "power law, r=0.1", "sgd", "gd"),
            ("spike", "spike", "gd", "sgd"),
        ]
    ):
        risks = _tuned(rows, measurement).groupby("problem").get_group(problem)
        ratio, label = risks[loser] / risks[winner], f"{loser}/{winner} on the {problem}"
        slopes[label] = -_exponent(risks["n"].tail(2), ratio.tail(2))
        series.append(Series(label, risks["n"], ratio, colour))
    halves = _dominates("ridge", _NOISY, rows), _dominates("sgd", _FAST, rows)
    return Finding(
        weakest([*(half.verdict for half in halves), *(graded(-slope, -0.05, -0.02) for slope in slopes.values())]),
        "Theorems 3.2 and 4.4 must pass their rules, and each of the three ratios must grow like a power of n "
        "between the "
        "two largest n: reproduced from n^{0.05}, contradicted up to n^{0.02}.",
        "; ".join(f"{label} grows like n^{{{slope:.2f}}}" for label, slope in slopes.items()) + ".",
        {"growth_exponents": slopes, "theorem_3_2": halves[0].verdict, "theorem_4_4": halves[1].verdict},
        [Panel("n", "ratio of risks", series[:2]), Panel("n", "ratio of risks", series[2:])],
    )


CLAIMS = {
    "theorem_3_2": Claim(
        "Theorem 3.2: GD is no worse than ridge",
        "At a bounded signal-to-noise ratio, some stopping time brings GD within a constant factor of ridge at "
        "any λ ≥ 0.",
        ("survey",),
        partial(_dominates, "ridge", _NOISY),
    ),
    "theorem_4_2": Claim(
        "Theorem 4.2: a hard example for GD",
        "On the spike with d = n^{2}, GD's risk is Ω(n^{−0.2}) at every stopping time, while SGD's is O(log n/n).",
        ("spike",),
        _hard_example,
    ),
    "theorem_4_4": Claim(
        "Theorem 4.4: GD is no worse than SGD on fast spectra",
        "Under Assumption 3, some stopping time brings GD within a constant factor of SGD at any η ≤ 1/(4 tr Σ).",
        ("survey",),
        partial(_dominates, "sgd", _FAST),
    ),
    "table_1": Claim(
        "Table 1: who dominates whom",
        "GD dominates ridge, is incomparable with SGD, and dominates SGD where the spectrum decays fast and "
        "continuously.",
        ("survey", "spike"),
        _table,
    ),
}
