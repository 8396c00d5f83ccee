"""The verdict on the worst ratios, and what is shown of their problems."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchlin.report.content import Panel, Series
from torchlin.report.tables import number
from torchlin.settings import brief
from torchlin.studies import exponents
from torchlin.studies.worst_case.scoring import MAX_SAMPLED, WorstRow

BOUNDED, UNBOUNDED = 0.02, 0.1
_CAPPED = 1e20
RULE = (
    f"The exponent is fitted over the last three sizes. From {UNBOUNDED} up the verdict is unbounded, and up to "
    f"{BOUNDED} it is bounded. It is inconclusive between them, with one size, or if a sampled ratio differs from the "
    "one found by over 5% and three standard errors, or has an error of over a quarter of itself; and if a ratio "
    "that was met but could not be trusted would change the verdict, or the exponent is below -0.1."
)
MEANINGS = {
    "bounded": "no counterexample was found, and the true worst ratio is at least the one shown",
    "unbounded": "these problems are numerical counterexamples",
    "inconclusive": "the evidence is for neither",
}


def is_confirmed(row: WorstRow) -> bool:
    close = abs(row.sampled_ratio - row.ratio) <= 0.05 * row.ratio + 3 * row.sampled_se
    return row.n > MAX_SAMPLED or (close and row.sampled_se <= row.sampled_ratio / 4)


def judged(found: Sequence[WorstRow], sizes: Sequence[int]) -> tuple[str, float, list[str]]:
    """The verdict, the exponent, and warnings. `sizes` leave out one that was added only to be sampled."""
    fitted = [row for row in found if row.n in sizes[-3:]]

    def judge(ratios: list[float]) -> tuple[str, float]:
        exponent = -exponents.fit([row.n for row in fitted], ratios)[0]
        return "unbounded" if exponent >= UNBOUNDED else "bounded" if exponent <= BOUNDED else "inconclusive", exponent

    verdict, exponent = judge([row.ratio for row in fitted])
    warnings = [
        f"At n={brief(row.n)}, sampling gives {number(row.sampled_ratio, row.sampled_se)}, which doesn't confirm "
        f"{number(row.ratio)}."
        for row in found
        if not is_confirmed(row)
    ]
    for row in (row for row in fitted if row.searched_ratio > 1.25 * row.ratio):
        if judge([row.searched_ratio if each is row else each.ratio for each in fitted])[0] != verdict:
            warnings.append(
                f"At n={brief(row.n)}, the search met a ratio of {number(row.searched_ratio)}, which would change the "
                "verdict, but its prediction could not be trusted."
            )
    if exponent < -UNBOUNDED:
        warnings.append("The ratio falls like a power of n, so the search has likely missed problems. Try other seeds.")
    if verdict == "bounded" and fitted[-1].ratio > _CAPPED:
        warnings.append(f"Above {_CAPPED:g}, it may be float64 that keeps the ratio from growing. Use smaller sizes.")
    return "inconclusive" if warnings else verdict, exponent, warnings


def table_path(row: WorstRow) -> str:
    return f"problems/n_{row.n}.csv"


def table_text(row: WorstRow) -> str:
    lines = (f"{eigenvalue!r},{energy!r},{count:.15g}\n" for eigenvalue, energy, count in row.bands)
    return "eigenvalue,energy,multiplicity\n" + "".join(lines)


def summary_of(row: WorstRow) -> dict[str, Any]:
    found = {"n": row.n, "ratio": row.ratio, "noise_var": row.noise_var, "table": table_path(row)}
    found["bands"] = dict(zip(("eigenvalue", "energy", "multiplicity"), np.transpose(row.bands).tolist(), strict=True))
    return found | (
        {} if math.isnan(row.sampled_ratio) else {"sampled_ratio": row.sampled_ratio, "sampled_se": row.sampled_se}
    )


def ratio_panel(found: Sequence[WorstRow], label: str) -> Panel:
    n, sampled = np.array([row.n for row in found], dtype=float), [row.sampled_ratio for row in found]
    series = [Series("worst ratio found", n, [row.ratio for row in found])]
    if not np.isnan(sampled).all():
        series.append(Series("the same problem, sampled", n, sampled, 1, "", se=[row.sampled_se for row in found]))
    return Panel("n", label, series, levels=[("ratio 1", 1.0, 7)])


def problem_panels(row: WorstRow) -> list[Panel]:
    """The i-th coordinate spans (i, i + 1), so that a band of one shows."""
    lam, energy, m = np.transpose(row.bands)
    ends = 1 + np.cumsum([0, *m])
    spectrum = Series("spectrum", ends.repeat(2)[1:-1], lam.repeat(2))
    signal = [Series(None, ends[band : band + 2], [energy[band] * m[band]] * 2, 1) for band in range(len(lam))]
    signal[0] = Series("signal", signal[0].x, signal[0].y, 1)
    return [
        Panel("coordinate", "eigenvalue", [spectrum], f"The worst problem at n = {brief(row.n)}"),
        Panel("coordinate", "signal in the band", signal, f"noise variance {number(row.noise_var)}", log=(True, False)),
    ]
