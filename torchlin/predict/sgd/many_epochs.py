"""The expected risk of SGD over any number of epochs: that of gradient flow, plus the noise of SGD's own steps."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from torchlin.forms.batches import fixed, replacement
from torchlin.forms.epoch_groups import groups
from torchlin.forms.visits import Visits
from torchlin.predict.expectation import ACCURACY, LEAST_RELATIVE_RISK, ROUNDING, TINY, Prediction
from torchlin.predict.filters import rational
from torchlin.predict.sgd import cells
from torchlin.predict.sgd.epoch_flow import EpochFlow, FlowRisk
from torchlin.predict.sgd.mean_field import Unstable
from torchlin.predict.sgd.sample_modes import typical_sample
from torchlin.predict.sgd.stability import check_step
from torchlin.predict.sgd.step_noise import Epochs, StepNoise
from torchlin.problems.spectrum import Array, Spectrum

_PRECISION = cells.Precision(still=0.005, moving=0.01)
_MAX_LEVEL = 3

# The groups of level 0. Each further level has twice as many.
_RATE_RATIO = 1.6  # The step size varies by at most this factor in a stretch or a group,
_NEGLIGIBLE_MOVE = 0.01  # unless λ₁ times the sum of its steps is less than this.
_GROWTH = 3  # From the start, groups and stretches grow by this factor.
_LEAST_GROUPS = 4
_BACKWARD_GROWTH = 8  # At every level, the groups before a step that is asked for grow backward by this factor.

_LEVEL_OF_FLOW = 2  # The flow's own risk is computed once, with the groups of this level.
_TIME_MARGIN = 1.1  # Its time differs between the levels by far less than this factor.

# The constants of the estimated error.
_STEP_SIZE_MARGIN = 2  # A mode's own noise is of the same order in the step size as what the flow leaves out.
_KEPT_NEIGHBOURS = 2  # It was chosen against the mean field at 6 to 12 epochs.
_ROUNDING_MARGIN = 3  # The estimate of the rounding error gives only its order.


def _epochs(form: Visits, spectrum: Spectrum, steps: Sequence[int], level: int) -> list[Epochs]:
    per_epoch, parts = form.batches.per_epoch, 2**level
    growth = _GROWTH ** (1 / parts)

    def growing(ratio: float, end: int) -> set[int]:
        return {round(count) for count in ratio ** np.arange(math.log(max(end, 1), ratio))}

    last = steps[-1] // per_epoch
    edges = growing(growth, last) | {last * part // (_LEAST_GROUPS * parts) for part in range(_LEAST_GROUPS * parts)}
    for before, step in zip([0, *steps], steps, strict=False):
        edges |= {step // per_epoch - back for back in growing(_BACKWARD_GROWTH, (step - before) // per_epoch)}
    graded = cells.graded_start(form, spectrum, steps[0], growth)
    cuts = {epoch * per_epoch for epoch in edges} | {step for step in graded if step < _GROWTH * parts * per_epoch}
    negligible = _NEGLIGIBLE_MOVE / (form.lr * float(spectrum.eigenvalue(1)))
    found = groups(
        form.schedule, form.batches, steps, _RATE_RATIO ** (1 / parts), negligible, {*cuts, form.average_after or 0}
    )
    return [Epochs.of(form, group) for group in found]


def _error_of_flow(form: Visits, flow: FlowRisk, risk: float) -> float:
    """Estimate, relative to the risk, what a flow with independent noise leaves out of SGD.

    docs/prediction_sgd.md explains each term, and compares their sum with the mean field and with simulations.
    """
    slope, in_fast_bands, s = flow.slope / risk, flow.in_fast_bands / risk, flow.self_fit
    of_noise = abs(1 - float(flow.risk.bias[0] + flow.risk.variance[0]) / risk)
    error = _STEP_SIZE_MARGIN * flow.of_step_size / risk
    if form.batches.order is replacement:
        return error
    error += s * of_noise + s**2 * slope + (s * slope + in_fast_bands / 2) / flow.epochs
    if form.batches.order is fixed:
        error += in_fast_bands + _KEPT_NEIGHBOURS * (of_noise * flow.fitted + s**2) + s * slope / 2
    return error


class Estimate(NamedTuple):
    found: Prediction  # With the doubts of the levels and of rounding, which are stated as they are.
    fluctuation: Array  # The relative error of the flow's own risk.
    error: Array  # The relative error of taking SGD for a flow with noise.
    peak: float  # The largest step size,
    typical: float  # and the root mean square of the step sizes.


def predict(form: Visits, spectrum: Spectrum, steps: Sequence[int]) -> Estimate:
    """Predict the risk at the ascending `steps`, none of which is 0."""
    bands = cells.coarse_bands(form, spectrum, 1)

    @cache
    def flow_at(level: int) -> EpochFlow:
        return EpochFlow(form, bands, _epochs(form, spectrum, steps, level))

    flow = flow_at(_LEVEL_OF_FLOW)
    rates, counts = np.hstack([(each.rate[:, 0], each.steps[:, 0] * each.group.repeats) for each in flow.epochs])
    check_step(spectrum, rates.max())
    sample = typical_sample(spectrum, form.batches.n, _TIME_MARGIN * flow.time(steps[-1]))
    flows = [flow.risk(spectrum, step) for step in steps]
    base = rational.Risk(*map(np.concatenate, zip(*(each.risk for each in flows), strict=True)))

    def at_level(level: int) -> Array | None:
        if level > _MAX_LEVEL:
            return None
        each = flow_at(level)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                noise = StepNoise(form, each.epochs, sample.modes(level), each.training_losses(sample))
                added = np.transpose([noise.risk(step, each.nominal.mean_square) for step in steps])
        except Unstable:
            return np.full((2, len(steps)), np.inf)
        return np.maximum(np.array([base.bias, base.variance]) + added, 0)

    found = cells.refined(form, spectrum, at_level, _PRECISION)
    risk = np.maximum(found.risk, TINY)
    with np.errstate(over="ignore", invalid="ignore"):
        rounding = (_ROUNDING_MARGIN * base.rounding + LEAST_RELATIVE_RISK * spectrum.signal) / risk
        found.doubts[ROUNDING] = found.doubts[ROUNDING] + np.where(rounding > ACCURACY, rounding, 0)
        # The noise is fed by the flow's training loss, which lacks the terms of order 1/n.
        of_noise = np.maximum(risk - base.bias - base.variance, 0) / risk
        shift = (abs(base.bias_shift) + abs(base.variance_shift)) / np.maximum(base.bias + base.variance, TINY)
        fluctuation = (base.near_d + base.fluctuation) / risk + of_noise * shift
        error = np.array([_error_of_flow(form, *pair) for pair in zip(flows, risk, strict=True)])
    return Estimate(found, fluctuation, error, rates.max(), np.average(rates**2, weights=counts) ** 0.5)
