"""Does a prediction of several epochs know its own error? It is compared with plain NumPy at random settings.

The settings are harsh on purpose: n is 12 to 256, and the step reaches six times the paper's limit.

python benchmarks/several_epochs.py [first seed] [number of settings]
"""

import sys

import numpy as np
import pandas as pd

import torchlin
from torchlin.algorithms import MultiEpochSGD
from torchlin.evaluate.spec import Spec
from torchlin.forms.visits import Visits
from torchlin.predict import schemes
from torchlin.predict.expectation import ACCURACY
from torchlin.problems import Table

NUMBERS_AT_ONCE = 2 * 10**6  # Of the rows of the trials that are simulated together.
MAX_WORK = 2e8  # Trials are added up to about so many operations,
PRECISION = 0.008  # or until the mean has this relative standard error.


def spread(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_spectrum(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and the energies of a power law, an exponential, an isotropic problem or a spike."""
    kind, i = (
        rng.choice(["power", "power", "exponential", "isotropic", "spike"]),
        np.arange(1.0, 1 + rng.choice([2, 5, 20, 60])),
    )
    if kind == "power":
        lam = i ** -rng.uniform(1.1, 3)
        return lam, lam ** (2 * spread(rng, 0.1, 2)) / i
    if kind == "exponential":
        return np.exp(-i[:20]), np.exp(-i[:20] * rng.uniform(0.5, 2))
    if kind == "isotropic":
        lam = np.ones(int(np.clip(n * spread(rng, 0.05, 3), 1, 150)))
        return lam, lam
    tail = min(4 * n, 200)
    return np.append(spread(rng, 0.03, 1), np.full(tail, 1 / tail)), np.eye(tail + 1)[0]


def last_risks(
    rng: np.random.Generator, form: Visits, order: str, lam: np.ndarray, energy: np.ndarray, noise_var: float
) -> np.ndarray:
    """Train on fresh samples, which lie along the second axis of X."""
    n, size, after = form.batches.n, form.batches.size, form.average_after
    trials = min(NUMBERS_AT_ONCE // (n * len(lam)), 4000)
    X = rng.standard_normal((n, trials, len(lam))) * lam**0.5
    noise, lanes = noise_var**0.5 * rng.standard_normal((n, trials)), np.arange(trials)
    error, total, step = np.tile(-((energy / lam) ** 0.5), (trials, 1)), 0, 0
    for _ in range(form.batches.epochs):
        rows = np.tile(np.arange(n)[:, None], trials)
        if order != "fixed":
            rows = rng.permuted(rows, axis=0) if order == "reshuffle" else rng.integers(n, size=rows.shape)
        for first in range(0, n, size):
            batch, step = (rows[first : first + size], lanes), step + 1
            x = X[batch]
            residual = np.einsum("btd,td->bt", x, error) - noise[batch]
            error -= np.einsum("bt,btd->td", residual * form.rate(step) / len(x), x)
            if after is not None and step > after:
                total = total + error
    return (error if after is None else total / (step - after)) ** 2 @ lam


def measure(seed: int) -> dict[str, float]:
    """The stated error of the last risk, and the true one with its standard error. All are relative."""
    rng = np.random.default_rng(seed)
    n, size = round(spread(rng, 12, 256)), int(rng.choice([1, 1, 1, 4, 8]))
    (lam, energy), noise_var = random_spectrum(rng, n), float(rng.choice([0, 0.01, 1, 1]))
    energy, order = energy / energy.sum(), str(rng.choice(["fixed", "reshuffle", "replacement"]))
    algo = MultiEpochSGD(
        lr=spread(rng, 0.08, 1.5) / (lam[0] * (size > 1) + lam.sum() / size),
        epochs=int(rng.choice([2, 3, 5, 10])),
        order=order,
        schedule=str(rng.choice(["restart", "restart", "paper", "constant", "linear", "cosine"])),
        batch_size=size,
        average_last=float(rng.choice([0, 0, 0.5])),
    )
    spec = Spec(problem=Table(lam, energy, noise_var=noise_var), n=n)
    form = algo.plan(spec.scales()).form
    assert isinstance(form, Visits)
    try:
        found = schemes.predict(form, spec.target(), [form.last_step])
    except torchlin.SettingError:
        return {"stated": np.nan}
    risks, se = np.empty(0), np.inf
    while len(risks) * n * (len(lam) + 4) * (algo.epochs + 3) < MAX_WORK and not se < PRECISION:
        risks = np.append(risks, last_risks(rng, form, order, lam, energy, noise_var) / found.risk[0])
        se = risks.std() / len(risks) ** 0.5
    return {"stated": found.error[0], "true": abs(risks.mean() - 1), "se": se}


def main(first: int = 0, settings: int = 200) -> None:
    with np.errstate(all="ignore"):
        table = pd.DataFrame({seed: measure(seed) for seed in range(first, first + settings)}).T
    table["is_understated"] = table["true"] - 2 * table["se"] > np.maximum(table["stated"], ACCURACY)
    table["is_over_a_tenth"] = table["true"] > 0.1
    outcome = pd.cut(table["stated"], [-1, 0, 0.1, np.inf], labels=["no error stated", "error stated", "withheld"])
    columns = {"true": ["count", "median", "max"], "is_understated": "sum", "is_over_a_tenth": "sum"}
    print(table.groupby(outcome, observed=False).agg(columns).round(3).to_string())
    print(f"Refused: {outcome.isna().sum()}. Given with too small an error:")
    print(table[table["is_understated"] & (outcome != "withheld")].round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
