"""Optimizers whose update is linear in their state and in one gradient, and that update as matrices.

Such an optimizer has k state vectors s, which start at 0, and the first is its estimate. Each coordinate follows

    s ← s + Ds + bg,    where g is the gradient at the point c·s.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from torchlin.forms.batches import Batches
from torchlin.forms.form import Form
from torchlin.problems.spectrum import Array

ULP = 2.0**-53  # The spacing of the floats just below 1.
_ROUNDING = 64 * ULP  # A sum that is at most this share of its terms is taken for 0.
_REST_DECIMALS = 2  # The state at rest is rounded to so many decimals, so that 1 is exactly 1.

Gradient = Callable[[Any], Any]
Changes = Callable[[tuple[Any, ...], Gradient], Sequence[Any]]  # (state, gradient) -> the change of each state


def lengths(edges: Sequence[int]) -> Array:
    """Subtracted as integers, since floats can't tell the last steps of 10⁴⁰ apart."""
    return np.array([stop - start for start, stop in pairwise(edges)], dtype=float)


class Matrices(NamedTuple):
    """The matrices of several steps, along the first axis."""

    D: Array  # (steps, k, k)
    b: Array  # (steps, k)
    c: Array  # (steps, k)

    @classmethod
    def from_entries(cls, entries: Array) -> "Matrices":
        """From what `entries_of` returns."""
        return cls(entries[:, :-1, :-1], entries[:, :-1, -1], entries[:, -1, :-1])

    @property
    def diagonal(self) -> Array:
        return np.einsum("sii->si", self.D)

    def rest(self) -> Array:
        """Return the state v at which the optimizer would stay if the minimum were at 1, as nearly as there is one.

        It solves Dv = 0 and c·v = 1, with v₀ = 1. It is 1 for each copy of the weights, and 0 for each buffer.
        """
        rows = np.concatenate([self.D.reshape(-1, self.c.shape[1]), self.c])
        wanted = np.append(np.zeros(self.b.size), np.ones(len(self.c)))
        sizes = np.where(rows.any(1), abs(rows).max(1), 1)
        others = np.linalg.lstsq(rows[:, 1:] / sizes[:, None], (wanted - rows[:, 0]) / sizes)[0]
        return np.append(1, others.round(_REST_DECIMALS))

    def of_errors(self, v: Array) -> "Matrices":
        """Return the same steps for x = (s₀ − w*, s₁ − v₁s₀, …, w*), in which c·x is the error where g is taken.

        That is exact for any v. If v is the state at rest, w* has no effect on the others, which so keep their digits.
        """
        D, b, c = self
        # A diagonal that is a whole multiple of ULP may have come from subtracting 1, and carry that rounding.
        subtracted = np.where((self.diagonal != 0) & (self.diagonal % ULP == 0), abs(v), 0)
        drift = _unless_rounding(D @ v, abs(D) @ abs(v) + subtracted / 16)
        offset = _unless_rounding(c @ v - 1, abs(c) @ abs(v))
        by_state = np.concatenate([drift[..., None], D[..., 1:], drift[..., None]], axis=2)
        to_x = np.eye(len(v) + 1, len(v))
        to_x[1:-1, 0] = -v[1:]
        return Matrices(to_x @ by_state, b @ to_x.T, np.column_stack([1 + offset, c[:, 1:], offset]))


def _unless_rounding(total: Array, terms: Array) -> Array:
    return np.where(abs(total) > _ROUNDING * terms, total, 0)


def entries_of(changes: Changes, states: int, *steps: int) -> Array:
    """Return [[D, b], [c, 0]], by calling the update on unit vectors. It may return them for many `steps` at once."""
    units, entries = np.eye(states + 1), np.empty((*steps, states + 1, states + 1))

    def gradient(point: Any) -> Array:
        entries[..., states, :] = point
        return units[states]

    for row, change in enumerate(changes(tuple(units[:states]), gradient)):
        entries[..., row, :] = change
    return entries


@dataclass(frozen=True)
class LinearForm(Form):
    """Linear steps on batches of rows. A cell is a stretch of steps, and the cell (a, b] has the edges a and b."""

    batches: Batches
    lr: float

    @property
    def last_step(self) -> int:
        return self.batches.steps

    @property
    def parameters(self) -> dict[str, float]:
        return {"lr": self.lr}

    @property
    def sequential_batches(self) -> Batches:
        return self.batches

    @property
    def averaged_from(self) -> int | None:
        """If the estimate is the mean of the first state over the steps after some step, that step."""
        return None

    @property
    def random_part(self) -> str | None:
        """The key of a user's function that gives other numbers when it is asked again, if there is one."""
        return None

    @property
    def rounded_after(self) -> int | None:
        """The step after which the rounding inside the update itself may matter."""
        return None

    @property
    @abstractmethod
    def reach(self) -> float:
        """About the farthest that the whole run moves along a constant gradient of 1. For SGD it is ηt."""

    @abstractmethod
    def cell_edges(self, top_eigenvalue: float) -> list[int]:
        """Steps from 0 to the last, between which no entry of the matrices that matters changes more than twofold."""

    @abstractmethod
    def in_cells(self, edges: Sequence[int]) -> Matrices:
        """The mean step of each cell, as `Matrices.of_errors` gives it. The edges include the `cell_edges`."""
