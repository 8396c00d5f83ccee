"""A prediction from any start, which is scored on any task.

The schemes know only a start at 0 and the task that they train on. This module gives them the problem that a start w₀
leaves of the target t, whose energies are e = λ|w₀ − t|². Their `Move` then tells where the estimate lies.

Starts, targets and estimates are *vectors*. In each band, a vector is a row of coefficients on a small basis: the true
targets, and one innovation for each stage so far. So it is an array (basis, bands), for the bands of `all_bands`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from torchlin.forms.form import Form
from torchlin.machine.threads import in_one_thread
from torchlin.messages.caveats import Caveat, Kind
from torchlin.predict import schemes
from torchlin.predict.expectation import TINY, Move, Prediction, beyond_accuracy
from torchlin.predict.scheme import Target
from torchlin.problems.sketched import Sketched
from torchlin.problems.spectrum import Array, Bands, Spectrum
from torchlin.settings.checks import SettingError

_ROUGH_BY_BAND = Caveat(
    Kind.APPROXIMATION, "The risk on another task is predicted less finely than that on the task that is trained on."
)


class Task(NamedTuple):
    target: Array  # A vector.
    scale: Array | float = 1.0  # By band: its eigenvalue, over the λ of the Gram matrix.


class Stage(NamedTuple):
    """Where a run starts, what it is trained on, and what it is scored on."""

    gram: Array  # (basis, basis, bands): λ⟨a, b⟩ within each band, in expectation, for a and b in the basis.
    start: Array  # A vector.
    trained: Task  # Its eigenvalues and its noise are those of the spectrum that the stage is predicted on.
    scored: Task | None = None  # None stands for the task that is trained on.

    @classmethod
    def first(cls, spectrum: Spectrum) -> Self:
        """The stage that `schemes.predict` stands for. The basis is w* alone, so the Gram matrix is the energy."""
        energy = spectrum.all_bands.energy
        return cls(energy[None, None], np.zeros((1, len(energy))), Task(np.ones((1, len(energy)))))

    def energy(self, w: Array, task: Task) -> Array:
        """Each band's share of the risk of a vector."""
        error = w - task.target
        return task.scale * np.einsum("ai,abi,bi->i", error, self.gram, error)

    def mean(self, move: Move) -> Array:
        return self.trained.target + move.left * (self.start - self.trained.target)

    def innovation(self, move: Move) -> Array:
        """The move's, with the λ of the Gram matrix. A band that the rows don't have gets none."""
        scale = self.trained.scale
        return np.divide(move.innovation, scale, out=np.zeros_like(move.innovation), where=np.greater(scale, 0))

    def risks(self, move: Move, task: Task) -> Array:
        """The bias and the variance after the move. The variance is what this stage's own noise causes."""
        of_start, of_noise = task.scale * self.innovation(move)
        return np.array([self.energy(self.mean(move), task).sum() + of_start.sum(), of_noise.sum()])

    def after(self, move: Move) -> Self:
        """The stage that starts where this one ends. The innovation joins the basis, orthogonal to all before it."""

        def widened(task: Task) -> Task:
            return task._replace(target=np.pad(task.target, ((0, 1), (0, 0))))

        gram = np.pad(self.gram, ((0, 1), (0, 1), (0, 0)))
        gram[-1, -1] = self.innovation(move).sum(0)
        start = np.vstack([self.mean(move), np.ones_like(move.left)])
        return type(self)(gram, start, widened(self.trained), self.scored and widened(self.scored))


class _Residual(Spectrum):
    """A spectrum with other energies, which are known only for its whole bands."""

    def __init__(self, source: Spectrum, energy: Array) -> None:
        self.d, self.noise_var, self.edges, self.is_flat = source.d, source.noise_var, source.edges, source.is_flat
        self._source, self._energy = source, energy

    def eigenvalue(self, i: ArrayLike) -> Array:
        return self._source.eigenvalue(i)

    def tail_trace(self, k: ArrayLike) -> Array:
        return self._source.tail_trace(k)

    def bands(self, start: float = 0, stop: float = np.inf) -> Bands:
        lam, m, _ = self._source.bands(start, stop)
        return Bands(lam, m, self._energy.copy() if (start, stop) == (0, np.inf) else np.full(len(m), np.nan))

    def coordinates(self, i: ArrayLike) -> tuple[Array, Array]:
        raise _only_first("this algorithm")

    def bands_near(self, eigenvalue: float) -> Bands:
        if not self.is_flat:
            raise _only_first("this algorithm on a spectrum that is a formula")
        return self.bands()


def _only_first(what: str) -> SettingError:
    return SettingError(f"method=predict serves {what} only from w = 0, and on the task that it is trained on.")


def _from_zero(form: Form, target: Target, stage: Stage) -> Target:
    """The problem that the start leaves, or a refusal."""
    if isinstance(target.spectrum, Sketched):
        raise _only_first("random features")
    residual = target._replace(spectrum=_Residual(target.spectrum, stage.energy(stage.start, stage.trained)))
    if not schemes.scheme_of(target.loss, form).has_moves(residual):
        raise _only_first("this algorithm")
    schemes.check(form, residual)
    return residual


@in_one_thread()
def move(form: Form, target: Target, stage: Stage, step: int) -> Move:
    """What the stage has done to its start by this step. `predict` tells how far that can be trusted."""
    residual, bands = _from_zero(form, target, stage), stage.start.shape[1]
    if not step:
        return Move(np.ones(bands), np.zeros((2, bands)))
    return schemes.scheme_of(target.loss, form).move(residual, step)


def predict(form: Form, target: Target, stage: Stage, steps: Sequence[int]) -> Prediction:
    """The expectations at the ascending steps.

    The risk on another task comes from moves, which lack a full prediction's refinements. Its stated error is that on
    the task that is trained on, plus the share by which the moves miss the risk there.
    """
    own = schemes.predict(form, _from_zero(form, target, stage), steps)
    if not stage.scored:
        return own
    moves = [move(form, target, stage, step) for step in steps]
    with np.errstate(invalid="ignore", over="ignore"):  # A step may diverge.
        trained, scored = (
            np.transpose([stage.risks(m, task) for m in moves]) for task in (stage.trained, stage.scored)
        )
        missed = np.where(own.risk < np.inf, abs(trained.sum(0) - own.risk) / np.maximum(own.risk, TINY), 0)
    bias, variance = np.where(own.risk < np.inf, np.maximum(scored, 0), np.inf)
    return Prediction(bias, variance, own.doubts | beyond_accuracy({_ROUGH_BY_BAND: missed}))
