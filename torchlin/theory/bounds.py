"""The paper's seven bounds and its follow-up's two, term by term. Each gives a value for each stopping time t."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from torchlin.forms.filters import decay
from torchlin.forms.schedules import Halving, LogBase, logarithm
from torchlin.problems.spectrum import UNDERFLOW, Array, Spectrum
from torchlin.settings import real


@dataclass(frozen=True)
class Constants:
    """What the paper leaves open. c2 also stands for Proposition 2.2's c, and b is Theorem 4.3's."""

    c1: float = 1.0
    c2: float = 1.0
    c3: float = 1.0
    b: float = 8.0

    def __post_init__(self) -> None:
        for constant in fields(self):
            real(f"bounds.{constant.name}", getattr(self, constant.name), strict=True)


@dataclass(frozen=True)
class Instance:
    """What a bound depends on, apart from the algorithm."""

    spectrum: Spectrum
    n: int
    gaussian: bool = True
    constants: Constants = field(default_factory=Constants)


@dataclass(frozen=True)
class Terms:
    """A bound is `factor` times the sum of its terms."""

    terms: dict[str, Array]
    indices: dict[str, Array]
    factor: float
    violations: dict[str, np.ndarray | bool] = field(default_factory=dict)  # Why not it applies, and where.
    gram_limit: float = math.inf  # It applies only to samples with ‖XXᵀ‖/n at most this.
    last_only: bool = False  # It speaks of the last iterate alone.

    @property
    def value(self) -> Array:
        return self.factor * np.sum(list(self.terms.values()), axis=0)


Bound = Callable[[Instance, Array], Terms]
SLACK = 1 + 1e-12  # A step exactly at a theorem's limit must not fail on rounding.


def _inverse(x: Array) -> Array:
    return np.divide(1, x, out=np.full(x.shape, np.inf), where=x > 0)


_known_indices: WeakKeyDictionary[Spectrum, dict[Hashable, Array]] = WeakKeyDictionary()  # The latest few.


def _critical_index(at: Instance, level: Array, *, with_tail: bool) -> Array:
    """min{k: level + Σ_{i>k} λᵢ/n ≥ c₂λ_{k+1}}, with or without the sum."""

    def shortfall(k: Array) -> Array:
        lam = at.spectrum.next_eigenvalue(k)
        gap = at.constants.c2 * lam - (at.spectrum.tail_trace(k) / float(at.n) if with_tail else 0)
        return np.where((lam < UNDERFLOW) & (k < float(at.spectrum.d)), UNDERFLOW, gap)

    known, key = _known_indices.setdefault(at.spectrum, {}), (at.n, at.constants.c2, with_tail, level.tobytes())
    if key not in known:
        if len(known) > 8:
            del known[next(iter(known))]
        known[key] = at.spectrum.first_index(shortfall, level)
    return known[key].copy()


class _Sums(NamedTuple):
    """Around the index k. Eigenvalues are divided by one next to it, so that no square underflows."""

    head_scale: float
    head: float  # Σ_{i≤k} eᵢ(head_scale/λᵢ)²
    tail_scale: float
    tail: float  # Σ_{i>k} (λᵢ/tail_scale)²
    tail_energy: float


_known_sums: WeakKeyDictionary[Spectrum, dict[float, _Sums]] = WeakKeyDictionary()  # The bounds share them.


def _sums(spectrum: Spectrum, k: float) -> _Sums:
    known = _known_sums.setdefault(spectrum, {})
    if k not in known:
        head, tail = spectrum.bands(0, k), spectrum.bands(k)
        low, high = head.eigenvalue.min(initial=np.inf), tail.eigenvalue.max(initial=0)
        head_sum = head.energy @ (low / head.eigenvalue) ** 2 if low > 0 else 0
        tail_sum = tail.multiplicity @ (tail.eigenvalue / high) ** 2 if high > 0 else 0
        known[k] = _Sums(low or np.inf, head_sum, high, tail_sum, tail.energy.sum())
    return known[k]


def _split(spectrum: Spectrum, k: Array, level: Array, with_dimension: bool = True) -> tuple[Array, Array, Array]:
    """level²‖w*‖² in Σ⁻¹_{0:k}; ‖w*‖² in Σ_{k:∞}; and k + Σ_{i>k} λᵢ²/level²."""
    indices, rows = np.unique(k, return_inverse=True)
    sums = _Sums(*np.array([_sums(spectrum, index) for index in indices])[rows].T)
    head = np.divide(level, sums.head_scale, out=np.zeros(len(k)), where=k > 0)
    tail = np.divide(sums.tail_scale, level, out=np.zeros(len(k)), where=np.greater(sums.tail, 0) & with_dimension)
    return sums.head * head**2, np.asarray(sums.tail_energy), k + sums.tail * tail**2


def _ridge_type(at: Instance, penalty: Array, *, lower: bool) -> tuple[dict[str, Array], dict[str, Array]]:
    """The terms and indices that Proposition 2.1 and Theorems 3.1 and 4.1 share."""
    n, noise_var = float(at.n), at.spectrum.noise_var
    k = _critical_index(at, penalty, with_tail=True)
    head, tail, D = _split(at.spectrum, k, penalty + at.spectrum.tail_trace(k) / n)
    variance = noise_var * (np.minimum(D / n, 1) if lower else D / n) if noise_var else np.zeros(len(k))
    return {"head_bias": head, "tail_bias": tail, "variance": variance}, {"k_star": k, "D": D}


def _too_many_components(at: Instance, k: Array) -> dict[str, np.ndarray | bool]:
    return {"k* > n/c3": k > at.n / at.constants.c3}


def gd_upper_ridge_type(at: Instance, t: Array, lr: float) -> Terms:
    """Theorem 3.1: c₁(λ̃²‖w*‖²_{Σ⁻¹_{0:k*}} + ‖w*‖²_{Σ_{k*:∞}} + σ²D/n), λ̃ = 1/(ηt) + Σ_{i>k*} λᵢ/n."""
    terms, indices = _ridge_type(at, _inverse(lr * t), lower=False)
    return Terms(terms, indices, at.constants.c1, _too_many_components(at, indices["k_star"]), 1 / lr)


def gd_lower(at: Instance, t: Array, lr: float) -> Terms:
    """Theorem 4.1: ((Σ_{i>ℓ*} λᵢ/n)²‖w*‖²_{Σ⁻¹_{0:ℓ*}} + ‖w*‖²_{Σ_{ℓ*:∞}} + σ² min{D/n, 1})/c₁."""
    terms, indices = _ridge_type(at, _inverse(lr * t), lower=True)
    ols, ols_indices = _ridge_type(at, np.zeros(1), lower=True)  # ℓ* is k* with no penalty.
    terms |= {name: ols[name].repeat(len(t)) for name in ("head_bias", "tail_bias")}
    indices["l_star"] = ols_indices["k_star"].repeat(len(t))
    return Terms(terms, indices, 1 / at.constants.c1, gram_limit=1 / lr)


def _damped_head(spectrum: Spectrum, k: Array, lr: float, t: Array, level: Array | None = None) -> Array:
    """Σ_{i≤k} eᵢ|1 − ηλᵢ|^t, with each term times (level/λᵢ)² if there is a level."""
    head = np.zeros(len(t))
    for index in np.unique(k[k > 0]):
        lam, _, energy = spectrum.bands(0, index)
        for rows in np.array_split(np.flatnonzero(k == index), 1 + len(lam) * np.sum(k == index) // 2**22):
            damping = np.minimum(np.abs(decay(lr * lam, t[rows, None])), 1e300)
            with np.errstate(over="ignore"):  # A diverging step.
                head[rows] = (damping if level is None else damping * (level[rows, None] / lam) ** 2) @ energy
    return head


def _gd_tight(at: Instance, t: Array, lr: float, *, lower: bool) -> Terms:
    spectrum, n = at.spectrum, float(at.n)
    indices = _ridge_type(at, _inverse(lr * t), lower=False)[1]
    k, D = indices["k_star"], indices["D"]
    head, tail, _ = _split(spectrum, k, np.maximum(spectrum.tail_trace(k) / n, UNDERFLOW), with_dimension=False)
    terms = {
        "head_bias": _damped_head(spectrum, k, lr, 2 * t) + head,
        "tail_bias": tail,
        "variance": spectrum.noise_var * D / n,
    }
    if not lower:
        terms["effective_variance"] = spectrum.signal * D / n
    too_large = at.constants.c2 * lr * (float(spectrum.eigenvalue(1)) + spectrum.trace / n) > SLACK
    violations = {"η > 1/(c2(λ₁ + tr Σ/n))": too_large, "t < 1": t < 1} | _too_many_components(at, k)
    return Terms(terms, indices, at.constants.c1 ** (-1 if lower else 1), violations)  # type: ignore[arg-type]


def gd_upper_tight(at: Instance, t: Array, lr: float) -> Terms:
    """Kim, Fu, Bartlett, Lee and Wu's Corollary 3.1, with k* and D of Theorem 3.1:

    c₁(‖(I − ηΣ)^t w*‖²_{Σ_{0:k*}} + (Σ_{i>k*} λᵢ/n)²‖w*‖²_{Σ⁻¹_{0:k*}} + ‖w*‖²_{Σ_{k*:∞}} + (σ² + ‖w*‖²_Σ)D/n).
    """
    return _gd_tight(at, t, lr, lower=False)


def gd_lower_tight(at: Instance, t: Array, lr: float) -> Terms:
    """The same corollary's lower bound: those terms with σ²D/n as the last, over c₁."""
    return _gd_tight(at, t, lr, lower=True)


def gd_upper_sgd_type(at: Instance, t: Array, lr: float) -> Terms:
    """Theorem 4.3: c₁(‖(I − ηΣ)^{t/2}w*‖²_{Σ⁻¹_{0:k*}}/(ηt)² + ‖w*‖²_{Σ_{k*:∞}} + V + σ²D/n).

    V is ‖w*‖²_{Σ⁻¹_{0:k*}}/(ηt)² times D/n + (D₁/n)² for Gaussian data, and times D₁/n otherwise.
    """
    spectrum, n, level = at.spectrum, float(at.n), _inverse(lr * t)
    k = _critical_index(at, level, with_tail=False)
    undamped, tail, D = _split(spectrum, k, level)
    D1 = k + lr * t * spectrum.tail_trace(k)
    terms = {
        "head_bias": _damped_head(spectrum, k, lr, t, level),
        "tail_bias": tail,
        "effective_variance": undamped * (D / n + (D1 / n) ** 2 if at.gaussian else D1 / n),
        "variance": spectrum.noise_var * D / n,
    }
    violations: dict[str, np.ndarray | bool] = {
        "η > 1/(2 tr Σ)": 2 * lr * spectrum.trace > SLACK,
        "t > b·n": t > at.constants.b * n * (1 + 1e-15),
    }
    return Terms(terms, {"k_star": k, "D": D, "D1": D1}, at.constants.c1, violations | _too_many_components(at, k))


def _ridge(at: Instance, t: Array, penalty: float, *, lower: bool) -> Terms:
    terms, indices = _ridge_type(at, np.full(len(t), max(penalty, 0.0)), lower=lower)
    if penalty < 0:
        terms, indices = ({name: np.full(len(t), np.nan) for name in part} for part in (terms, indices))
    violations = {"λ < 0": penalty < 0} | ({} if lower else _too_many_components(at, indices["k_star"]))
    return Terms(terms, indices, at.constants.c1 ** (-1 if lower else 1), violations, last_only=True)


def ridge_upper(at: Instance, t: Array, penalty: float) -> Terms:
    """Proposition 2.1: c₁(λ̃²‖w*‖²_{Σ⁻¹_{0:k*}} + ‖w*‖²_{Σ_{k*:∞}} + σ²D/n), λ̃ = λ + Σ_{i>k*} λᵢ/n."""
    return _ridge(at, t, penalty, lower=False)


def ridge_lower(at: Instance, t: Array, penalty: float) -> Terms:
    """Proposition 2.1: (λ̃²‖w*‖²_{Σ⁻¹_{0:k*}} + ‖w*‖²_{Σ_{k*:∞}} + σ² min{D/n, 1})/c₁."""
    return _ridge(at, t, penalty, lower=True)


def _sgd(at: Instance, t: Array, lr: float, log_base: LogBase, *, lower: bool) -> Terms:
    spectrum, per_N = at.spectrum, logarithm(at.n, log_base) / at.n  # 1/N, which is 0 at n = 1.
    level = np.array([per_N / lr])
    k = _critical_index(at, level, with_tail=False)
    D = _split(spectrum, k, level)[2]
    variance = D * per_N if per_N else np.zeros(1)

    lengths, factors = np.array(list(Halving(at.n, log_base).stages()), dtype=float).T

    def bias(start: float, stop: float) -> float:
        lam, _, energy = spectrum.bands(start, stop)
        h = lr * factors[:, None] * lam
        with np.errstate(divide="ignore"):
            log_left = 2 * lengths @ np.log1p(np.where(h < 1, -h, h - 2)).clip(min=-1e100)  # Of |1 − h|.
        return float(np.exp(np.minimum(log_left, 690)) @ energy)

    terms = {
        "head_bias": bias(0, k[0]),
        "tail_bias": bias(k[0], np.inf),
        "variance": spectrum.noise_var * variance,
    }
    if not lower:
        terms["effective_variance"] = spectrum.signal * variance
    return Terms(
        {name: np.full(len(t), term) for name, term in terms.items()},
        {"k_star": k.repeat(len(t)), "D": D.repeat(len(t))},
        at.constants.c1 ** (-1 if lower else 1),
        {"η > 1/(4 tr Σ)": 4 * lr * spectrum.trace > SLACK, "n < 100": at.n < 100},
        last_only=True,
    )


def sgd_upper(at: Instance, t: Array, lr: float, log_base: LogBase = "e") -> Terms:
    """Proposition 2.2: c₁(‖Π(I − η_sΣ)w*‖²_Σ + (σ² + ‖w*‖²_Σ)D/N), N = n/log n."""
    return _sgd(at, t, lr, log_base, lower=False)


def sgd_lower(at: Instance, t: Array, lr: float, log_base: LogBase = "e") -> Terms:
    """Proposition 2.2: (‖Π(I − η_sΣ)w*‖²_Σ + σ²D/N)/c₁."""
    return _sgd(at, t, lr, log_base, lower=True)


OF_GD = gd_upper_ridge_type, gd_lower, gd_upper_sgd_type, gd_upper_tight, gd_lower_tight
NAMES = tuple(bound.__name__ for bound in (*OF_GD, ridge_upper, ridge_lower, sgd_upper, sgd_lower))
