"""The measured constants, on problems that their search didn't go over: power laws, long tables, and samples."""

from pathlib import Path

import numpy as np
import pytest

import torchlin
from torchlin import bounds
from torchlin.algorithms import GD, SGD, Ridge
from torchlin.bounds.measured import MEASURED
from torchlin.problems import Exponential, PowerLaw, Table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def random_problem(rng, n):
    noise_var = rng.choice([0, 1e-3, 1, 30])
    if rng.random() < 0.4:
        family = rng.choice([PowerLaw, Exponential])
        return family(a=rng.uniform(1.2, 4), r=rng.uniform(0.1, 2), noise_var=noise_var)
    rows = rng.integers(4, 12)
    m = np.rint(np.exp(rng.uniform(0, 1.2 * np.log(n), rows) * (rng.random(rows) < 0.6)))
    energy = np.exp(rng.uniform(-8, 0, rows)) * np.append(1, rng.random(rows - 1) < 0.6)
    return Table(np.exp(rng.uniform(-1.5 * np.log(n), 0, rows)), energy / m, m, noise_var)


def random_algorithms(rng, problem, n):
    trace = problem.at(n).trace
    yield GD(lr=rng.choice(["0.5/trace", "0.05/trace", "0.4/gram", "1/gram"]), steps=rng.choice(["8n", "1000n"]))
    yield SGD(lr=0.25 / trace * n ** -rng.choice([0, rng.random()]), log_base=[2, "e"][rng.integers(2)])
    yield from (Ridge(penalty=trace * n ** -rng.uniform(0, 2)) for _ in range(3))


def ratios(result):
    """For each bound, by how much it fails at its worst step. Below 1, it holds."""
    table = result.bounds.merge(result.curves[["step", "excess_risk", "excess_risk_se"]], on="step")
    table = table[table["applies"] & (table["excess_risk"] > 1e-20)]
    risk, error = table["excess_risk"], 2 * table["excess_risk_se"]
    is_lower = table["bound"].str.contains("lower")
    failure = (table["value"] / (risk + error)).where(is_lower, (risk - error) / table["value"])
    return failure.groupby(table["bound"]).max()


@pytest.mark.parametrize(("method", "sizes", "count"), [("predict", (1e3, 1e5, 1e8), 14), ("exact", (24, 100), 10)])
def test_the_risk_lies_between_its_bounds(method, sizes, count, request):
    if method == "predict":  # Its curves are smooth.
        request.getfixturevalue("few_points")
    rng, worst = np.random.default_rng(0), {}
    for _ in range(count):
        n = int(rng.choice(sizes))
        problem = random_problem(rng, n)
        design = rng.choice(["gaussian", "rademacher"]) if method == "exact" else "gaussian"
        for algo in random_algorithms(rng, problem, n):
            result = torchlin.run(
                algo, problem, n=n, method=method, trials=4, log={"all_until": 16}, data={"design": design}
            )
            for name, ratio in ratios(result).items():
                assert ratio <= 1, (name, algo, problem, n, design)
                worst[name] = max(worst.get(name, 0), ratio)
    assert set(worst) == set(MEASURED) == set(bounds.NAMES)
    assert min(worst.values()) > 0.15  # So no constant is needlessly large,
    assert all(worst[name] * MEASURED[name].c1 > 1 for name in worst if "lower" in name)  # and c1 = 1 would fail.


def test_the_manual_has_these_constants():
    page = (Path(__file__).parents[2] / "docs/bounds.md").read_text()
    assert [name for name, (c1, c2, c3) in MEASURED.items() if f"| `{name}` | {c1} | {c2} | {c3} |" not in page] == []


@pytest.mark.parametrize("algo", ["gd", "ridge", "sgd"])
def test_a_key_replaces_its_own_constant_and_no_other(algo, few_points):
    def table(**constants):
        keys = {"n": 128, "method": "predict", "log": {"all_until": 4}}
        return torchlin.run(algo, PowerLaw(d=40), bounds=constants, **keys).bounds.groupby("bound")

    unit = table(c1=1)
    for name, default in table():
        explicit = table(**MEASURED[name]._asdict()).get_group(name)
        assert default.equals(explicit) and "measured" not in default
        factor = MEASURED[name].c1 ** (-1 if "lower" in name else 1)
        np.testing.assert_allclose(default["value"], factor * unit.get_group(name)["value"])
