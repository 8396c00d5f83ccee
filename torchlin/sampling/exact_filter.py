"""The bias and variance of a spectral filter given X, from one decomposition for all t and λ."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchlin.data import Sample
from torchlin.forms.filters import Filter
from torchlin.problems.spectrum import Array


class Modes(NamedTuple):
    """One trial's estimate from labels y is (g(μ) · yᵀ left) rightᵀ."""

    mu: Tensor  # Descending: (r,)
    right: Tensor  # (columns, r)
    signal: Tensor  # The coefficients of Xw*: (r,)
    observed: Tensor  # Those of y.
    spread: Tensor  # The variance of each mode at g = 1 and σ² = 1.


def _modes(sample: Sample, lane: int, precise: bool) -> Modes:
    """By the Gram matrix, or if precise by the SVD of X, which is slower but resolves μ down to ε²."""
    X, y = (part[lane] for part in sample.data.batch())
    n, labels = sample.n, torch.stack([sample.noiseless.batch()[1][lane], y])
    if precise:
        V, s, Uh = torch.linalg.svd(X.T, full_matrices=False)
        rank = int((s > max(X.shape) * torch.finfo(s.dtype).eps * s[0]).sum())
        mu, right, coefficients = s[:rank] ** 2 / n, V[:, :rank] * (s[:rank] / n), labels @ Uh[:rank].T
    else:
        mu, U = (part[lane] for part in sample.eigen)
        mu, U = mu.flip(0).clamp(min=1e-100 * mu[-1]), U.flip(1)
        if n <= X.shape[1]:
            right, coefficients = X.T @ (U / n), labels @ U
        else:
            right, coefficients = U * (mu / n).sqrt(), labels @ X @ U / (n * mu).sqrt()
    return Modes(mu, right, *coefficients, sample.eigenvalues[lane] @ right.square())  # type: ignore[call-arg]


def _gains(form: Filter, sample: Sample, lane: int, t: Array) -> tuple[Modes, Tensor]:
    for precise in (False, True):
        if (key := f"modes {lane} {precise}") not in sample.cache:
            sample.cache[key] = _modes(sample, lane, precise)
        modes = sample.cache[key]
        gain = torch.from_numpy(form.gain(modes.mu.cpu().numpy(), t[:, None])).to(modes.mu)
        # The Gram matrix has errors of ε·μ₁, which the filter magnifies by its gain.
        if modes.mu[-1] > 1e-6 * modes.mu[0] or gain.abs().max() * modes.mu[0] < 1e6:
            break
    return modes, gain


def bias_and_variance(form: Filter, sample: Sample, t: Array) -> tuple[Tensor, Tensor]:
    """Both (T, lanes). The bias is a sum of squared errors: as a quadratic form it would cancel near 1e-16."""
    bias, variance = [], []
    for lane in range(len(sample.trials)):
        modes, gain = _gains(form, sample, lane, t)
        bias.append(sample.risk((gain * modes.signal) @ modes.right.T, lane))
        variance.append(sample.noise_var * gain.square() @ modes.spread)
    return torch.stack(bias, dim=1), torch.stack(variance, dim=1)


def estimate(form: Filter, sample: Sample, t: Array) -> Tensor:
    """The weights (lanes, columns) at the last of the times t."""
    lanes = (_gains(form, sample, lane, t[-1:]) for lane in range(len(sample.trials)))
    return torch.stack([modes.right @ (gain[0] * modes.observed) for modes, gain in lanes])
