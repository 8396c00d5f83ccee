"""The risk that the noise of SGD's steps adds to gradient flow's. docs/prediction_sgd.md has the equations.

Arrays have the axes (stretches, targets, modes), or some of them. The two targets are the signal and the labels' noise.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torchlin.forms.batches import fixed, replacement
from torchlin.forms.epoch_groups import Group
from torchlin.forms.linear import lengths
from torchlin.forms.visits import Visits
from torchlin.predict.expectation import TINY
from torchlin.predict.sgd.epoch_cells import LARGEST_H, LEAST_H, decay
from torchlin.predict.sgd.mean_field import Unstable
from torchlin.predict.sgd.sample_modes import Modes
from torchlin.problems.spectrum import Array

_ROUNDS = 60  # A group whose iteration has not settled after so many rounds counts as unstable.
_TOLERANCE = 1e-3  # It ends once the training loss moves by less than this share.
_SERIES_BELOW = 1e-2  # For a smaller exponent, the closed form of `_deviation` cancels.


class Epochs(NamedTuple):
    """A group with the numbers of its stretches, each of shape (stretches, 1)."""

    group: Group
    steps: Array
    batch: Array
    rate: Array

    @classmethod
    def of(cls, form: Visits, group: Group) -> "Epochs":
        steps = lengths(group.places)[:, None]
        rows = lengths([form.batches.samples_seen(place) for place in group.places])[:, None]
        return cls(group, steps, rows / steps, form.lr * group.factors[:, None])

    def h(self, eigenvalues: Array) -> Array:
        return np.clip(self.rate * eigenvalues, LEAST_H, LARGEST_H)

    def risk_lost(self, eigenvalues: Array) -> Array:
        """The share D of a mode's own risk that a step on fresh rows removes."""
        h = self.h(eigenvalues)
        return 2 * h - (1 + 1 / self.batch) * h**2


def _deviation(log_ratio: Array, count: Array | float) -> Array:
    """Return the standard deviation of exp(k·log_ratio) over k = 0 … count − 1."""
    x = -log_ratio * count
    mean, mean_square = (np.expm1(-power * x) / (count * np.expm1(power * log_ratio)) for power in (1, 2))
    series = x * np.sqrt((1 - 1 / count**2) / 12) * np.exp(-(x + log_ratio) / 2)
    return np.where(x < _SERIES_BELOW, series, np.sqrt(np.maximum(mean_square - mean**2, 0)))


def _repeated(log_ratio: Array, count: float) -> tuple[Array, Array, Array, Array]:
    """Repeat x ← x·exp(log_ratio) + 1. Return the share of the start and the sum at the end, and then their means.

    A mean is over the values before each of the `count` repetitions.
    """
    lost = np.minimum(-np.expm1(log_ratio), 1 - np.finfo(float).eps)
    _, learnt, mean_kept, mean_learnt = decay(lost, np.array(count))
    return np.exp(count * log_ratio), learnt / lost, mean_kept, mean_learnt / lost


class _Stretches:
    """What each stretch of a group does to each mode."""

    def __init__(self, epochs: Epochs, mu: Array) -> None:
        self.group, self.steps, self.rows = epochs.group, epochs.steps, epochs.steps * epochs.batch
        self.h, self.batch, self.D = epochs.h(mu), epochs.batch, epochs.risk_lost(mu)
        self.ends = epochs.group.ends
        self.kept, self.learnt, self.mean_kept, self.mean_learnt = decay(self.h, self.steps)
        self.deviation = _deviation(np.log1p(-self.h), self.steps)
        self.log_kept = (self.steps * np.log1p(-self.h)).sum(0)  # Of a whole epoch.


def _fed_back(
    each: _Stretches, in_loss: Array, loss: Array, start: Array, centring: float
) -> tuple[Array, Array, Array]:
    """Take the modes' variances through a group, with its training `loss` of the flow.

    Return the variances at its end, their means in each stretch, and the training loss that they add there.
    `centring` is 1/n if an epoch visits every row once, and 0 otherwise.
    """
    kept, lost, mean_kept, mean_lost = decay(each.D, each.steps)
    stationary = each.h**2 / (each.D * each.batch)
    added, mean_added = stationary * lost, stationary * mean_lost
    if not ((gain := mean_added @ in_loss) < 1).all():
        raise Unstable

    # The sum of the weights of the rows' residuals so far. Its square is the part that the flow has already counted.
    total, counted = np.zeros_like(start), np.zeros((len(loss), *start.shape))
    for j, residual in enumerate(np.sqrt(loss)[..., None]):
        counted[j] = centring * (total * each.mean_kept[j] + residual * each.mean_learnt[j]) ** 2
        total = total * each.kept[j] + residual * each.learnt[j]
    known = loss - counted @ in_loss

    log_kept = (each.steps * np.log1p(-each.D)).sum(0)
    of_start, of_gain, mean_of_start, mean_of_gain = _repeated(log_kept, float(each.group.repeats))
    means, Q, typical = np.empty_like(counted), np.empty_like(loss), start
    for _ in range(_ROUNDS):  # Find the variances with which a typical epoch of the group starts.
        fresh = np.zeros_like(start)
        remaining = typical
        for j in range(len(loss)):
            means[j] = (remaining + fresh) * mean_kept[j]
            Q[j] = (known[j] + means[j] @ in_loss) / (1 - gain[j])
            remaining, fresh = remaining * kept[j], fresh * kept[j] + Q[j, :, None] * added[j]
        gained = np.maximum(fresh - centring * total**2, 0)
        before, typical = typical, start * mean_of_start + gained * mean_of_gain
        if (abs(typical - before) * mean_kept[0] @ in_loss <= _TOLERANCE * Q[0] + TINY).all():
            means = np.maximum(means + Q[..., None] * mean_added[:, None] - counted, 0)
            return start * of_start + gained * of_gain, means, means @ in_loss
    raise Unstable


class _Weights(NamedTuple):
    """The weights that the steps of a group have in the estimate, by stretch and mode."""

    mean: Array  # (2, stretches, modes). The two stand for the group's epochs, with their mean and their variance.
    deviation: Array  # The same for the standard deviation within the stretch.


class StepNoise:
    """The variance that each step injects, and from it the risk of the estimate at any step that ends a stretch."""

    def __init__(self, form: Visits, epochs: Sequence[Epochs], modes: Modes, losses: Sequence[Array]) -> None:
        self.form, self.modes, self.losses = form, modes, losses
        self.groups = [_Stretches(each, modes.eigenvalue) for each in epochs]
        self.n, self.order = float(form.batches.n), form.batches.order
        self.own: list[Array] = []  # The squared residual that a mode meets, beyond the flow's.
        variances, centring = np.zeros((2, len(modes.in_loss))), 0 if self.order is replacement else 1 / self.n
        for each, loss in zip(self.groups, losses, strict=True):
            variances, means, added = _fed_back(each, modes.in_loss, loss, variances, centring)
            self.own.append(added[..., None] + means)

    def _weights(self, step: int) -> Iterator[tuple[int, _Weights]]:
        """Go back from this step, and yield each group's index with its weights.

        A kick to the iterate moves the estimate by y times as much, so a step has the weight hy. Going back by one
        step, y ← (1 − h)y + share, where `share` is an iterate's weight in the average.
        """
        after = self.form.average_after
        after = after if after is not None and after < step else step
        y = np.full(len(self.modes.in_loss), float(after == step))
        for index in reversed(range(bisect_right([each.group.start for each in self.groups], step - 1))):
            each = self.groups[index]
            ends, repeats = each.ends, float(each.group.repeats)
            share = np.array([[1 / (step - after) if after < end <= step else 0.0] for end in ends])
            taken = bisect_right(ends, step)
            of_y, of_shares = np.zeros((2, len(ends), len(y)))  # At each stretch's end.
            of_y[:taken] = np.cumprod([np.ones_like(y), *each.kept[taken - 1 : 0 : -1]], axis=0)[::-1]
            kept, gained = of_y[0] * each.kept[0], np.zeros_like(y)
            for j in reversed(range(taken if share.any() else 0)):
                of_shares[j], gained = gained, gained * each.kept[j] + share[j] * each.steps[j] * each.mean_kept[j]
            if repeats == 1:
                typical, y = np.stack([y, y]), y * kept + gained
            else:
                of_start, of_gain, mean_of_start, mean_of_gain = _repeated(each.log_kept, repeats)
                spread = (y + gained / np.expm1(each.log_kept)) * _deviation(each.log_kept, repeats)
                typical = y * mean_of_start + gained * mean_of_gain + [[1], [-1]] * spread
                y = y * of_start + gained * of_gain
            last = each.h * (typical[:, None] * of_y + of_shares + share)  # The weight of a stretch's last step.
            mean = last * each.mean_kept + share * each.mean_learnt
            yield index, _Weights(mean, (last - share) * each.deviation)

    def _in_random_order(self, step: int) -> Array:
        variances = np.zeros((2, len(self.modes.in_loss)))
        for index, weights in self._weights(step):
            each, loss = self.groups[index], self.losses[index]
            squares = (weights.mean**2 + weights.deviation**2).mean(0) * each.steps / each.batch
            added = loss.T @ squares + np.einsum("jtm,jm->tm", self.own[index], squares)
            if self.order is not replacement:
                added -= ((np.sqrt(loss).T @ (weights.mean * each.steps)) ** 2).mean(0) / self.n
            variances += each.group.repeats * added
        return variances

    def _in_fixed_order(self, step: int, mean_square_weight: float) -> Array:
        """A row keeps its place and its neighbours, so its kicks add up over the epochs before they are squared."""
        places = sorted({place for each in self.groups for place in each.group.places})
        steps = lengths(places)[:, None, None]
        batch = lengths([self.form.batches.samples_seen(place) for place in places])[:, None, None] / steps
        of_flow, of_own = np.zeros((2, 2, len(steps), 2, len(self.modes.in_loss)))  # The mean, and the deviation.
        for index, weights in self._weights(step):
            each = self.groups[index]
            at = np.searchsorted(np.array(each.group.places[1:], dtype=object), places[1:])
            summed = each.group.repeats * np.stack([weights.mean.mean(0), weights.deviation.mean(0)])[:, :, None]
            of_flow += (summed * np.sqrt(self.losses[index])[..., None])[:, at]
            of_own += (summed * np.sqrt(self.own[index]))[:, at]
        counted = (steps * of_flow[0]).sum(0) ** 2 * mean_square_weight / self.n
        return (steps / batch * (of_flow**2 + of_own**2)).sum((0, 1)) - counted

    def risk(self, step: int, mean_square_weight: float) -> Array:
        """Return each target's added risk. The flow gives the rows weights of mean 1, and of this mean square."""
        if self.order is fixed:
            return self._in_fixed_order(step, mean_square_weight) @ self.modes.in_risk
        return self._in_random_order(step) @ self.modes.in_risk
