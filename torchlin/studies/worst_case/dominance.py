"""The question whether some algorithms dominate others: one side's tuned risk over the other's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torchlin.evaluate.spec import Spec
from torchlin.problems.spectrum import Array
from torchlin.studies.worst_case.problems import Flat
from torchlin.studies.worst_case.questions import NO_SHORTCUTS, Case, Doubted, Shortcuts, checked_risk
from torchlin.tune.axes import Setting
from torchlin.tune.scan import BETWEEN, Focus, Scan

_LARGE = 1e200  # It stands for an infinite coefficient, since 0·∞ is NaN.
# A valley is too sharp to interpolate if the risk is so many times higher one setting away, or two.
_SHARP = {1: 3, 2: 30}
RIVALS = 2  # A line, or an algorithm, within this factor of the best by a rough risk may yet be the best.
_ONE_BAND_LEVELS = 48  # The targets to start from: so many with all their energy in each band,
_SCATTERED = 128  # and so many at random.
_MOVES = 47  # Tried around the best target in each round,
_MOVED_SHARE = 0.6  # each in about this share of the energies.


class _Best(NamedTuple):
    """One side's least risk for one target. If that is the risk of the estimate 0, there is no setting."""

    risk: float
    settings: dict[str, Setting]
    focus: Focus | None


def _is_sharp(risks: Array, at: int) -> bool:
    """Whether the valley at this index of an interpolated line may be deeper than it seems."""
    return any(
        risks[max(at - away * BETWEEN, 0) : at + away * BETWEEN + 1].max() > rise * risks[at]
        for away, rise in _SHARP.items()
    )


class _Side:
    """The settings of some algorithms, and last the estimate 0. Its risk is infinite unless one of them reaches it."""

    def __init__(self, scans: Sequence[Scan], spec: Spec, shortcuts: Shortcuts = NO_SHORTCUTS) -> None:
        scanned = [(scan, line) for scan in scans for line in scan.lines(spec, shortcuts.focus, shortcuts.is_sparse)]
        self.lines = [(scan, line.interpolated()) for scan, line in scanned]
        zero = np.append(np.ones(self.lines[0][1].coefficients.shape[1] - 1), 0)
        self.reaches_zero = any(scan.reaches_zero(spec) for scan in scans)
        if not self.reaches_zero:
            zero[:] = np.inf
        self.coefficients = np.minimum(np.vstack([*(line.coefficients for _, line in self.lines), zero]), _LARGE)
        self.in_doubt = np.concatenate([*(line.in_doubt for _, line in self.lines), [False]])
        self.ends = np.cumsum([len(line.points) for _, line in self.lines]).tolist()
        self.least_risk = max([1 / _LARGE, *(line.least_risk for _, line in scanned)])

    def tuned(self, targets: Array) -> tuple[Array, np.ndarray]:
        """The least risk for each target, which is NaN near rounding, and whether it is in doubt."""
        risks = targets @ self.coefficients.T
        best = risks.argmin(1)
        least = risks[np.arange(len(risks)), best]
        return np.where(least < self.least_risk * targets[:, :-1].sum(1), np.nan, least), self.in_doubt[best]

    def _best_of_line(self, spec: Spec, index: int, risks: Array, closely: bool) -> _Best:
        """A valley that is too sharp to be interpolated is searched by predictions, at ever closer settings."""
        (scan, line), at = self.lines[index], int(risks.argmin())
        risk = checked_risk(spec, scan, line.setting(at), risks[at])
        is_sharp = not line.jobs and _is_sharp(risks, at)
        for reach in (BETWEEN // 2, BETWEEN // 4, 1) if closely and is_sharp and spec.method == "predict" else ():
            for near in (each for each in (at - reach, at + reach) if 0 <= each < len(risks)):
                other = checked_risk(spec, scan, line.setting(near))
                if not other >= risk:  # It is lower, or NaN: a doubt so near is a doubt here.
                    at, risk = near, other
                    break
            if math.isnan(risk):
                break
        return _Best(risk, {scan.space.name: line.setting(at)}, line.focus(scan.space.name, at))

    def best(self, spec: Spec, target: Array, closely: bool) -> _Best:
        """The least risk for one target, checked, and its setting. The risk is NaN if it would come with a warning.

        The upper side of a ratio is tuned `closely`, since a search would exploit any slack in it.
        """
        *risks, (of_zero,) = np.split(self.coefficients @ target, self.ends)
        best_two = sorted(range(len(risks)), key=lambda index: risks[index].min())[:2]
        ceiling = min(RIVALS * risks[best_two[0]].min(), of_zero)
        found = [self._best_of_line(spec, i, risks[i], closely) for i in best_two if risks[i].min() < ceiling]
        zero = _Best(of_zero if self.reaches_zero else math.nan, {}, None)
        return min(found, key=lambda each: np.nan_to_num(each.risk, nan=-1), default=zero)


def _targets(logs: Array, snr: float, noiseless_from: float) -> Array:
    """From the logarithms of the energies over the noise, scaled so that the larger of signal and noise is 1.

    The noise is at least what `snr` asks for. Otherwise it is 0 once a logarithm reaches `noiseless_from`.
    """
    largest = logs.max(1)
    energy = np.exp(logs - np.maximum(largest, 0)[:, None])
    noise = np.where(largest < noiseless_from, np.exp(-np.maximum(largest, 0)), 0)
    noise = np.maximum(noise, energy.sum(1) / snr)
    return np.column_stack([energy, noise]) / np.maximum(noise, energy.sum(1))[:, None]


class _Walk(NamedTuple):
    """The fixed random numbers of the search for a target, which goes by the logarithms of energy over noise."""

    low: float  # At this logarithm a band has no energy.
    high: float
    noiseless_from: float
    starts: Array
    moves: Array


def least_energy(n: int, snr: float) -> float:
    """The weakest energy that is tried, over the noise. Learning starts to pay at 1/n, and this is far below."""
    return math.exp(-5) * min(snr, 1) / float(n) ** 2


@lru_cache(maxsize=16)
def _walk(bands: int, n: int, snr: float) -> _Walk:
    size, rng = math.log(n), np.random.default_rng(0)
    noiseless_from = 3 * size if snr == math.inf else math.inf
    low, high = math.log(least_energy(n, snr)), min(math.log(snr), noiseless_from) + 1
    levels = np.linspace(-size - 3, high, _ONE_BAND_LEVELS)
    in_one_band = np.where(np.eye(bands)[:, None], levels[:, None], low).reshape(-1, bands)
    scattered = np.clip(rng.uniform(-size - 6, high + 3, (_SCATTERED, bands)), low, high)
    moves = rng.uniform(-1, 1, (_MOVES, bands)) * (rng.random((_MOVES, bands)) < _MOVED_SHARE)
    return _Walk(low, high, noiseless_from, np.vstack([in_one_band, scattered]), np.vstack([np.zeros(bands), moves]))


def _checked(ours: _Side, theirs: _Side, spec: Spec, problem: Flat, rough: float) -> Case | None:
    at = replace(spec, problem=problem.table)
    if not (above := ours.best(at, problem.target, closely=True)).risk > 0:
        return None
    if not (below := theirs.best(at, problem.target, closely=False)).risk > 0:
        return None
    smaller, settings = min(above.risk, below.risk), above.settings | below.settings
    return Case(above.risk / below.risk, rough, problem, True, smaller, settings, below.focus)


@dataclass(frozen=True)
class Dominance:
    """The least tuned risk among our algorithms, over the least among theirs."""

    ours: Sequence[Scan]
    theirs: Sequence[Scan]
    snr: float

    @property
    def scans(self) -> Sequence[Scan]:
        return [*self.ours, *self.theirs]

    def on_trials(self, trials: range) -> "Dominance":
        ours, theirs = ([scan.on_trials(trials) for scan in side] for side in (self.ours, self.theirs))
        return Dominance(ours, theirs, self.snr)

    def _worst_target(
        self, ours: _Side, theirs: _Side, walk: _Walk, floor: float, doubted: Doubted
    ) -> tuple[Array, float]:
        """The target of the largest rough ratio, and that ratio, sought from a scatter by ever smaller moves.

        The logarithm of a risk changes no faster than those of the energies. So the walk ends early once its moves are
        too small to reach the floor.
        """
        logs, width = walk.starts, walk.high - walk.low
        for reach in width / 4 * 0.5 ** np.arange(math.log2(width) + 5):
            targets = _targets(logs, self.snr, walk.noiseless_from)
            (above, above_in_doubt), (below, below_in_doubt) = ours.tuned(targets), theirs.tuned(targets)
            ratios, in_doubt = np.fmax(above / below, 0), above_in_doubt | below_in_doubt
            doubted.note(ratios[in_doubt])
            ratios[in_doubt] = 0
            if (
                theirs.reaches_zero
            ):  # Where nothing can be learnt the ratio is 1, which would hide every slope below it.
                ratios[(below > 0.5 * targets[:, :-1].sum(1)) & (ratios < 1.01)] = 0
            centre, ratio = logs[ratios.argmax()], float(ratios.max())
            if ratio * math.exp(reach) < floor:
                break
            logs = np.minimum(np.maximum(centre + reach * walk.moves, walk.low), walk.high)
        is_empty = centre <= walk.low
        is_empty[centre.argmax()] = False  # One band keeps its energy, or a side that returns 0 would have no risk.
        (target,) = _targets(np.where(is_empty, -np.inf, centre)[None], self.snr, walk.noiseless_from)
        return target, ratio

    def worst(
        self, spec: Spec, problem: Flat, shortcuts: Shortcuts = NO_SHORTCUTS, doubted: Doubted | None = None
    ) -> Case | None:
        """Our side is always scanned whole, since a setting that it missed would make the ratio too large."""
        ours, theirs, doubted = _Side(self.ours, spec), _Side(self.theirs, spec, shortcuts), doubted or Doubted()
        walk = _walk(len(problem.energy), spec.n, self.snr)
        target, rough = self._worst_target(ours, theirs, walk, shortcuts.floor, doubted)
        if not rough > 0:
            return None
        if rough < shortcuts.floor:
            return Case(rough, rough, problem.aimed(target))
        if not (case := _checked(ours, theirs, spec, problem.aimed(target), rough)):
            doubted.note(rough)
        return case

    def as_given(self, spec: Spec, problem: Flat) -> Case | None:
        if not problem.energy.any():  # Then the estimate 0 has no risk.
            return None
        ours, theirs = _Side(self.ours, spec), _Side(self.theirs, spec)
        (above, below), in_doubt = np.hstack([side.tuned(problem.target[None]) for side in (ours, theirs)])
        return (
            _checked(ours, theirs, spec, problem, above / below) if above / below > 0 and not in_doubt.any() else None
        )
