"""The moves of the search over spectra at one size: a scatter, differential evolution, and a polish."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from torchlin.evaluate.spec import Spec
from torchlin.messages.progress import Task
from torchlin.messages.wording import number
from torchlin.problems.spectrum import Array
from torchlin.settings.checks import SettingError
from torchlin.studies.worst_case import problems
from torchlin.studies.worst_case.problems import Flat
from torchlin.studies.worst_case.questions import NO_SHORTCUTS, Case, Doubted, Question, Shortcuts

SPARE = 0.002  # The share of the ratio that may be given up for a band less.

_INFINITE = 1e300  # It stands for an infinite ratio, since the minimisers subtract losses.
NO_CASE = 1e3  # The loss of a spectrum that gives no ratio. It is above that of any ratio in float64.
_LEAST_EIGENVALUE = 1e-90  # Prediction resolves no smaller regularisation.
_SETTLED = 1e-4  # A minimiser stops once its losses differ by less than this.
# Neighbours tend to fail the tuner's check together, so the points to fall back on spread out. They are those of these
# ranks, and the first whose loss is so much above the best.
_RESERVE_RANKS, _RESERVE_LOSSES = (1, 3, 10, 30), (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_OTHER_LOG_TRACE = -3.0  # Whether the trace matters is tried with a twentieth of it.
_GRID_NOISE = 0.01  # Rescaling a problem moves its loss by up to this, through where the scanned settings fall.
_CLOSER_LOOKS = 3  # Each moves the setting by at most a factor of 4, and usually far less.
_LOOKED_AT_AGAIN = 3  # So many of a sparse scatter's best get a whole scan, since it may have misjudged their order.


def loss_of(case: Case | None) -> float:
    """Minus the logarithm of the ratio, which is what the minimisers are given."""
    return -math.log(min(case.ratio, _INFINITE)) if case else NO_CASE


def with_spectrum(spec: Spec, problem: Flat) -> Spec | None:
    """The spec of this problem, or None if the problem is beyond float64."""
    try:
        return replace(spec, problem=problem.table) if problem.eigenvalue[-1] > _LEAST_EIGENVALUE else None
    except SettingError:
        return None


class Found(NamedTuple):
    """A point of `problems.box`, and the checked case of its spectrum."""

    point: Array
    case: Case

    @property
    def loss(self) -> float:
        return loss_of(self.case)


def _ranked(found: Iterable[Found]) -> list[Found]:
    return sorted(found, key=lambda each: each.loss)


def leader(found: Iterable[Found | None]) -> Found | None:
    return min(filter(None, found), key=lambda each: each.loss, default=None)


def nelder_mead(
    loss: Callable[[Array], float], start: Array, sides: Array, calls: int, box: Array | None = None
) -> Array:
    """A better point near `start`, from the simplex that has the rows of `sides` as its sides."""
    simplex = np.vstack([start, start + sides])
    options = {"maxfev": calls, "initial_simplex": simplex, "fatol": _SETTLED, "xatol": math.inf, "adaptive": True}
    return scipy.optimize.minimize(loss, start, method="Nelder-Mead", bounds=box, options=options).x


def _key(problem: Flat) -> bytes:
    return problem.eigenvalue.tobytes() + problem.multiplicity.tobytes()


class _Climb:
    """The loss for a minimiser that stays near its best point, which is kept here.

    Each spectrum is taken to be like that point's. Only one that promises a worse ratio is checked. The others have
    their rough ratios, corrected by the factor that the check made to the best point's.
    """

    def __init__(self, search: "Search", best: Found) -> None:
        self.search, self.best = search, best

    def __call__(self, point: Array) -> float:
        leading = self.best.case
        case = self.search.quickly(point, Shortcuts(floor=leading.rough_ratio, near=leading))
        if case and not case.is_checked and leading.rough_ratio < math.inf:
            return self.best.loss + math.log(leading.rough_ratio / case.rough_ratio)
        if case and loss_of(case) < self.best.loss:
            self.best = Found(point.copy(), case)
        return loss_of(case)


class Search:
    def __init__(self, question: Question, spec: Spec, progress: Task, worst: Case | None = None) -> None:
        self.question, self.spec, self.progress = question, spec, progress
        self.worst = worst  # So far.
        self.doubted = Doubted()
        self.checked: dict[bytes, Found] = {}  # By spectrum. Many points share one, since the box passes the limits.

    @property
    def _finding(self) -> str:
        return f"worst ratio so far {number(self.worst.ratio)}" if self.worst else "no ratio yet"

    def _computed(self, point: Array, problem: Flat, shortcuts: Shortcuts) -> Case | None:
        spec = with_spectrum(self.spec, problem)
        case = self.question.worst(spec, problem, shortcuts, self.doubted) if spec else None
        known = self.checked.get(_key(problem))
        if known and loss_of(case) >= known.loss:
            case = known.case
        elif case and case.is_checked:
            self.checked[_key(problem)] = Found(point.copy(), case)
            self.worst = min(self.worst, case, key=loss_of)
        self.progress.advance(self._finding)
        return case

    def quickly(self, point: Array, shortcuts: Shortcuts) -> Case | None:
        """The worst case on the point's spectrum, as far as it is known or these shortcuts find it."""
        problem = problems.decoded(point, self.spec.n)
        known = self.checked.get(_key(problem))
        return known.case if known else self._computed(point, problem, shortcuts)

    def at(self, point: Array) -> Found | None:
        """The worst case on the point's spectrum, by a whole scan, and then by closer looks at its setting."""
        problem = problems.decoded(point, self.spec.n)
        case = self._computed(point, problem, NO_SHORTCUTS)
        for _ in range(_CLOSER_LOOKS if case else 0):
            before, case = case, self._computed(point, problem, Shortcuts(near=case))
            if loss_of(case) > loss_of(before) - _SETTLED:
                break
        return Found(point, case) if case else None

    def reserves(self) -> list[Found]:
        """Points to fall back on, from the worst ratio down."""
        ranked = _ranked(self.checked.values())
        above_best = [each.loss - ranked[0].loss for each in ranked]
        ranks = {*_RESERVE_RANKS, *np.searchsorted(above_best, _RESERVE_LOSSES).tolist(), len(ranked) - 1}
        return [each for rank, each in enumerate(ranked) if rank in ranks]

    def fittest(self, points: Iterable[Array], count: int) -> list[Found]:
        """The best of the points, from the worst ratio down."""
        best: list[Found] = []
        for point in points:
            floor = min(best[-1].case.ratio, best[-1].case.rough_ratio) if len(best) == count else 0
            case = self.quickly(point, Shortcuts(floor, is_sparse=True))
            if case and case.is_checked and all(case is not each.case for each in best):
                best = _ranked([*best, Found(point, case)])[:count]
        return _ranked([self.at(each.point) or each for each in best[:_LOOKED_AT_AGAIN]] + best[_LOOKED_AT_AGAIN:])

    def evolved(self, population: Sequence[Found], calls: int, rng: np.random.Generator) -> Found | None:
        if len(population) < 5:  # SciPy needs five.
            return leader(population)
        climb, points = _Climb(self, population[0]), [each.point for each in population]
        box, rounds = problems.box(len(points[0]) // 2, self.spec.n), calls // len(points)
        keys = {"strategy": "currenttobest1bin", "recombination": 0.9, "tol": 0, "atol": _SETTLED, "polish": False}
        scipy.optimize.differential_evolution(climb, box, maxiter=rounds, init=points, rng=rng, **keys)
        return climb.best

    def _at_any_trace(self, start: Found) -> Found | None:
        """The point with a trace of 1, if the trace makes no difference, as it doesn't to most tuned algorithms."""
        is_whole = start.point[-1] >= 0
        other = np.append(start.point[:-1], _OTHER_LOG_TRACE if is_whole else 0)
        case = self.quickly(other, Shortcuts(near=start.case))
        if not (case and abs(loss_of(case) - start.loss) < _GRID_NOISE):
            return None
        return start if is_whole else Found(other, case)

    def _nearer_n(self, start: Found) -> Found:
        """The point, or a worse one like it whose dimension is within a few of n."""
        best = start
        for point in problems.around_n(start.point, self.spec.n):
            # Each is scanned whole, since the worst regularisation shrinks a thousandfold as d comes nearer n.
            shortcuts = Shortcuts(floor=best.case.rough_ratio)
            case = self._computed(point, problems.decoded(point, self.spec.n), shortcuts)
            if case and case.is_checked and loss_of(case) < best.loss:
                best = Found(point, case)
        return start if best is start else self.at(best.point) or best

    def polished(self, start: Found, calls: int, reach: float) -> Found:
        """The best that Nelder and Mead's method finds from a simplex whose sides are about `reach` long."""
        start = self._nearer_n(start)
        n, whole_trace = self.spec.n, self._at_any_trace(start)
        climb, box = _Climb(self, whole_trace or start), problems.box(len(start.point) // 2, n)
        point = np.clip(problems.within_limits(climb.best.point, n), *box.T)
        sides = reach * problems.unit_moves(point, n)
        if whole_trace:
            nelder_mead(lambda rest: climb(np.append(rest, 0)), point[:-1], sides[:-1, :-1], calls, box[:-1])
        else:
            nelder_mead(climb, point, sides, calls, box)
        return self._nearer_n(self.at(climb.best.point) or climb.best)

    def simplified(self, best: Found) -> Found:
        """The point with as few bands as keep its ratio."""
        ceiling = best.loss + SPARE
        while (fewer := leader(map(self.at, problems.simpler(best.point)))) and fewer.loss <= ceiling:
            best = fewer
        return best
