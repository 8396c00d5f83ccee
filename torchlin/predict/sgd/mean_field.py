"""Multi-epoch SGD on Gaussian data, in mean field. docs/prediction_sgd.md has the equations, whose symbols these are.

Matrices are cells × cells. A matrix row depends only on itself and on earlier rows, so the rows are filled a block at a
time, each block by fixed-point iteration. A kick is what a cell adds to a band's error. Cell 0 has no steps, and its
kick is the error at the start.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import scipy

from torchlin.forms.batches import Order, fixed, reshuffle
from torchlin.forms.linear import lengths
from torchlin.forms.visits import Visits
from torchlin.predict.expectation import TINY
from torchlin.predict.sgd import cells
from torchlin.predict.sgd.epoch_cells import Cells
from torchlin.problems.spectrum import Array, Bands

_BLOCK = 16  # The most cells that are iterated together.
_ROUNDS = 60  # An iteration that has not settled after so many rounds counts as unstable.
_LEAST_SCALE = 1e-3  # A target's change is judged against its own risk plus this share of all the targets' risk.


class Unstable(ArithmeticError):
    """The equations have no stable solution that the iteration can find."""


def _quadratic(vectors: Array, matrices: Array) -> Array:
    """Return vᵀAv for the vectors v (rows, bands, cells) and each target's matrix A: (targets, rows, bands)."""
    flat = vectors.reshape(-1, vectors.shape[-1])
    return np.einsum("rvs,vs->rv", flat @ matrices, flat).reshape(-1, *vectors.shape[:2])


def _set_rows(symmetric: Array, rows: slice, values: Array) -> None:
    """Write these rows of each target's symmetric matrix, and the columns that mirror them."""
    symmetric[:, : rows.stop, rows] = values.mT
    symmetric[:, rows, : rows.stop] = values


def _same_and_mask(order: Order, epoch: np.ndarray, rows: Array, n: float) -> tuple[np.ndarray, Array]:
    """Return two matrices, given each cell's epoch and its number of rows.

    The first tells whether two cells are at the same place of their epochs, for a fixed order, and whether they are
    in the same epoch, for the others. The second has the chance that a row of cell t is a given row of cell s.
    """
    is_earlier, has_steps = epoch[:, None] > epoch, epoch >= 0
    if order is fixed:
        place = np.arange(len(epoch)) - np.searchsorted(epoch, epoch)
        same_place = (place[:, None] == place) & has_steps & has_steps[:, None]
        return same_place, np.where(same_place & is_earlier, 1 / rows, 0)
    may_repeat = is_earlier if order is reshuffle else np.tri(len(epoch), dtype=bool)
    return epoch[:, None] == epoch, np.where(may_repeat & has_steps, 1 / n, 0)


class MeanField:
    """The unknowns of the equations, which `risks` fills in from the first cell to the last."""

    tolerance = 1e-4  # The iteration in a block stops at this relative change.

    def __init__(self, form: Visits, bands: Bands, noise_var: float, edges: Sequence[int], coefficients: Cells) -> None:
        self.n, self.m, self.order = float(form.batches.n), bands.multiplicity, form.batches.order
        self.cell = cell = Cells(*(np.pad(each, ((1, 0), (0, 0))) for each in coefficients))
        energy, self.noise = cells.targets(bands, noise_var)
        self.rows = np.append(1, lengths([form.batches.samples_seen(edge) for edge in edges]))
        self.epoch = epoch = np.array([-1, *(edge // form.batches.per_epoch for edge in edges[:-1])])
        after = edges[-1] if form.average_after is None else form.average_after
        averaged = np.where([edge >= after for edge in edges[:-1]], lengths(edges), 0)
        self.averaged = np.append(0, averaged)  # How many of each cell's iterates are in the average.

        size = len(edges)
        self.same, self.mask = _same_and_mask(self.order, epoch, self.rows, self.n)
        self.a = cell.learnt.T.copy()
        k = np.sqrt(cell.noise * self.rows[:, None]).T
        self.kick = k if self.order is fixed else self.a
        self.scatter = np.maximum((k / np.maximum(self.a, TINY)) ** 2 - 1, 0) / self.rows  # (k²/a² − 1)/c

        self.G, self.G_means = np.zeros((len(self.m), size)), list[tuple[slice, Array]]()
        self.G[:, 0] = 1
        self.G_sum, self.GK = np.zeros_like(self.G), np.zeros((size, size))  # GK = ΓK = I − Γ
        self.C, self.Delta, self.Xi = np.zeros((3, len(self.noise), size, size))
        self.Q = np.zeros((len(self.noise), size))  # Its diagonal: the mean squared residual.
        self.V, self.V_mean = np.zeros((2, len(self.noise), size, len(self.m)))  # V[:, t] is at the end of cell t.
        self.V[:, 0] = energy

    def _propagate(self, rows: slice, from_earlier: Array, mean: Array, end: Array) -> None:
        """Take G through the block with the present ΓK, and write Ḡ to `mean` and each cell's last G to `end`.

        `from_earlier` is the part of F that comes from the cells before the block.
        """
        cell, G, within = self.cell, self.G[:, : rows.stop], self.GK[rows, rows]
        for i, t in enumerate(range(rows.start, rows.stop)):
            F = from_earlier[i] - np.tensordot(within[i, :i], mean[:i], 1) if within.any() else from_earlier[i]
            mean[i] = cell.mean_kept[t, :, None] * G - cell.mean_learnt[t, :, None] * F
            mean[i, :, t] += cell.mean_learnt[t] / cell.learnt[t]
            mean[i] /= 1 - within[i, i] * cell.mean_learnt[t, :, None]  # F also has a part from this very cell.
            G = cell.kept[t, :, None] * G - cell.learnt[t, :, None] * (F - within[i, i] * mean[i])
            G[:, t] += 1
            end[i] = G

    def _respond(self, rows: slice) -> tuple[Array, Array]:
        """Fill these rows of ΓK, and return Ḡ and G at the cells' ends, each (rows, bands, cells so far)."""
        start, stop = rows.start, rows.stop
        mean, end, from_earlier = np.zeros((3, stop - start, len(self.m), stop))
        for _ in range(_ROUNDS):
            self._propagate(rows, from_earlier, mean, end)
            K = self.mask[rows, :stop] * np.einsum("tbs,bs->ts", mean, self.m[:, None] * self.a[:, :stop])
            known = K - K[:, :start] @ self.GK[:start, :stop]  # (I + K)ΓK = K, and the earlier rows of ΓK are known.
            GK = scipy.linalg.solve_triangular(np.eye(stop - start) + K[:, rows], known, lower=True, check_finite=False)
            if (abs(GK - self.GK[rows, :stop]).sum(1) <= self.tolerance * abs(GK).sum(1)).all():
                self.G[:, :stop] = end[-1]
                self._keep(rows, mean)
                return mean, end
            self.GK[rows, :stop], from_earlier[:] = GK, 0
            for earlier, block in self.G_means:
                from_earlier[..., : earlier.stop] -= np.tensordot(GK[:, earlier], block, 1)
        raise Unstable

    def _keep(self, rows: slice, mean: Array) -> None:
        """Store a block's Ḡ. Small blocks are joined, since each costs a call in every later round."""
        if self.G_means and rows.stop - self.G_means[-1][0].start <= 2 * _BLOCK:
            earlier, block = self.G_means.pop()
            widened = np.pad(block, ((0, 0), (0, 0), (0, len(mean))))
            rows, mean = slice(earlier.start, rows.stop), np.vstack([widened, mean])
        self.G_means.append((rows, mean))

    def _own(self, stop: int) -> Array:
        """Return the part fV of S, with the energies as cell 0's: (targets, bands, cells so far)."""
        return np.concatenate([self.V[:, :1], self.cell.own[1:stop] * self.V[:, : stop - 1]], axis=1).mT

    def _correlate(self, rows: slice, mean: Array) -> None:
        """Fill these rows of C, except for its diagonal."""
        stop, diagonal = rows.stop, np.arange(rows.start, rows.stop)
        kick = self.kick[:, :stop]
        GS = ((mean * kick).reshape(-1, stop) @ self.Xi[:, :stop, :stop]).reshape(-1, *mean.shape)
        GS = GS * (self.m[:, None] * kick) + mean * self._own(stop)[:, None]
        risks = self.C[:, diagonal, diagonal]
        C = np.zeros((len(GS), len(mean), stop))
        for earlier, block in self.G_means:
            C[..., earlier] = np.tensordot(GS[..., : earlier.stop], block, ((2, 3), (1, 2)))
        _set_rows(self.C, rows, C)
        self.C[:, diagonal, diagonal] = risks

    def _residuals(self, rows: slice, Gamma: Array) -> None:
        """Compute these rows of Q, Δ and Ξ from C."""
        so_far, diagonal = (slice(None), slice(rows.stop), slice(rows.stop)), np.arange(rows.start, rows.stop)
        same, inside = self.same[rows, : rows.stop], diagonal - rows.start
        M = Gamma[rows] @ (self.C[so_far] + self.noise[:, None, None]) @ Gamma.T
        if self.order is fixed:
            self.Q[:, rows] = M[:, inside, diagonal]
            _set_rows(self.Xi, rows, M * same / self.rows[rows, None])
            return
        GK = self.GK[so_far[1:]]
        Q = M + self.n * GK[rows] @ self.Delta[so_far] @ GK.T
        Delta = -Q * same / self.n if self.order is reshuffle else np.zeros_like(Q)
        self.Q[:, rows] = Q[:, inside, diagonal]
        Delta[:, inside, diagonal] += self.Q[:, rows] / self.rows[rows]
        _set_rows(self.Delta, rows, Delta)
        _set_rows(self.Xi, rows, M / self.n + Gamma[rows] @ self.Delta[so_far] @ Gamma.T)

    def _update_risks(self, rows: slice, wanted: Array, Gamma: Array) -> bool:
        """Move V to the values `wanted` by the equations, and tell whether the move was within the tolerance.

        A change in a cell's risk changes its gradient noise, and so the risk again. That loop is solved for at once.
        """
        cell, settled = self.cell, True
        fed = np.zeros_like(wanted[:, 0])
        moved = fed
        for i, t in enumerate(range(rows.start, rows.stop)):
            fed = cell.kept[t] ** 2 * fed + cell.own[t] * moved
            V = wanted[:, i] + fed
            varying = self.m * (cell.mean_noise[t] - cell.late[t] * cell.noise[t])
            self.V_mean[:, t] = cell.late[t] * V + cell.early[t] * self.V[:, t - 1] + varying * self.Q[:, t, None]
            gain = Gamma[t, t] ** 2 * (self.m @ cell.mean_noise[t])
            if not gain < 1:
                raise Unstable
            step = (self.V_mean[:, t].sum(1) - self.C[:, t, t]) / (1 - gain)
            added = np.outer(Gamma[t, t] ** 2 * step, self.m * cell.noise[t])
            moved, fed = V + added - self.V[:, t], fed + added
            self.V[:, t] = V + added
            self.C[:, t, t] += step
            scale = self.V[:, t].sum(1) + _LEAST_SCALE * self.V[:, t].sum()
            settled &= bool((abs(moved).sum(1) <= self.tolerance * abs(scale)).all())
        return settled

    def _feed(self, rows: slice, mean: Array, end: Array) -> None:
        """Fill these rows of V and C, given the block's Ḡ in `mean` and G in `end`."""
        stop = rows.stop
        Gamma = np.eye(stop) - self.GK[:stop, :stop]
        kicks, squares = end * self.kick[:, :stop], end**2
        scattered = np.zeros_like(end) if self.order is fixed else (kicks @ Gamma) ** 2 * self.scatter[:, :stop]
        for _ in range(_ROUNDS):
            self._correlate(rows, mean)
            self._residuals(rows, Gamma)
            of_kicks = _quadratic(kicks, self.Xi[:, :stop, :stop])
            of_scatter = np.tensordot(self.Q[:, :stop], scattered, (1, 2))
            of_own_risk = np.einsum("tbs,rbs->rtb", squares, self._own(stop))
            wanted = self.m * (of_kicks + of_scatter) + of_own_risk
            settled = self._update_risks(rows, wanted, Gamma)
            self._residuals(rows, Gamma)
            if settled:
                return
        raise Unstable

    def _of_average(self, t: int) -> Array:
        """Return each target's risk of the averaged iterate at the end of cell t.

        It is computed from G and Ξ. C can't give it, since C's fast bands are right only in their sum.
        """
        so_far, steps = slice(t + 1), self.averaged[: t + 1].sum()
        response = self.G_sum[:, so_far] / steps  # Of the average, to a kick in each cell.
        share, a = self.averaged[so_far] / steps, self.a[:, so_far]
        y = response * a  # The weight of a cell's mean residual in the average.
        y_within = (response - share / np.maximum(a, TINY)) * np.sqrt(self.cell.uneven[so_far].T)
        Xi, V, Q = self.Xi[:, so_far, so_far], self.V_mean[:, so_far].mT, self.Q[:, so_far]
        if self.order is fixed:  # A coordinate's own risk recurs with the rows, as the residual does.
            spread = np.sqrt(self.m[:, None] + np.maximum(V, 0) / np.maximum(Q[:, None], TINY))
            noise = sum(((each * spread) @ Xi * each * spread).sum((1, 2)) for each in (y, y_within))
        else:
            own = ((y**2 + y_within**2) / self.rows[so_far] * V).sum((1, 2))
            between_cells = _quadratic(y[None], Xi)[:, 0]
            within_cells = Q / self.rows[so_far] @ (y_within**2).T
            noise = (between_cells + within_cells) @ self.m + own
        return self.V[:, 0] @ response[:, 0] ** 2 + noise

    def _of_iterate(self, t: int) -> Array:
        """Return each target's risk of the iterate at the end of cell t."""
        fresh = np.outer(self.Q[:, t], self.m * self.cell.noise[t])
        fed = self.C[:, t, t] + self.noise
        return cells.at_cell_end(self.V[:, t], fresh, self.cell.late[t], fed, self.noise)

    def risks(self, wanted: set[int]) -> Iterator[Array]:
        """Solve the equations, and yield the targets' risks at the end of each wanted cell."""
        for _, group in groupby(range(1, len(self.epoch)), self.epoch.__getitem__):
            members = list(group)
            for block in np.array_split(members, math.ceil(len(members) / _BLOCK)):
                rows = slice(block[0], block[-1] + 1)
                before = self.G[:, : rows.stop].copy()
                mean, end = self._respond(rows)
                self._feed(rows, mean, end)
                for t, G_start, G_mean, G_end in zip(block, [before, *end[:-1]], mean, end, strict=True):
                    if self.averaged[t]:
                        # Ḡ is over the iterates before each step, and the estimate is over those after it.
                        self.G_sum[:, : rows.stop] += self.averaged[t] * G_mean - G_start + G_end
                    if t in wanted:
                        yield self._of_average(t) if self.averaged[t] else self._of_iterate(t)
