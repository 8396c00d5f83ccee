"""The three methods behind one interface: a plan and a sample in, pieces of the curve out."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.algorithms.plan import Plan
from torchlin.data import Sample
from torchlin.data.streams import KURTOSIS
from torchlin.runner.job import Job
from torchlin.runner.piece import Piece
from torchlin.runner.training import autograd_pieces, block_pieces
from torchlin.theory import exact_filter, exact_visits, predict_filter, predict_sgd
from torchlin.theory.forms import Filter, Visits


def _split(bias: Any, variance: Any) -> dict[str, Any]:
    return {"risk": bias + variance, "bias": bias, "variance": variance}


def _exact_filter(form: Filter, sample: Sample, steps: Sequence[int]) -> Iterator[Piece]:
    for start in range(0, len(steps), 256):
        chunk = steps[start : start + 256]
        t = torch.tensor([float(step) for step in chunk], dtype=torch.float64, device=sample.w_star.device)
        parts = (part.cpu().numpy() for part in exact_filter.bias_and_variance(form, sample, t))
        yield Piece(chunk[-1], _split(*parts), partial(exact_filter.estimate, form, sample, t))


def _exact_visits(form: Visits, sample: Sample, steps: Sequence[int]) -> Iterator[Piece]:
    pending: list[Tensor] = []
    for step, *parts in exact_visits.bias_and_variance(form, sample, steps):
        pending.append(torch.stack(parts))
        if len(pending) == 16 or step == form.batches.steps:
            bias, variance = torch.cat(pending, dim=1).cpu().numpy()
            yield Piece(step, _split(bias, variance), partial(exact_visits.estimate, form, sample))
            pending = []


def _predicted(job: Job, steps: Sequence[int]) -> Piece:
    spec, form = job.spec, job.plan.form
    if isinstance(form, Visits):
        bias, variance, warnings = predict_sgd.predict(form, spec.spectrum, KURTOSIS[spec.design], steps)
    else:
        assert form
        bias, variance, warnings = predict_filter.predict(form, spec.spectrum, spec.n, np.array(steps, dtype=float))
        if spec.design != "gaussian":
            warnings.append(f"This prediction is for Gaussian data. With {spec.design} data, check it by method=exact.")
    return Piece(steps[-1], _split(bias[:, None], variance[:, None]), warnings=warnings)


def pieces(
    job: Job, plan: Plan, sample: Sample | None, steps: Sequence[int], state: dict[str, Any] | None = None
) -> Iterator[Piece]:
    """The curve at the ascending `steps`, from the start or from after `state`. Prediction has no sample."""
    if sample is None:
        yield _predicted(job, steps)
        return
    if steps[0] == 0 and not state:
        zero = torch.zeros_like(sample.eigenvalues)
        risk = sample.risk(zero[None]).cpu().numpy()
        yield Piece(0, _split(risk, 0 * risk) if job.method == "exact" else {"risk": risk}, zero.clone)
    loop, form = plan.loop, plan.form
    if job.method == "train" and loop:
        if loop.block and isinstance(form, Visits):
            yield from block_pieces(form, loop.block, sample, steps, state)
        else:
            yield from autograd_pieces(loop, sample, steps, state, may_rotate=job.source.mode != "dense")
    elif isinstance(form, Visits):
        yield from _exact_visits(form, sample, steps)
    elif form:
        yield from _exact_filter(form, sample, steps[bisect_right(steps, 0) :])


def extremes(sample: Sample) -> np.ndarray:
    """The least and the largest eigenvalue of XXᵀ/n on the rows' span: (lanes, 2)."""
    mu = sample.eigen[0]
    least = torch.where(mu[:, 0] > mu[:, -1] * torch.finfo(mu.dtype).eps * mu.shape[1], mu[:, 0], 0)
    return torch.stack([least, mu[:, -1].clamp(min=1e-200)], dim=1).cpu().numpy()


def diverged(job: Job, risk: np.ndarray) -> np.ndarray:
    spectrum = job.spec.spectrum
    return ~(risk <= 1e12 * (spectrum.signal + spectrum.noise_var))


def conditioning_warnings(job: Job) -> list[str]:
    top = job.spec.spectrum.eigenvalue(1)
    singular = job.spec.spectrum.least_sample_eigenvalue(job.spec.n) < 1e-14 * top
    if job.method != "predict" and singular and abs(job.plan.regularisation) < 1e-12 * top:
        return [
            "The sample is numerically singular and the penalty is below 1e-12·λ₁, so float64 gives no "
            "reliable answer. Regularise more."
        ]
    return []
