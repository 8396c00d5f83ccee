"""The claims about rates on the power law: Proposition 5.1, Corollaries 5.2 to 5.4, Table 2, Figure 1."""

from functools import partial

import numpy as np
import pandas as pd

from torchlin.report.charts import Panel, Series
from torchlin.studies import exponents
from torchlin.studies.paper.measurements import INSIDE, A
from torchlin.studies.paper.rules import CLOSE, CONTRADICTED, REPRODUCED, Claim, Finding, close

ALGOS = {"gd": "GD", "ridge": "ridge", "sgd": "SGD"}
_HOW = (
    "Exponents are fitted to predicted risks at n = 10^{10}, 10^{13} and 10^{16}, with a = 2; SGD's against "
    "N = n/log n."
)
_R = np.linspace(0, 2, 401)


def measured(rows: pd.DataFrame) -> pd.DataFrame:
    """Exponents by r and algorithm."""
    fitted: dict[str, dict[float, float]] = {}
    for (algo, r), best in rows[rows["best"].eq(True)].groupby(["algo", "r"]):
        n = best["n"].to_numpy()
        size = n / np.log(n) if str(algo).startswith("sgd") else n
        fitted.setdefault(str(algo), {})[r] = exponents.fit(size.tolist(), [[risk] for risk in best["risk"]])[0]
    return pd.DataFrame(fitted).sort_index()


def _gaps(fitted: pd.DataFrame, column: str) -> pd.Series:
    values = fitted[column] if column in ALGOS else fitted[column].dropna()
    return values - [exponents.claimed(column.partition(",")[0], A, r) for r in values.index]


def _panel(series: list[Series], ylabel: str = "exponent of 1/n in the risk") -> Panel:
    return Panel("source condition r  (a = 2)", ylabel, series, log=(False, False))


def _minimax_line() -> Series:
    return Series("minimax", _R, [exponents.minimax(A, r) for r in _R], 6, ":", False)


def _series(fitted: pd.DataFrame, algo: str) -> list[Series]:
    colour, name = list(ALGOS).index(algo), ALGOS[algo]
    return [
        Series(f"{name}, the paper's", _R, [exponents.claimed(algo, A, r) for r in _R], colour, "--", False),
        Series(f"{name}, measured", fitted.index, fitted[algo], colour, "", size=(4.5, 8, 10)[colour]),
    ]


def _corollary(algo: str, rows: pd.DataFrame) -> Finding:
    fitted, given = measured(rows), f"{algo}, prescribed"
    tuned, prescribed = _gaps(fitted, algo).abs(), (-_gaps(fitted, given)).clip(lower=0)
    series = [
        *_series(fitted, algo),
        Series("with the corollary's setting", fitted.index, fitted[given], 6, "", "+"),
    ]
    return Finding(
        close([*tuned, *prescribed]),
        f"{_HOW} They are compared with the corollary's, both tuned and with its own setting where it gives "
        f"one. That setting runs on a member of the class, with the energies of r + {INSIDE}, and as its rate "
        f"is an upper bound, only a shortfall is a gap. {CLOSE}",
        f"The largest gap is {tuned.max():.2g} tuned, and {prescribed.max():.2g} with the corollary's setting.",
        {
            "tuned": fitted[algo].to_dict(),
            "prescribed": fitted[given].dropna().to_dict(),
            "largest_gap": max(*tuned, *prescribed),
        },
        [_panel([*series, _minimax_line()])],
    )


def _minimax(rows: pd.DataFrame) -> Finding:
    fitted = measured(rows)
    excess = fitted.sub([exponents.minimax(A, r) for r in fitted.index], axis=0)
    bayes, faster = excess["bayes"].abs().max(), excess[list(ALGOS)].max().max()
    series = [_minimax_line(), Series("Bayes estimator", fitted.index, fitted["bayes"], 4, "")]
    series.append(Series("fastest of GD, ridge and SGD", fitted.index, fitted[list(ALGOS)].max(axis=1), 0, "", "+"))
    return Finding(
        close([bayes, faster]),
        "No estimator beats the Bayes estimator on average over its prior, here Gaussian with the power law's "
        "energies, "
        f"which lie a logarithm outside the class. {_HOW} One gap is the Bayes exponent's distance from the "
        "minimax one, "
        f"and the other is how far any tuned algorithm exceeds it. {CLOSE}",
        f"The Bayes exponent is within {bayes:.2g} of the minimax one, and no algorithm exceeds that by more "
        f"than {max(faster, 0):.2g}.",
        {"bayes": fitted["bayes"].to_dict(), "largest_gap": bayes, "largest_excess": faster},
        [_panel(series)],
    )


def _table(rows: pd.DataFrame) -> Finding:
    fitted = measured(rows)[list(ALGOS)]
    r = fitted.index.to_numpy()
    shortfall = -fitted.sub([exponents.minimax(A, each) for each in r], axis=0)
    claimed = pd.DataFrame({"gd": r >= 0, "ridge": r <= 1, "sgd": r >= (A - 1) / (2 * A)}, index=fitted.index)
    optimal = shortfall <= 0.02
    found = {algo: r[optimal[algo]].tolist() for algo in ALGOS}
    return Finding(
        REPRODUCED if optimal.equals(claimed) else CONTRADICTED,
        f"{_HOW} An algorithm counts as optimal within 0.02 of the minimax exponent. Reproduced if that agrees with "
        "the table at every r measured, and contradicted otherwise.",
        "; ".join(
            f"{ALGOS[algo]} is optimal at r = {', '.join(f'{x:g}' for x in at) or 'none'}" for algo, at in found.items()
        ),
        {"optimal_at": found},
        [
            _panel(
                [Series(ALGOS[algo], r, shortfall[algo], c) for c, algo in enumerate(ALGOS)],
                "minimax exponent − measured exponent",
            )
        ],
    )


def _figure(rows: pd.DataFrame) -> Finding:
    fitted = measured(rows)
    gaps = pd.concat([_gaps(fitted, algo).abs() for algo in ALGOS])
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


_RATE = "^{−2ar/(1+2ar)}"
CLAIMS = {
    name: Claim(title, statement, ("rates",), judge)
    for name, title, statement, judge in (
        (
            "proposition_5_1",
            "Proposition 5.1: the minimax rate",
            f"On the (a, r) power-law class, no estimator's risk falls faster than n{_RATE}.",
            _minimax,
        ),
        (
            "corollary_5_2",
            "Corollary 5.2: ridge's rates",
            f"Ridge attains n{_RATE} for r ≤ 1, and saturates at n^{{−2a/(1+2a)}} beyond.",
            partial(_corollary, "ridge"),
        ),
        (
            "corollary_5_3",
            "Corollary 5.3: SGD's rates",
            f"SGD attains N{_RATE} for r ≥ (a − 1)/(2a), and only N^{{−2r}} below.",
            partial(_corollary, "sgd"),
        ),
        (
            "corollary_5_4",
            "Corollary 5.4: GD's rates",
            f"GD attains n{_RATE} for every r ≥ 0.",
            partial(_corollary, "gd"),
        ),
        (
            "table_2",
            "Table 2: where each algorithm is optimal",
            "GD is minimax optimal for all r, ridge for r ≤ 1, and SGD for r ≥ (a − 1)/(2a).",
            _table,
        ),
        (
            "figure_1",
            "Figure 1: all the rates",
            "GD follows the minimax exponent, which SGD leaves at small r and ridge at large r.",
            _figure,
        ),
    )
}
