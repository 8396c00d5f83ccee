"""The bounds on the risk of one-pass SGD, Proposition 2.2."""

from dataclasses import replace

import numpy as np

from torchlin.bounds.measured import Factors, constants_of
from torchlin.bounds.sums import critical_index, split_sums
from torchlin.bounds.terms import SLACK, Instance, Terms
from torchlin.forms.schedules import Halving, LogBase, logarithm
from torchlin.problems.spectrum import Array, Bands

# These limits keep the logarithm of what is left finite, where a step leaves nothing and where it diverges.
_LEAST_LOG = -1e100
_LARGEST_LOG = 690  # e^690 is about 1e300.


def _bias(bands: Bands, n: int, lr: float, log_base: LogBase) -> float:
    """Return ‖Π(I − η_sΣ)w*‖²_Σ on these bands, for the n steps of the paper's schedule."""
    lengths, factors = np.array(list(Halving(n, log_base).stages()), dtype=float).T
    h = lr * factors[:, None] * bands.eigenvalue
    with np.errstate(divide="ignore"):
        log_per_step = np.log1p(np.where(h < 1, -h, h - 2)).clip(min=_LEAST_LOG)  # log|1 − h|
        log_left = 2 * lengths @ log_per_step
    return float(np.exp(np.minimum(log_left, _LARGEST_LOG)) @ bands.energy)


def _over_N(D: Array, n: int, log_base: LogBase) -> Array:
    """Return D/N for N = n/log n. At n = 1 it is 0, even if D is infinite."""
    return D * (logarithm(n, log_base) / n) if n > 1 else np.zeros(len(D))


def sgd_lower(at: Instance, t: Array, lr: float, log_base: LogBase = 2) -> Terms:
    """Proposition 2.2: (‖Π(I − η_sΣ)w*‖²_Σ + σ²D/N)/c₁, with N = n/log n. The bias is reported in two parts, at k*."""
    return _lower(at, t, lr, log_base, constants_of("sgd_lower", at.constants))


def _lower(at: Instance, t: Array, lr: float, log_base: LogBase, constants: Factors) -> Terms:
    spectrum, n = at.spectrum, at.n
    level = np.array([logarithm(n, log_base) / n / lr])  # 1/(ηN)
    k = critical_index(at, level, constants.c2, with_tail=False)
    D = split_sums(spectrum, k, level).dimension.repeat(len(t))
    terms = {
        "head_bias": np.full(len(t), _bias(spectrum.bands(0, k[0]), n, lr, log_base)),
        "tail_bias": np.full(len(t), _bias(spectrum.bands(k[0]), n, lr, log_base)),
        "variance": spectrum.noise_var * _over_N(D, n, log_base),
    }
    violations: dict[str, np.ndarray | bool] = {
        "η > 1/(4 tr Σ)": 4 * lr * spectrum.trace > SLACK,
        "n < 100": n < 100,
    }
    return Terms(terms, {"k_star": k.repeat(len(t)), "D": D}, 1 / constants.c1, violations, last_only=True)


def sgd_upper(at: Instance, t: Array, lr: float, log_base: LogBase = 2) -> Terms:
    """Proposition 2.2: c₁(‖Π(I − η_sΣ)w*‖²_Σ + (σ² + ‖w*‖²_Σ)D/N). It has one more term than the lower bound."""
    constants = constants_of("sgd_upper", at.constants)
    lower = _lower(at, t, lr, log_base, constants)
    effective_variance = at.spectrum.signal * _over_N(lower.indices["D"], at.n, log_base)
    return replace(lower, terms=lower.terms | {"effective_variance": effective_variance}, factor=constants.c1)
