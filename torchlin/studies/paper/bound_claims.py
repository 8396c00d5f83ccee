"""The claims that a risk is bounded: Propositions 2.1 and 2.2, Theorems 3.1, 4.1 and 4.3, Appendix A, Example 1."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from torchlin.report.charts import Panel, Series
from torchlin.studies.paper.rules import BOUNDED, CONTRADICTED, REPRODUCED, Claim, Finding, bounded, weakest
from torchlin.theory.predict_filter import ROUNDING


def trusted(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[~rows["note"].fillna("").astype(str).str.contains(ROUNDING, regex=False)]


def _bounds(names: tuple[str, ...], rows: pd.DataFrame) -> Finding:
    verdicts, evidence, panels, sentences = [], {}, [], []
    for name in names:
        held = trusted(rows[rows[f"{name}_applies"].eq(True)])
        lower = "lower" in name
        ratio = held[name] / held["risk"] if lower else held["risk"] / held[name]
        what = "bound/risk" if lower else "risk/bound"
        verdict, evidence[name], panel = bounded(held.assign(ratio=ratio), f"worst {what}", f"{name}, up to constants")
        verdicts.append(verdict)
        panels.append(panel)
        sentences.append(
            f"Over {len(held)} settings, {name} needs c_{{1}} = {evidence[name]['constant']:.3g}, and its "
            f"worst {what} changes by a factor of {evidence[name]['growth']:.3g} from small to large n."
        )
    rule = f"The ratios are taken wherever the bound applies, with c_{{2}} = c_{{3}} = 1. {BOUNDED}"
    return Finding(weakest(verdicts), rule, " ".join(sentences), evidence, panels)


def _sgd_bounds(rows: pd.DataFrame) -> Finding:
    found = _bounds(("sgd_upper", "sgd_lower"), rows[rows["measurement"] == "survey"])
    floor = rows[rows["measurement"] == "log_base"].assign(ratio=rows["risk"] / rows["expression"])
    natural, binary = floor[floor["log_base"] != 2], floor[floor["log_base"] == 2]
    series = [
        Series("natural log, as in torchlin", natural["n"], natural["ratio"], 1, "--"),
        Series("log to base 2", binary["n"], binary["ratio"], 0, "--"),
    ]
    last = {"natural": natural["ratio"].iloc[-1], "base_2": binary["ratio"].iloc[-1]}
    sentence = (
        " The paper doesn't give the base of log n, and it matters. With natural logarithms the last step is "
        "η·n^{−0.69}, not η/n, and its noise outweighs D/N at very large n where D is small. On the isotropic "
        f"problem at n = 10^{{26}}, the risk is {last['natural']:.3g} times σ^{{2}}D/N; with base 2, "
        f"{last['base_2']:.3g} times."
    )
    panel = Panel("n", "risk / (σ²D/N)", series, "isotropic, η = 1/(4 tr Σ)")
    return replace(
        found,
        sentence=found.sentence + sentence,
        evidence=found.evidence | {"isotropic_by_log_base": last},
        panels=[*found.panels, panel],
    )


def _fixed_design(rows: pd.DataFrame) -> Finding:
    ratio = rows["risk"] / rows["expression"]
    rows = rows.assign(ratio=np.maximum(ratio, 1 / ratio))
    parts = {
        algo: bounded(rows[rows["algo"] == algo], "worst factor between risk and expression", algo)
        for algo in ("ridge", "gd")
    }
    evidence = {algo: part[1] for algo, part in parts.items()}
    sentence = (
        f"The expressions are within a factor of {evidence['ridge']['constant']:.3g} of ridge's risk, "
        f"and {evidence['gd']['constant']:.3g} of GD's."
    )
    rule = f"The ratio is the larger of risk/expression and its inverse, for spectra of rank n. {BOUNDED}"
    return Finding(weakest(p[0] for p in parts.values()), rule, sentence, evidence, [p[2] for p in parts.values()])


def _example(rows: pd.DataFrame, violators: tuple[str, ...] = ("polylog", "spike")) -> Finding:
    constants = rows.pivot(index="n", columns="problem", values="assumption_3")
    growth = constants.iloc[-1] / constants.iloc[-3]
    agrees = [growth[name] >= 2 if name in violators else growth[name] <= 1.1 for name in map(str, constants)]
    series = [Series(str(name), constants.index**2, constants[name], colour) for colour, name in enumerate(constants)]
    return Finding(
        REPRODUCED if all(agrees) else CONTRADICTED,
        "From d = 10^{16} to 10^{64}, σ_{λ} must grow at most 10% for a spectrum that satisfies the assumption, "
        "and at least double for one that violates it. It is taken over τ ≥ 1/λ_{1}, since below that the count is 0.",
        "At d = 10^{64}: " + "; ".join(f"{name}, σ_{{λ}} = {constants[name].iloc[-1]:.3g}" for name in constants) + ".",
        {name: {"constant": constants[name].iloc[-1], "growth": growth[name]} for name in map(str, constants)},
        [
            Panel("d = n²", "Assumption 3's constant", [s for s in series if s.label != "spike"]),
            Panel("d = n²", "Assumption 3's constant", [s for s in series if s.label == "spike"]),
        ],
    )


_RIDGE_TYPE = "λ̃^{2}‖w*‖^{2}_{Σ^{−1}, head} + ‖w*‖^{2}_{Σ, tail} + σ^{2}D/n"


def _claim(title: str, statement: str, *names: str) -> Claim:
    return Claim(title, statement, ("survey",), partial(_bounds, names))


CLAIMS = {
    "proposition_2_1": _claim(
        "Proposition 2.1: ridge's bounds",
        f"Up to constants, ridge's risk is {_RIDGE_TYPE}, where λ̃ = λ + Σ_{{i>k*}} λ_{{i}}/n.",
        "ridge_upper",
        "ridge_lower",
    ),
    "proposition_2_2": Claim(
        "Proposition 2.2: SGD's bounds",
        "Up to constants, SGD's risk is at least ‖Π_{t}(I − η_{t}Σ)w*‖^{2}_{Σ} + σ^{2}D/N, with N = n/log n, "
        "and at most that plus ‖w*‖^{2}_{Σ} D/N.",
        ("survey", "log_base"),
        _sgd_bounds,
    ),
    "theorem_3_1": _claim(
        "Theorem 3.1: a ridge-type upper bound for GD",
        f"Up to constants, GD's risk is at most {_RIDGE_TYPE}, which is ridge's bound at λ = 1/(ηt).",
        "gd_upper_ridge_type",
    ),
    "theorem_4_1": _claim(
        "Theorem 4.1: a lower bound for GD",
        "Up to constants, GD's risk is at least the bias of least squares plus the variance of ridge at λ = 1/(ηt).",
        "gd_lower",
    ),
    "theorem_4_3": _claim(
        "Theorem 4.3: an SGD-type upper bound for GD",
        "For t ≤ bn, up to constants, GD's risk is at most a bias that decays exponentially in the head, plus "
        "σ^{2}D/n, plus an effective variance of order D/n + (D_{1}/n)^{2}.",
        "gd_upper_sgd_type",
    ),
    "example_1": Claim(
        "Example 1: which spectra decay fast and continuously",
        "Exponential and polynomial spectra satisfy Assumption 3, and polylogarithmic and spike spectra violate it.",
        ("spectra",),
        _example,
    ),
    "appendix_a": Claim(
        "Appendix A: fixed design",
        "In fixed design, Theorems A.1 and A.2 give the risks of ridge and GD up to constants.",
        ("fixed_design",),
        _fixed_design,
    ),
}
