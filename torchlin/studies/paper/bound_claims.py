"""The claims that a risk is bounded: Propositions 2.1 and 2.2, Theorems 3.1, 4.1 and 4.3, Appendix A, Example 1."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchlin.report.content import Panel, Series
from torchlin.studies.paper.measurements import NATURAL
from torchlin.studies.paper.rules import BOUNDED, CONTRADICTED, REPRODUCED, Claim, Finding, Statement, bounded, together

# Example 1's rule: the factor by which Assumption 3's constant may grow if it is bounded, and must grow if it isn't.
_SATISFIED_GROWTH, _VIOLATED_GROWTH = 1.1, 2


def _bound(rows: pd.DataFrame, name: str, is_lower: bool, without: str | None) -> Finding:
    """Judge whether the bound `name` holds up to a constant, with its term `without` left out."""
    # Where the tuned setting is lost in rounding, the settings that are left say little.
    has_best = rows["best"].eq(True).groupby([rows["problem"], rows["n"], rows["algo"]]).transform("any")
    applicable = rows[has_best & rows[f"{name}_applies"].eq(True)]
    terms = [column for column in applicable if str(column).startswith(f"{name}.")]
    kept_terms = [term for term in terms if term != f"{name}.{without}"]
    bound, risk = applicable[kept_terms].sum(axis=1), applicable["risk"]
    title = f"{name}, without its factor c₁"
    if is_lower:
        return bounded(applicable.assign(ratio=bound / risk), "terms/risk", title)
    return bounded(applicable.assign(ratio=risk / bound), "risk/terms", title)


def _bounds(
    rows: pd.DataFrame, upper: str | None = None, lower: str | None = None, without: str | None = None
) -> Finding:
    """Judge an upper bound, a lower bound or both, on the survey."""
    rows = rows[rows["measurement"] == "survey"]
    found = {name: _bound(rows, name, name == lower, without) for name in (upper, lower) if name}
    return together(
        found,
        "The ratios are taken at every setting tried where the bound applies. They have the sum of its terms, and so "
        f"tell how large the factor c_{{1}} must be. c_{{2}} and c_{{3}} are the measured ones. {BOUNDED}",
    )


def _sgd_bounds(rows: pd.DataFrame, **terms: Any) -> Finding:
    """Judge Proposition 2.2. The paper's statement, unlike the control, also gets the remark on logarithms."""
    found = _bounds(rows, **terms)
    is_control = "without" in terms
    return found if is_control else _with_log_bases(found, rows)


def _with_log_bases(found: Finding, rows: pd.DataFrame) -> Finding:
    """Add how far SGD's risk exceeds the bound's variance σ²D/N with each base. The verdict stays as it is."""
    isotropic = rows[rows["measurement"] == "log_base"].assign(ratio=rows["risk"] / rows["sgd_upper.variance"])
    natural = isotropic[isotropic["algo"] == NATURAL]
    binary = isotropic[isotropic["algo"] == "sgd"]
    series = [
        Series("natural log", natural["n"], natural["ratio"], colour=1, line="--"),
        Series("log to base 2", binary["n"], binary["ratio"], colour=0, line="--"),
    ]
    last = {"natural": natural["ratio"].iloc[-1], "base_2": binary["ratio"].iloc[-1]}
    sentence = (
        " With natural logarithms the upper bound fails. The last step is then η·n^{−0.69}, not η/n, and its noise "
        "outweighs D/N at very large n where D is small. On the isotropic problem at n = 10^{26}, the risk is "
        f"{last['natural']:.3g} times σ^{{2}}D/N; with base 2, {last['base_2']:.3g} times."
    )
    return replace(
        found,
        sentence=found.sentence + sentence,
        evidence=found.evidence | {"isotropic_by_log_base": last},
        panels=[*found.panels, Panel("n", "risk / (σ²D/N)", series, "isotropic, η = 1/(4 tr Σ)")],
    )


def _fixed_design(rows: pd.DataFrame, expression: str) -> Finding:
    """Judge whether the risk and the column `expression` are within a constant factor of each other."""
    rows = rows.assign(ratio=np.maximum(rows["risk"] / rows[expression], rows[expression] / rows["risk"]))
    found = {algo: bounded(rows[rows["algo"] == algo], "factor between the two", algo) for algo in ("ridge", "gd")}
    rule = f"The ratio is the larger of risk/expression and its inverse, for spectra of rank n. {BOUNDED}"
    return together({algo: replace(each, sentence=f"the {each.sentence}") for algo, each in found.items()}, rule)


def _example(rows: pd.DataFrame, violators: Sequence[str]) -> Finding:
    """Judge whether Assumption 3's constant grows with d for the spectra in `violators`, and for no others."""
    constants = rows.pivot(index="n", columns="problem", values="assumption_3")
    names = [str(name) for name in constants]
    last = constants.iloc[-1]
    growth = last / constants.iloc[-3]  # From n = 10⁸ to 10³², and d = n².
    violators_grow = all(growth[name] >= _VIOLATED_GROWTH for name in names if name in violators)
    others_stay = all(growth[name] <= _SATISFIED_GROWTH for name in names if name not in violators)
    listed = "; ".join(f"{name}, σ_{{λ}} = {last[name]:.3g}" for name in names)
    return Finding(
        verdict=REPRODUCED if violators_grow and others_stay else CONTRADICTED,
        rule="From d = 10^{16} to 10^{64}, σ_{λ} must grow at most 10% for a spectrum that satisfies the assumption, "
        "and at least double for one that violates it. It is taken over τ ≥ 1/λ_{1}, since below that the count is 0.",
        sentence=f"At d = 10^{{64}}: {listed}.",
        evidence={name: {"constant": last[name], "growth": growth[name]} for name in names},
        panels=_example_panels(constants),
    )


def _example_panels(constants: pd.DataFrame) -> list[Panel]:
    """Assumption 3's constant against d. The spike has a panel of its own."""
    d = constants.index**2
    series = {str(name): Series(str(name), d, constants[name], colour) for colour, name in enumerate(constants)}
    spike = series.pop("spike")
    return [Panel("d = n²", "Assumption 3's constant", group) for group in (list(series.values()), [spike])]


_RIDGE_TYPE = "λ̃^{2}‖w*‖^{2}_{Σ^{−1}, head} + ‖w*‖^{2}_{Σ, tail} + σ^{2}D/n"

CLAIMS = {
    "proposition_2_1": Claim(
        "Proposition 2.1: ridge's bounds",
        ("survey",),
        _bounds,
        Statement(
            f"Up to constants, ridge's risk is {_RIDGE_TYPE}, where λ̃ = λ + Σ_{{i>k*}} λ_{{i}}/n.",
            {"upper": "ridge_upper", "lower": "ridge_lower"},
        ),
        Statement(
            "The upper bound holds without its variance σ^{2}D/n.", {"upper": "ridge_upper", "without": "variance"}
        ),
    ),
    "proposition_2_2": Claim(
        "Proposition 2.2: SGD's bounds",
        ("survey", "log_base"),
        _sgd_bounds,
        Statement(
            "Up to constants, SGD's risk is at least ‖Π_{t}(I − η_{t}Σ)w*‖^{2}_{Σ} + σ^{2}D/N, with N = n/log n, "
            "and at most that plus ‖w*‖^{2}_{Σ} D/N.",
            {"upper": "sgd_upper", "lower": "sgd_lower"},
        ),
        Statement("The upper bound holds without the bias past k*.", {"upper": "sgd_upper", "without": "tail_bias"}),
    ),
    "theorem_3_1": Claim(
        "Theorem 3.1: a ridge-type upper bound for GD",
        ("survey",),
        _bounds,
        Statement(
            f"Up to constants, GD's risk is at most {_RIDGE_TYPE}, which is ridge's bound at λ = 1/(ηt).",
            {"upper": "gd_upper_ridge_type"},
        ),
        Statement("The bound holds without its first term.", {"upper": "gd_upper_ridge_type", "without": "head_bias"}),
    ),
    "theorem_4_1": Claim(
        "Theorem 4.1: a lower bound for GD",
        ("survey",),
        _bounds,
        Statement(
            "Up to constants, GD's risk is at least the bias of least squares plus the variance of ridge at "
            "λ = 1/(ηt).",
            {"lower": "gd_lower"},
        ),
        Statement("It is at least both the bias and the variance of that ridge.", {"lower": "gd_upper_ridge_type"}),
    ),
    "theorem_4_3": Claim(
        "Theorem 4.3: an SGD-type upper bound for GD",
        ("survey",),
        _bounds,
        Statement(
            "For t ≤ bn, up to constants, GD's risk is at most a bias that decays exponentially in the head, plus "
            "σ^{2}D/n, plus an effective variance of order D/n + (D_{1}/n)^{2}.",
            {"upper": "gd_upper_sgd_type"},
        ),
        Statement(
            "The bound holds without its effective variance.",
            {"upper": "gd_upper_sgd_type", "without": "effective_variance"},
        ),
    ),
    "example_1": Claim(
        "Example 1: which spectra decay fast and continuously",
        ("spectra",),
        _example,
        Statement(
            "Exponential and polynomial spectra satisfy Assumption 3, and polylogarithmic and spike spectra "
            "violate it.",
            {"violators": ("polylog", "spike")},
        ),
        Statement("The polylogarithmic spectrum satisfies it too.", {"violators": ("spike",)}),
    ),
    "appendix_a": Claim(
        "Appendix A: fixed design",
        ("fixed_design",),
        _fixed_design,
        Statement(
            "In fixed design, Theorems A.1 and A.2 give the risks of ridge and GD up to constants.",
            {"expression": "expression"},
        ),
        Statement("They do so without their variance terms.", {"expression": "expression_bias"}),
    ),
}
