"""What study=paper measures. The verdicts are drawn from these rows alone.

A measurement is a function of the seed that yields named units of work. Each unit returns rows of results.csv.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from torchlin.algorithms import GD, SGD, Ridge
from torchlin.algorithms.knobs import Knob
from torchlin.algorithms.plan import Algorithm, Scales
from torchlin.evaluate.spec import Spec
from torchlin.forms.filters import Descent, Tikhonov, decay
from torchlin.problems import Exponential, Isotropic, Polylog, PowerLaw, Spike
from torchlin.problems.spectrum import UNDERFLOW, Problem
from torchlin.results import Row
from torchlin.studies.experiment import Unit
from torchlin.studies.rates import as_prescribed
from torchlin.tune.axes import SearchSpace
from torchlin.tune.best_setting import shared_evaluator, tune
from torchlin.tune.rows import SettingRow

Units = Iterator[tuple[str, Unit]]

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

# Sample sizes.
SAMPLED_N = 256  # The one n at which the survey draws samples.
SURVEY_N = tuple(10**power for power in (4, 8, 16, 24, 32, 40))  # Where the survey predicts.
RATE_N = tuple(10**power for power in (10, 20, 30, 40))  # Where the risks are predicted to which rates are fitted.
BAYES_MAX_N = 1e30  # Beyond this n, the eigenvalues of the Bayes estimator's problem underflow.
SPIKE_POWERS = (2, 4, 8, 12, 16, 20, 24, 28, 30, 32, 34, 36, 38, 40)  # log₁₀ n for Theorem 4.2's problem.
CROSSOVER_TOLERANCE = 0.002  # The accuracy in log₁₀ n of the n at which SGD overtakes GD: 0.5% of n.
MILD_N = (64, 128, 256, 512, 1024)  # Where the mild spike is trained.
MILD_STEPS_PER_N = 4  # On the mild spike, GD's stopping time is at most this multiple of n.
LOG_BASE_POWERS = range(6, 27, 2)  # log₁₀ n at which the two bases of SGD's logarithm are compared.
SPECTRUM_POWERS = (1, 2, 4, 8, 16, 32)  # log₁₀ n at which Assumption 3's constant is computed, with d = n².
FIXED_DESIGN_STOPS = 20  # The number of stopping times in fixed design, spaced geometrically from 1.
FIXED_DESIGN_STEPS_PER_N = 100.0  # The last of those stopping times, as a multiple of n.

# Power laws: the eigenvalues are i^-a, and r is the source condition.
A = 2.0
SOURCES = (0.05, 0.1, 0.175, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # The values of r at a = A.
STEEP, CRITICAL = 6.0, 5 / 12  # Corollary 5.3's second a, and its r = (a − 1)/(2a), where the step is largest.
STEEP_SOURCES = (0.1, 0.25, CRITICAL, 0.75, 1.5)
INSIDE = 0.05  # PowerLaw(r) misses the (a, r) class by a logarithm. PowerLaw(r + INSIDE) is a member of it.

GD_STEP_TIMES_TRACE = 0.5  # GD's step is 0.5/tr Σ, here as in the default of the algorithm GD.
NATURAL = "sgd, base e"  # The name of SGD with natural logarithms in its schedule. Plain "sgd" has base 2.


def prescribed_name(algo: str) -> str:
    """The name in the rows of an algorithm that runs with its corollary's setting, and is not tuned."""
    return f"{algo}, prescribed"


SGD_NAMES = frozenset({"sgd", NATURAL, prescribed_name("sgd"), prescribed_name(NATURAL)})


def _make(algo: Callable[..., Algorithm], keys: Mapping[str, Any]) -> Algorithm:
    return algo(**keys)


def space(name: str, algo: Callable[..., Algorithm], **fixed: Any) -> SearchSpace:
    """An algorithm to be tuned, with the keys in `fixed` held fixed. Its rows carry `name`."""
    return SearchSpace(name, partial(_make, algo), fixed)


GD_TUNED, SGD_TUNED = space("gd", GD), space("sgd", SGD)
CLASSIC = GD_TUNED, space("ridge", Ridge), SGD_TUNED
# SGD at the largest step that the paper allows, 1/(4 tr Σ), with each base of the logarithm.
_SGD_AT_LARGEST_STEP = space("sgd", SGD, lr="0.25/trace")
_LARGEST_STEP = _SGD_AT_LARGEST_STEP, space(NATURAL, SGD, lr="0.25/trace", log_base="e")


def tuned(spec: Spec, label: str, *spaces: SearchSpace, with_bounds: bool = False) -> list[SettingRow]:
    """Tune each algorithm on the problem named `label`, and return a row for every setting tried."""
    evaluator = shared_evaluator(spec, spaces, spec.trials // 2)
    return [row for each in spaces for row in tune(evaluator, each, label, with_bounds)]


def _predicted(problem: Problem, n: float) -> Spec:
    return Spec(problem=problem, n=n, method="predict")  # type: ignore[arg-type]


def survey(seed: int) -> Units:
    """Measure GD, ridge and SGD and their bounds, over their whole tuning grids, on every problem."""
    for label, problem in PROBLEMS.items():
        sampled = Spec(problem=problem, n=SAMPLED_N, seed=seed)
        predicted = [_predicted(problem, n) for n in SURVEY_N]
        for spec in [sampled, *predicted]:
            yield f"{label} at n={spec.n}", Unit(partial(tuned, spec, label, *CLASSIC, with_bounds=True), SettingRow)


@dataclass(frozen=True, kw_only=True)
class PowerLawRow(SettingRow):
    a: float
    r: float


def _with_prescribed_settings(spaces: tuple[SearchSpace, ...], spec: Spec) -> list[SearchSpace]:
    """The algorithms whose corollary gives a setting for this problem, each held at that setting."""
    found = []
    for each in spaces:
        prescribed = as_prescribed(each, spec)
        if prescribed != each:
            found.append(replace(prescribed, name=prescribed_name(each.name)))
    return found


def _bayes(spec: Spec, label: str, b: float) -> list[SettingRow]:
    """The risk of the Bayes estimator, under a Gaussian prior with the problem's energies eᵢ ∝ i^-b.

    That estimator is ridge in the coordinates where the prior is isotropic. There the eigenvalues are i^-b, and
    the penalty is σ²/(n·e₁), with σ² = 1.
    """
    first_energy = float(spec.spectrum.coordinates(1)[1])
    ridge = space("bayes", Ridge, penalty=1 / (spec.n * first_energy))
    with_isotropic_prior = PowerLaw(a=b, r=(b - 1) / (2 * b))
    return tuned(_predicted(with_isotropic_prior, spec.n), label, ridge)


def _power_law(a: float, r: float, spaces: tuple[SearchSpace, ...], with_bayes: bool = False) -> list[PowerLawRow]:
    """Predict each algorithm's risk on one power law at every RATE_N, tuned and with its corollary's setting."""
    label = f"power law, r={r:.3g}" if a == A else f"power law, a={a:g}, r={r:.3g}"
    rows = []
    for n in RATE_N:
        spec = _predicted(PowerLaw(a=a, r=r), n)
        rows += tuned(spec, label, *spaces)
        # The corollaries' settings are for members of the class, which PowerLaw(r) misses by a logarithm.
        in_class = replace(spec, problem=PowerLaw(a=a, r=r + INSIDE))
        rows += tuned(in_class, label, *_with_prescribed_settings(spaces, spec))
        if with_bayes and spec.n <= BAYES_MAX_N:
            rows += _bayes(spec, label, b=1 + 2 * a * r)
    return [row.extended(PowerLawRow, a=a, r=r) for row in rows]


def rates(seed: int) -> Units:
    """Measure GD, ridge, SGD and the Bayes estimator on the power laws with a = A."""
    for r in SOURCES:
        yield f"r={r}", Unit(partial(_power_law, A, r, CLASSIC, with_bayes=True), PowerLawRow)


def steep_rates(seed: int) -> Units:
    """Measure SGD on the power laws with a = STEEP. At r = CRITICAL, measure it with both bases of the logarithm."""
    for r in STEEP_SOURCES:
        spaces = (SGD_TUNED, space(NATURAL, SGD, log_base="e")) if r == CRITICAL else (SGD_TUNED,)
        yield f"r={r}", Unit(partial(_power_law, STEEP, r, spaces), PowerLawRow)


@dataclass(frozen=True, kw_only=True)
class SpikeRow(SettingRow):
    crossover: bool  # Whether this SGD has GD's risk at this n.


def _best_on_spike(log10_n: float, *spaces: SearchSpace) -> dict[str, SettingRow]:
    """Each algorithm's best predicted row on Theorem 4.2's problem, by the algorithm's name."""
    n = float(f"{10**log10_n:.6g}")
    rows = tuned(_predicted(Spike(), n), "spike", *spaces)
    return {row.algo: row for row in rows if row.best}


def _crossover(sgd: SearchSpace, measured: Mapping[float, dict[str, SettingRow]]) -> SettingRow | None:
    """SGD's row at the n where it first has tuned GD's risk, if that lies between two of SPIKE_POWERS.

    `measured` holds the rows at SPIKE_POWERS.
    """

    def sgd_lead(log10_n: float) -> float:
        rows = measured.get(log10_n) or _best_on_spike(log10_n, GD_TUNED, sgd)
        return math.log(rows["gd"].risk / rows[sgd.name].risk)

    first_ahead = next((index for index, power in enumerate(SPIKE_POWERS) if sgd_lead(power) >= 0), None)
    if first_ahead is None or first_ahead == 0:
        return None
    behind, ahead = SPIKE_POWERS[first_ahead - 1], SPIKE_POWERS[first_ahead]
    crossing = scipy.optimize.brentq(sgd_lead, behind, ahead, xtol=CROSSOVER_TOLERANCE)
    return _best_on_spike(crossing, sgd)[sgd.name]


def _hard_spike() -> list[SpikeRow]:
    """Predict tuned GD, and SGD at its largest step, on Theorem 4.2's problem, and find where they cross."""
    measured: dict[float, dict[str, SettingRow]] = {
        power: _best_on_spike(power, GD_TUNED, *_LARGEST_STEP) for power in SPIKE_POWERS
    }
    found = [row.extended(SpikeRow, crossover=False) for rows in measured.values() for row in rows.values()]
    for sgd in _LARGEST_STEP:
        crossover = _crossover(sgd, measured)
        if crossover is not None:
            found.append(crossover.extended(SpikeRow, crossover=True))
    return sorted(found, key=lambda row: row.n)


class _ShortGD(GD):
    """GD whose stopping time is tuned only up to MILD_STEPS_PER_N · n."""

    def knob(self, scales: Scales) -> Knob:
        most = MILD_STEPS_PER_N * scales.n
        return Knob("steps", low=1, high=most, limits=(1, most), integer=True, path=True)


def _mild_spike(spec: Spec) -> list[SettingRow]:
    return [row for row in tuned(spec, MILD, space("gd", _ShortGD), _SGD_AT_LARGEST_STEP) if row.best]


def spike(seed: int) -> Units:
    """Predict the risks on Theorem 4.2's problem, and train on a milder spike."""
    yield "the paper's", Unit(_hard_spike, SpikeRow)
    for n in MILD_N:
        spec = Spec(problem=PROBLEMS[MILD], n=n, seed=seed, method="train")
        yield f"mild at n={n}", Unit(partial(_mild_spike, spec), SettingRow)


def _both_bases() -> list[SettingRow]:
    specs = (_predicted(Isotropic(), 10**power) for power in LOG_BASE_POWERS)
    return [row for spec in specs for row in tuned(spec, "isotropic", *_LARGEST_STEP, with_bounds=True)]


def log_base(seed: int) -> Units:
    """Predict SGD's risk and its bounds on the isotropic problem, with each base of the logarithm."""
    yield "isotropic", Unit(_both_bases, SettingRow)


SPECTRA: dict[str, Any] = {
    "exponential": Exponential(),
    "power law, a=2": PowerLaw(),
    "power law, a=1.25": PowerLaw(a=1.25),
    "polylog": Polylog(),
    "spike": Spike(),
}


@dataclass(frozen=True)
class SpectrumRow(Row):
    problem: str
    n: int
    assumption_3: float


def _assumption_3() -> list[SpectrumRow]:
    sizes = [10**power for power in SPECTRUM_POWERS]
    return [SpectrumRow(label, n, problem.at(n).assumption_3) for label, problem in SPECTRA.items() for n in sizes]


def spectra(seed: int) -> Units:
    """Compute Assumption 3's constant σ_λ for each of Example 1's spectra, as d grows."""
    yield "assumption 3", Unit(_assumption_3, SpectrumRow)


@dataclass(frozen=True)
class FixedDesignRow(Row):
    problem: str
    n: int
    algo: str
    regularisation: float  # Ridge's penalty λ, which is 1/(ηt) for GD.
    risk: float
    expression: float  # The bias plus the variance that Theorem A.1 or A.2 states.
    expression_bias: float  # The stated bias alone.


def fixed_design_rows(label: str, problem: Any, n: int, stops: np.ndarray) -> Iterator[FixedDesignRow]:
    """Appendix A: the exact risks in fixed design, beside the expressions of Theorems A.1 and A.2.

    Each stopping time t gives a row for ridge at λ = 1/(ηt), and one for GD. Σ is XᵀX/n, which has at most n
    eigenvalues. The head is the k* eigenvalues above λ, and the tail is the others.
    """
    spectrum = replace(problem, d=n).at(n)
    lam, multiplicity, energy = spectrum.bands()
    lr = GD_STEP_TIMES_TRACE / spectrum.trace

    def exact_variance(form: Tikhonov | Descent, steps: float) -> float:
        learnt = lam * form.gain(np.maximum(lam, UNDERFLOW), np.array([[steps]]))[0]
        return spectrum.noise_var * multiplicity @ learnt**2 / n

    for steps in stops:
        penalty = 1 / (lr * steps)
        k_star = spectrum.first_index(spectrum.next_eigenvalue, np.array([penalty]))[0]
        head, tail = spectrum.bands(0, k_star), spectrum.bands(k_star)
        effective_dimension = k_star + tail.multiplicity @ (tail.eigenvalue / penalty) ** 2
        stated_variance = spectrum.noise_var * effective_dimension / n

        ridge_bias = energy @ (penalty / (lam + penalty)) ** 2
        ridge_risk = ridge_bias + exact_variance(Tikhonov(penalty), steps)
        stated_bias = head.energy @ (penalty / head.eigenvalue) ** 2 + tail.energy.sum()
        yield FixedDesignRow(label, n, "ridge", penalty, ridge_risk, stated_bias + stated_variance, stated_bias)

        gd_bias = energy @ decay(lr * lam, steps) ** 2  # GD's expression has the exact bias.
        gd_risk = gd_bias + exact_variance(Descent(lr, int(steps)), steps)
        yield FixedDesignRow(label, n, "gd", penalty, gd_risk, gd_bias + stated_variance, gd_bias)


def _fixed_design() -> list[FixedDesignRow]:
    rows: list[FixedDesignRow] = []
    for label, problem in PROBLEMS.items():
        if not problem.noise_var:
            continue
        for n in (SAMPLED_N, *SURVEY_N):
            stops = np.geomspace(1, FIXED_DESIGN_STEPS_PER_N * n, FIXED_DESIGN_STOPS).round()
            rows += fixed_design_rows(label, problem, n, stops)
    return rows


def fixed_design(seed: int) -> Units:
    """Compute Appendix A's risks and expressions on every problem that has noise."""
    yield "every problem", Unit(_fixed_design, FixedDesignRow)
