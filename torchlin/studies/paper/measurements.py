"""What study=paper measures. The verdicts are drawn from these rows alone."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from torchlin.algorithms import GD, SGD, Ridge
from torchlin.algorithms.plan import Algorithm
from torchlin.data.batches import Batches
from torchlin.problems import Exponential, Isotropic, Polylog, PowerLaw, Spike
from torchlin.problems.spectrum import Problem
from torchlin.runner.evaluate import evaluate, start
from torchlin.runner.job import Job, Spec
from torchlin.runner.outcome import standard_error
from torchlin.studies.base import Row, Unit
from torchlin.studies.bench import Bench
from torchlin.studies.entrant import Entrant
from torchlin.studies.rates import as_prescribed
from torchlin.studies.tuning import tune
from torchlin.theory import predict_sgd
from torchlin.theory.forms import Visits, decay

MILD = "spike, α=0.25, no noise"
PROBLEMS: dict[str, Any] = {
    "spike": Spike(),
    MILD: Spike(alpha=0.25, noise_var=0),
    "power law, r=0.1": PowerLaw(r=0.1),
    "power law, r=0.5": PowerLaw(),
    "power law, r=2": PowerLaw(r=2),
    "exponential": Exponential(),
    "polylog": Polylog(),
    "isotropic": Isotropic(),
}
SAMPLED_N = 256
SURVEY_N = (10**4, 10**6, 10**11, 10**16)  # Predicted. The last two are the large n of the rules.
LARGE_N = 10**8
INSIDE = 0.05
A, SOURCES, RATE_N = 2.0, (0.05, 0.1, 0.175, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0), (10**10, 10**13, 10**16)


def _make(algo: Callable[..., Algorithm], keys: Mapping[str, Any]) -> Algorithm:
    return algo(**keys)


def entrant(name: str, algo: Callable[..., Algorithm], **fixed: Any) -> Entrant:
    return Entrant(name, partial(_make, algo), fixed)


CLASSIC = entrant("gd", GD), entrant("ridge", Ridge), entrant("sgd", SGD)


def tuned(spec: Spec, label: str, *entrants: Entrant, with_bounds: bool = False) -> list[Row]:
    bench = Bench(spec, [each.at() for each in entrants], spec.trials // 2)
    return [row for each in entrants for row in tune(bench, each, label, with_bounds)]


def _predicted(problem: Problem, n: float) -> Spec:
    return Spec(problem=problem, n=n, method="predict")  # type: ignore[arg-type]


def survey(seed: int) -> Iterator[Unit]:
    """The three algorithms and their bounds, over their whole tuning grids, on every problem."""
    for label, problem in PROBLEMS.items():
        yield partial(tuned, Spec(problem=problem, n=SAMPLED_N, seed=seed), label, *CLASSIC, with_bounds=True)
        for n in SURVEY_N:
            yield partial(tuned, _predicted(problem, n), label, *CLASSIC, with_bounds=True)


def _rates_at(r: float) -> list[Row]:
    rows, label, b = [], f"power law, r={r:g}", 1 + 2 * A * r
    for spec in (_predicted(PowerLaw(a=A, r=r), n) for n in RATE_N):
        given = [replace(e, name=f"{e.name}, prescribed") for e in (as_prescribed(e, spec) for e in CLASSIC) if e.fixed]
        rows += tuned(spec, label, *CLASSIC)
        # The corollaries' settings are for members of the class, which PowerLaw(r) misses by a logarithm.
        rows += tuned(replace(spec, problem=PowerLaw(a=A, r=r + INSIDE)), label, *given)
        # Under a Gaussian prior with these energies, the Bayes estimator is ridge in coordinates where the
        # prior is isotropic. There the eigenvalues are the energies, i^-b, and the penalty is σ²/(n·e₁).
        first = float(spec.spectrum.coordinates(1)[1])
        bayes = entrant("bayes", Ridge, penalty=1 / (spec.n * first))
        rows += tuned(_predicted(PowerLaw(a=b, r=(b - 1) / (2 * b)), spec.n), label, bayes)
    return [row | {"r": r} for row in rows]


def rates(seed: int) -> Iterator[Unit]:
    return (partial(_rates_at, r) for r in SOURCES)


def _spike_at(power: float) -> list[Row]:
    spec = _predicted(Spike(), float(f"{10**power:.6g}"))
    return [row for row in tuned(spec, "spike", CLASSIC[0], entrant("sgd", SGD, lr="0.25/trace")) if row["best"]]


def _hard_spike() -> list[Row]:
    def lead(rows: list[Row]) -> float:
        return math.log(rows[0]["risk"] / rows[1]["risk"])

    powers = range(2, 41, 2)
    measured = [_spike_at(power) for power in powers]
    for power, before, after in zip(powers, measured, measured[1:], strict=False):
        if lead(before) < 0 <= lead(after):
            crossing = scipy.optimize.brentq(lambda p: lead(_spike_at(p)), power, power + 2, xtol=0.005)
            measured.append([row | {"crossover": True} for row in _spike_at(crossing)])
            break
    return [row for rows in measured for row in rows]


def _trained(spec: Spec) -> list[Row]:
    """GD is stopped at the best step of these very trials, which can only favour it."""
    rows = []
    for name, algo in ("gd", GD(steps="4n")), ("sgd", SGD()):
        curves = start(job := Job(spec, algo))
        for _ in evaluate(job, curves):
            pass
        risk = curves.columns["risk"]
        risks = risk[:, risk.mean(0).argmin() if name == "gd" else -1]
        row = {"problem": MILD, "n": spec.n, "algo": name, "method": job.method, "best": True}
        rows.append(row | {"risk": risks.mean(), "risk_se": standard_error(risks), "risks": risks})
    return rows


def spike(seed: int) -> Iterator[Unit]:
    """Theorem 4.2's problem, predicted, and a milder one by real training."""
    yield _hard_spike
    for n in (64, 128, 256, 512, 1024):
        yield partial(_trained, Spec(problem=PROBLEMS[MILD], n=n, seed=seed, method="train"))


def _last_step_floor(n: int, base: float) -> Row:
    """SGD on the isotropic problem at its largest step, with N = n/log n in the given base."""
    spectrum, stages = Isotropic().at(n), math.log(n, base)
    lr = 0.25 / spectrum.trace
    form = Visits(Batches(n, 1, 1), lambda step: lr * 0.5 ** math.floor(step / n * stages), monotone=True)
    bias, variance, _ = predict_sgd.predict(form, spectrum, 3, [n])
    row = {"problem": "isotropic", "n": n, "algo": "sgd", "log_base": base, "risk": bias[0] + variance[0]}
    return row | {"expression": spectrum.noise_var * spectrum.d * stages / n}  # σ²D/N, since D = d.


def log_base(seed: int) -> Iterator[Unit]:
    yield lambda: [_last_step_floor(10**power, base) for base in (math.e, 2) for power in range(6, 27, 2)]


SPECTRA: dict[str, Any] = {
    "exponential": Exponential(),
    "power law, a=2": PowerLaw(),
    "power law, a=1.25": PowerLaw(a=1.25),
    "polylog": Polylog(),
    "spike": Spike(),
}


def spectra(seed: int) -> Iterator[Unit]:
    sizes = [10**power for power in (1, 2, 4, 8, 16, 32)]
    yield lambda: [
        {"problem": label, "n": n, "assumption_3": problem.at(n).assumption_3}
        for label, problem in SPECTRA.items()
        for n in sizes
    ]


def fixed_design_row(problem: Any, n: int, algo: str, steps: float) -> Row:
    """Appendix A: the risk, and the theorem's expression. Σ is XᵀX/n, which has at most n eigenvalues."""
    spectrum = replace(problem, d=n).at(n)
    lr = 0.5 / spectrum.trace
    level = 1 / (lr * steps)
    k = spectrum.first_index(spectrum.next_eigenvalue, np.array([level]))[0]
    (lam, m, energy), head, tail = spectrum.bands(), spectrum.bands(0, k), spectrum.bands(k)
    left = level / (lam + level) if algo == "ridge" else decay(lr * lam, steps)
    learnt = lam / (lam + level) if algo == "ridge" else -np.expm1(steps * np.log1p(-lr * lam))
    bias = energy @ left**2
    stated = head.energy @ (level / head.eigenvalue) ** 2 + tail.energy.sum() if algo == "ridge" else bias
    dimension = k + tail.multiplicity @ (tail.eigenvalue / level) ** 2
    risk = bias + spectrum.noise_var * m @ learnt**2 / n
    return {
        "n": n,
        "algo": algo,
        "regularisation": level,
        "risk": risk,
        "expression": stated + spectrum.noise_var * dimension / n,
    }


def fixed_design(seed: int) -> Iterator[Unit]:
    yield lambda: [
        {"problem": label} | fixed_design_row(problem, n, algo, float(round(steps)))
        for label, problem in PROBLEMS.items()
        if problem.noise_var
        for n in (SAMPLED_N, *SURVEY_N)
        for algo in ("ridge", "gd")
        for steps in np.geomspace(1, 100.0 * n, 20)
    ]
