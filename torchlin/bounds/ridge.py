"""The bounds on ridge's risk, Proposition 2.1."""

import numpy as np

from torchlin.bounds.measured import constants_of
from torchlin.bounds.sums import Split, ridge_split, times_noise, too_many_components
from torchlin.bounds.terms import Instance, Terms
from torchlin.problems.spectrum import Array


def _split(at: Instance, t: Array, penalty: float, c2: float) -> tuple[Array, Split]:
    """Return k* and the split there, repeated for each t. The proposition has none for a negative penalty."""
    if penalty < 0:
        k, head_bias, tail_bias, D = np.full((4, len(t)), np.nan)
        return k, Split(head_bias, tail_bias, D)
    return ridge_split(at, np.full(len(t), float(penalty)), c2)


def ridge_upper(at: Instance, t: Array, penalty: float) -> Terms:
    """Proposition 2.1: c₁(λ̃²‖w*‖²_{Σ⁻¹_{0:k*}} + ‖w*‖²_{Σ_{k*:∞}} + σ²D/n), λ̃ = λ + Σ_{i>k*} λᵢ/n."""
    c1, c2, c3 = constants_of("ridge_upper", at.constants)
    k, (head_bias, tail_bias, D) = _split(at, t, penalty, c2)
    terms = {
        "head_bias": head_bias,
        "tail_bias": tail_bias,
        "variance": times_noise(at, D / float(at.n)),
    }
    violations = {"λ < 0": penalty < 0} | too_many_components(at, k, c3)
    return Terms(terms, {"k_star": k, "D": D}, c1, violations, last_only=True)


def ridge_lower(at: Instance, t: Array, penalty: float) -> Terms:
    """Proposition 2.1: (λ̃²‖w*‖²_{Σ⁻¹_{0:k*}} + ‖w*‖²_{Σ_{k*:∞}} + σ² min{D/n, 1})/c₁."""
    c1, c2, _ = constants_of("ridge_lower", at.constants)
    k, (head_bias, tail_bias, D) = _split(at, t, penalty, c2)
    terms = {
        "head_bias": head_bias,
        "tail_bias": tail_bias,
        "variance": times_noise(at, np.minimum(D / float(at.n), 1)),
    }
    return Terms(terms, {"k_star": k, "D": D}, 1 / c1, {"λ < 0": penalty < 0}, last_only=True)
