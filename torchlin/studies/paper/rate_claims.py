"""The claims about rates on the power law: Proposition 5.1, Corollaries 5.2 to 5.4, Table 2, Figure 1."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from torchlin.report.content import Panel, Series
from torchlin.studies import exponents
from torchlin.studies.paper.measurements import CRITICAL, INSIDE, NATURAL, STEEP, A
from torchlin.studies.paper.rules import CLOSE, CONTRADICTED, REPRODUCED, Claim, Finding, Statement, close, weakest

ALGOS = {"gd": "GD", "ridge": "ridge", "sgd": "SGD"}
_HOW = (
    "Exponents are fitted to predicted risks at the last three of n = 10^{10}, 10^{20}, 10^{30} and 10^{40} at which "
    "the prediction holds; SGD's against N = n/log n."
)
_R = np.linspace(0, 2, 401)


def _measured(rows: pd.DataFrame, a: float = A) -> pd.DataFrame:
    """Exponents by r and algorithm."""
    fitted: dict[str, dict[float, float]] = {}
    for (algo, r), best in rows[rows["best"].eq(True) & (rows["a"] == a)].groupby(["algo", "r"]):
        n, risk = best["n"].to_numpy()[-3:], best["risk"].tolist()[-3:]
        size = n / np.log(n) if str(algo).startswith("sgd") else n
        fitted.setdefault(str(algo), {})[r] = exponents.fit(size.tolist(), risk)[0]
    return pd.DataFrame(fitted).sort_index()


def _gaps(fitted: pd.Series, algo: str, a: float = A) -> pd.Series:
    return fitted - [exponents.claimed(algo, a, r) for r in fitted.index]


def _panel(series: list[Series], a: float = A, ylabel: str = "exponent of 1/n in the risk") -> Panel:
    return Panel(f"source condition r  (a = {a:g})", ylabel, series, log=(False, False))


def _minimax_line(a: float = A) -> Series:
    return Series("minimax", _R, [exponents.minimax(a, r) for r in _R], 6, ":", False)


def _series(fitted: pd.DataFrame, algo: str, a: float = A) -> list[Series]:
    colour, name = list(ALGOS).index(algo), ALGOS[algo]
    return [
        Series(f"{name}, the paper's", _R, [exponents.claimed(algo, a, r) for r in _R], colour, "--", False),
        Series(f"{name}, fitted", fitted.index, fitted[algo], colour, "", size=(4.5, 8, 10)[colour]),
    ]


def _corollary(rows: pd.DataFrame, algo: str, shift: float = 0, a: float = A) -> Finding:
    fitted = _measured(rows, a)
    given = fitted[f"{algo}, prescribed"].dropna()
    tuned = (_gaps(fitted[algo], algo, a) - shift).abs()
    prescribed = (shift - _gaps(given, algo, a)).clip(lower=0)
    series = [*_series(fitted, algo, a), Series("with the corollary's setting", given.index, given, 6, "", "+")]
    return Finding(
        close([*tuned, *prescribed]),
        f"{_HOW} They are compared with the corollary's, both tuned and with its own setting where it gives "
        f"one. That setting runs on a member of the class, with the energies of r + {INSIDE}, and as its rate "
        f"is an upper bound, only a shortfall is a gap. {CLOSE}",
        f"At a = {a:g}, the largest gap is {tuned.max():.2g} tuned, and {prescribed.max():.2g} with the corollary's "
        "setting.",
        {"tuned": fitted[algo].to_dict(), "prescribed": given.to_dict(), "largest_gap": max(*tuned, *prescribed)},
        [_panel([*series, _minimax_line(a)], a)],
    )


def _sgd_corollary(rows: pd.DataFrame, algo: str, shift: float = 0) -> Finding:
    """Also on a steep spectrum, where the base of the logarithm decides it."""
    mild, steep = (_corollary(rows, algo, shift, a) for a in (A, STEEP))
    critical = _measured(rows, STEEP).loc[CRITICAL]
    binary, natural = critical["sgd, prescribed"], critical[f"{NATURAL}, prescribed"]
    bases = (
        f" With natural logarithms it fails there: at r = 5/12 the corollary's setting has the exponent {natural:.3f}, "
        f"where base 2 has {binary:.3f} and the corollary {exponents.minimax(STEEP, CRITICAL):.3f}."
    )
    marked = Series("that setting with natural logarithms", [CRITICAL], [natural], 1, "", "x", size=7)
    return replace(
        mild,
        verdict=weakest([mild.verdict, steep.verdict]),
        sentence=f"{mild.sentence} {steep.sentence}{bases * (shift == 0)}",
        evidence=mild.evidence | {"a_6": steep.evidence | {"by_log_base": {"base_2": binary, "natural": natural}}},
        panels=[*mild.panels, _panel([*steep.panels[0].series, marked], STEEP)],
    )


def _minimax(rows: pd.DataFrame, shift: float = 0) -> Finding:
    fitted = _measured(rows)
    excess = fitted.sub([exponents.minimax(A, r) + shift for r in fitted.index], axis=0)
    bayes, faster = excess["bayes"].abs().max(), excess[list(ALGOS)].max().max()
    series = [_minimax_line(), Series("Bayes estimator", fitted.index, fitted["bayes"], 4, "")]
    series.append(Series("fastest of GD, ridge and SGD", fitted.index, fitted[list(ALGOS)].max(axis=1), 0, "", "+"))
    return Finding(
        close([bayes, faster]),
        "No estimator beats the Bayes estimator on average over its prior, here Gaussian with the power law's "
        f"energies, which lie a logarithm outside the class. {_HOW} One gap is the Bayes exponent's distance from the "
        f"claimed one, and the other is how far any tuned algorithm exceeds it. {CLOSE}",
        f"The Bayes exponent is within {bayes:.2g} of the claimed one, and the algorithms exceed that by at most "
        f"{max(faster, 0):.2g}.",
        {"bayes": fitted["bayes"].to_dict(), "largest_gap": bayes, "largest_excess": faster},
        [_panel(series)],
    )


def _table(rows: pd.DataFrame, optimal_for: Mapping[str, tuple[float, float]]) -> Finding:
    fitted = _measured(rows)[list(ALGOS)]
    r = fitted.index.to_numpy()
    shortfall = -fitted.sub([exponents.minimax(A, each) for each in r], axis=0)
    found = {algo: r[shortfall[algo] <= 0.02].tolist() for algo in ALGOS}
    claimed = {algo: r[(low <= r) & (r <= high)].tolist() for algo, (low, high) in optimal_for.items()}
    listed = (
        f"{ALGOS[algo]} is optimal at r = {', '.join(f'{x:g}' for x in at) or 'none'}" for algo, at in found.items()
    )
    series = [Series(ALGOS[algo], r, shortfall[algo], colour) for colour, algo in enumerate(ALGOS)]
    return Finding(
        REPRODUCED if found == claimed else CONTRADICTED,
        f"{_HOW} An algorithm counts as optimal within 0.02 of the minimax exponent. Reproduced if that agrees with "
        "the table at every r measured, and contradicted otherwise.",
        "; ".join(listed) + ".",
        {"optimal_at": found},
        [_panel(series, ylabel="minimax exponent − measured exponent")],
    )


def _figure(rows: pd.DataFrame, curve_of: Mapping[str, str]) -> Finding:
    fitted = _measured(rows)
    gaps = pd.concat([_gaps(fitted[algo], curve).abs() for algo, curve in curve_of.items()])
    table = [["r", *(f"{name} (the paper's)" for name in ALGOS.values())]]
    table += [
        [f"{r:g}", *(f"{fitted[a][r]:.3f} ({exponents.claimed(a, A, r):.3f})" for a in ALGOS)] for r in fitted.index
    ]
    return Finding(
        close(gaps),
        f"{_HOW} Each tuned algorithm's is compared with the figure's. {CLOSE}",
        f"The largest of the {len(gaps)} gaps is {gaps.max():.2g}.",
        {"exponents": fitted[list(ALGOS)].to_dict(), "largest_gap": gaps.max()},
        [_panel([series for algo in ("sgd", "ridge", "gd") for series in _series(fitted, algo)])],
        table,
    )


def _attains(algo: str, text: str) -> tuple[Statement, Statement]:
    faster = Statement(f"Each of {ALGOS[algo]}'s exponents is 0.1 larger.", {"algo": algo, "shift": 0.1})
    return Statement(text, {"algo": algo}), faster


_RATE = "^{−2ar/(1+2ar)}"
_OPTIMAL = {"gd": (0, math.inf), "ridge": (0, 1), "sgd": ((A - 1) / (2 * A), math.inf)}
_OWN = {algo: algo for algo in ALGOS}

CLAIMS = {
    "proposition_5_1": Claim(
        "Proposition 5.1: the minimax rate",
        ("rates",),
        _minimax,
        Statement(f"On the (a, r) power-law class, no estimator's risk falls faster than n{_RATE}.", {}),
        Statement("The minimax exponent is 0.1 smaller.", {"shift": -0.1}),
    ),
    "corollary_5_2": Claim(
        "Corollary 5.2: ridge's rates",
        ("rates",),
        _corollary,
        *_attains("ridge", f"Ridge attains n{_RATE} for r ≤ 1, and saturates at n^{{−2a/(1+2a)}} beyond."),
    ),
    "corollary_5_3": Claim(
        "Corollary 5.3: SGD's rates",
        ("rates", "steep_rates"),
        _sgd_corollary,
        *_attains("sgd", f"SGD attains N{_RATE} for r ≥ (a − 1)/(2a), and only N^{{−2r}} below."),
    ),
    "corollary_5_4": Claim(
        "Corollary 5.4: GD's rates", ("rates",), _corollary, *_attains("gd", f"GD attains n{_RATE} for every r ≥ 0.")
    ),
    "table_2": Claim(
        "Table 2: where each algorithm is optimal",
        ("rates",),
        _table,
        Statement(
            "GD is minimax optimal for all r, ridge for r ≤ 1, and SGD for r ≥ (a − 1)/(2a).", {"optimal_for": _OPTIMAL}
        ),
        Statement("Ridge is optimal for all r too.", {"optimal_for": _OPTIMAL | {"ridge": (0, math.inf)}}),
    ),
    "figure_1": Claim(
        "Figure 1: all the rates",
        ("rates",),
        _figure,
        Statement(
            "GD follows the minimax exponent, which SGD leaves at small r and ridge at large r.", {"curve_of": _OWN}
        ),
        Statement("The curves of GD and ridge are swapped.", {"curve_of": _OWN | {"gd": "ridge", "ridge": "gd"}}),
    ),
}
