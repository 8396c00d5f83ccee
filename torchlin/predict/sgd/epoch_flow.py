"""The gradient flow that SGD follows in the mean over many epochs: its clock, its rows' weights, and its risk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchlin.forms.batches import fixed, replacement
from torchlin.forms.contours import PRECISION, Poles, hyperbola
from torchlin.forms.linear import lengths
from torchlin.forms.visits import Visits
from torchlin.predict.expectation import TINY
from torchlin.predict.filters import hard_edge, rational
from torchlin.predict.filters import kappa as kappas
from torchlin.predict.sgd import weighted_rows
from torchlin.predict.sgd.epoch_cells import LARGEST_H, LEAST_H, decay
from torchlin.predict.sgd.sample_modes import TypicalSample
from torchlin.predict.sgd.step_noise import Epochs
from torchlin.predict.sgd.weighted_rows import RowWeights
from torchlin.problems.spectrum import Array, Bands, Spectrum

_SPACING = 0.16  # Of the contour's nodes, which gives it the error PRECISION.
_MAX_SELF_FIT = 0.9  # This keeps 1/(1 − s) finite. Far below it, the risk is withheld.
_LONGER = 0.01  # The risk's slope is taken from a flow that runs longer by this share.
_FAST = 4  # A band counts as learnt within an epoch from where λ times an epoch's time is about this.
_UNEQUAL = 1e-4  # Weights of a smaller variance count as equal.


def row_weights(form: Visits, epochs: Sequence[Epochs]) -> RowWeights:
    """In a fixed order, a row keeps its place in a schedule that restarts, or in a last batch that is smaller."""
    batches, corners = form.batches, form.schedule.corners
    if batches.order is not fixed or corners is None:
        return RowWeights(np.ones(1), np.ones(1))
    places = sorted({0, batches.runs[0].steps, batches.per_epoch, *corners.each_epoch})
    times = np.zeros(len(places) - 1)
    for each in epochs:
        firsts = [each.group.places.index(place) for place in places[:-1]]
        times += each.group.repeats * np.add.reduceat((each.steps * each.rate)[:, 0], firsts)
    rows = lengths([batches.samples_seen(place) for place in places])
    return RowWeights.normalised(rows / rows.sum(), times / rows)


def _self_fit(form: Visits, bands: Bands, epoch_times: Array) -> Array:
    """Return s for epochs whose steps have these sums.

    In the flow, a row meets the fit to itself at once. Without replacement it doesn't until the next epoch, and so it
    pulls harder by the factor 1/(1 − s).
    """
    if form.batches.order is replacement:
        return np.zeros(len(epoch_times))
    steps = float(form.batches.per_epoch)
    h = np.clip(epoch_times[:, None] / steps * bands.eigenvalue, LEAST_H, LARGEST_H)
    kept, _, mean_kept, mean_learnt = decay(h, np.array(steps))
    unmet = 1 - kept / ((1 - h) * mean_kept) if form.batches.order is fixed else mean_learnt
    return np.maximum(unmet @ bands.multiplicity, 0) / float(form.batches.n)


class _Clock(NamedTuple):
    """The flow's time in the stretches of all groups, one after another."""

    start: Array  # At the stretch's start in its group's first epoch.
    per_step: Array
    steps: Array
    per_epoch: Array  # The time of a whole epoch of its group.
    repeats: Array


class FlowRisk(NamedTuple):
    """The flow's risk at one step, and the sizes of what the flow leaves out of SGD."""

    risk: rational.Risk
    slope: float  # Of the risk, in the logarithm of the time.
    of_step_size: float  # What the first order in the step size would change.
    in_fast_bands: float  # The bias in the bands that one epoch learns.
    self_fit: float  # The root mean square of s.
    fitted: float  # The flow's effective dimension over n.
    epochs: float  # How many typical epochs would take as long.


class EpochFlow:
    def __init__(self, form: Visits, bands: Bands, epochs: Sequence[Epochs]) -> None:
        self.form, self.epochs, self.nominal = form, epochs, row_weights(form, epochs)
        share, weight = self.nominal
        repeats = np.array([float(each.group.repeats) for each in epochs])
        times = np.array([(each.steps * each.rate).sum() for each in epochs])
        self_fit = np.minimum(_self_fit(form, bands, times)[:, None] * weight, _MAX_SELF_FIT)  # (groups, weights)
        pull = weight / (1 - self_fit)
        self.rows = RowWeights.normalised(share, repeats * times @ pull)
        squares = self_fit**2 @ (share * weight)

        speed, counts = pull @ share, [len(each.steps) for each in epochs]
        before = np.append(0, np.cumsum(repeats * times * speed))
        per_step = [each.rate[:, 0] * factor for each, factor in zip(epochs, speed, strict=True)]
        steps = [each.steps[:, 0] for each in epochs]
        starts = [t + np.append(0, np.cumsum(c * dt)[:-1]) for t, c, dt in zip(before, steps, per_step, strict=False)]
        of_groups = np.repeat([times * speed, repeats], counts, axis=1)
        self.clock = _Clock(np.concatenate(starts), np.concatenate(per_step), np.concatenate(steps), *of_groups)
        self._place = {end: at for at, end in enumerate(end for each in epochs for end in each.group.ends)}
        self._speed = np.repeat(speed, counts)
        self._self_fit_squared = np.repeat(squares, counts)
        self._splits = np.cumsum(counts)[:-1]

    def time(self, step: int) -> float:
        start, per_step, steps, per_epoch, repeats = (each[self._place[step]] for each in self.clock)
        return float(start + per_step * steps + per_epoch * (repeats - 1))

    def training_losses(self, sample: TypicalSample) -> list[Array]:
        """Return the loss that the steps of each group's middle epoch meet: (stretches, targets).

        The first steps are too large for a flow, so each band's share of the signal is taken step by step instead.
        A row that has not met itself in this epoch has a larger residual, by the factor by which it pulls harder.
        """
        start, per_step, steps, per_epoch, repeats = self.clock
        losses = sample.training_loss(start + per_epoch * (repeats - 1) / 2 + per_step * (steps - 1) / 2)
        lam, _, energy = sample.bands
        logs, changes = np.zeros((2, len(lam))), []
        for each in self.epochs:
            per_stretch = each.steps * np.stack([np.log1p(-each.risk_lost(lam)), -2 * each.h(lam)])
            so_far, whole = per_stretch.cumsum(1), per_stretch.sum(1)
            middle = so_far - per_stretch * (1 + 1 / each.steps) / 2
            by_steps, by_flow = np.exp((logs + whole * ((each.group.repeats - 1) / 2))[:, None] + middle) @ energy
            changes.append(by_steps - by_flow)
            logs += whole * float(each.group.repeats)
        losses[:, 0] = np.maximum(losses[:, 0] + np.concatenate(changes), 0)
        return np.split(losses * self._speed[:, None] ** 2, self._splits)

    def _averaged(self, step: int) -> _Clock | None:
        """The stretches whose iterates the estimate at this step averages, if it is an average."""
        if (after := self.form.average_after) is None or step <= after:
            return None
        inside = slice(self._place[after] + 1 if after else 0, self._place[step] + 1)
        return _Clock(*(each[inside] for each in self.clock))

    def residual(self, step: int, mu: np.ndarray) -> np.ndarray:
        """Return what the estimate at this step leaves of the error along the eigenvalues μ."""
        if (averaged := self._averaged(step)) is None:
            return np.exp(-self.time(step) * mu)
        start, per_step, steps, per_epoch, repeats = (each[:, None] for each in averaged)

        def summed(exponent: np.ndarray, count: Array) -> np.ndarray:
            exponent = np.where(abs(exponent) < LEAST_H, LEAST_H, exponent)
            return np.expm1(-exponent * count) / np.expm1(-exponent)

        terms = np.exp(-(start + per_step) * mu) * summed(per_step * mu, steps) * summed(per_epoch * mu, repeats)
        return terms.sum(0) / (steps * repeats).sum()

    def _mean_so_far(self, values: Array, step: int) -> float:
        """The mean of a value of each stretch, over the time up to this step."""
        _, per_step, steps, _, repeats = self.clock
        so_far = slice(self._place[step] + 1)
        return float(np.average(values[so_far], weights=(per_step * steps * repeats + TINY)[so_far]))

    def _poles(self, step: int, top: float) -> Poles:
        """Three filters on one contour: the flow, a longer one, and one with the first order in the step size."""
        longest = shortest = max(self.time(step), LEAST_H / top)
        if averaged := self._averaged(step):
            shortest = max(averaged.start[0] + averaged.per_step[0], LEAST_H / top)
        start, z, weight = hyperbola(shortest, longest, _SPACING)
        own, longer = self.residual(step, -z), self.residual(step, -z * (1 + _LONGER))
        by_steps = own - self._mean_so_far(self.clock.per_step, step) * z / 2 * (longer - own) / _LONGER
        return Poles(np.array([start]), z[None], np.stack([own, longer, by_steps]) * weight, np.full(3, PRECISION))

    def _with_weights(self, found: rational.Risk, bands: Bands, noise_var: float, poles: Poles) -> rational.Risk:
        """The terms of order 1/n are taken to be the same share as with equal weights, and count as error."""
        weighted = weighted_rows.risk(bands, float(self.form.batches.n), noise_var, poles, self.rows)
        shifts = np.array([found.bias_shift, found.variance_shift])
        equal = np.array([found.bias, found.variance]) - shifts
        shifts *= np.divide(weighted, equal, out=np.ones_like(equal), where=equal > 0)
        bias, variance = weighted + shifts
        fluctuation = found.fluctuation + (self.rows.mean_square - 1) * abs(shifts).sum(0)
        return found._replace(bias=bias, variance=variance, fluctuation=fluctuation)

    def risk(self, spectrum: Spectrum, step: int) -> FlowRisk:
        n, poles = self.form.batches.n, self._poles(step, float(spectrum.eigenvalue(1)))
        bands = hard_edge.coarse(spectrum.all_bands, spectrum.d, rational.NEGLIGIBLE * poles.start[0])
        found = rational.of_poles(bands, float(n), spectrum.noise_var, poles)
        found = found.with_rare_samples(bands, n, lambda mu: self.residual(step, mu))
        if self.rows.mean_square - 1 > _UNEQUAL:
            found = self._with_weights(found, bands, spectrum.noise_var, poles)
        own, longer, by_steps = found.bias + found.variance

        lam, m, energy = bands
        kappa = kappas.of_poles(bands, float(n), poles.z)[0, :, None]
        left_by_fit = 2 * (poles.c[0] @ (kappa / (lam + kappa))).real - self.residual(step, lam)
        epoch_time = max(self._mean_so_far(self.clock.per_epoch, step), TINY)
        return FlowRisk(
            risk=rational.Risk(*(each[:1] for each in found)),
            slope=abs(longer - own) / _LONGER,
            of_step_size=abs(by_steps - own),
            in_fast_bands=abs((left_by_fit * np.tanh(lam * epoch_time / _FAST)) ** 2 @ energy),
            self_fit=self._mean_so_far(self._self_fit_squared, step) ** 0.5,
            fitted=float(m @ (lam / (lam + bands.kappa(poles.start, float(n))))) / n,
            epochs=max(self.time(step) / epoch_time, 1),
        )
