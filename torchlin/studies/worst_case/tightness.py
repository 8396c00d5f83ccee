"""The question how far a bound fails: a risk against the bound, at the worst setting where the bound applies."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from torchlin.bounds.terms import Instance
from torchlin.evaluate.bounds_table import where_it_applies
from torchlin.evaluate.job import Resolved
from torchlin.evaluate.overlay import Unsuited
from torchlin.evaluate.spec import Spec
from torchlin.problems.spectrum import Array
from torchlin.studies.worst_case.problems import Flat
from torchlin.studies.worst_case.questions import NO_SHORTCUTS, Case, Doubted, Shortcuts, checked_risk
from torchlin.tune.scan import Line, Scan

_LEAST_RISK = 1e-28  # A smaller risk is taken for rounding error.
_CHECKED = 3  # So many of the worst candidates are checked, until one has no warning.
_SPARSE_CALLS = 32  # A sparse look calls the bound about so many times on each line, before it looks closer.

Path = dict[int, Resolved]  # Settings whose bounds one call gives, by their index in the line.


class _Candidate(NamedTuple):
    """The worst setting among some of one line, for one target, by its rough risk."""

    ratio: float
    problem: Flat
    scan: Scan
    line: Line
    at: int
    risk: float
    bound: float
    doubted_ratio: float  # The worst among those of the settings that are in doubt, which are no candidates.


@dataclass(frozen=True)
class Tightness:
    scans: Sequence[Scan]
    bound: str
    is_lower: bool
    snr: float

    def on_trials(self, trials: range) -> "Tightness":
        return replace(self, scans=[scan.on_trials(trials) for scan in self.scans])

    def ratio(self, risk: Array | float, bound: Array | float) -> Array:
        """How far the bound fails: infinitely where an upper bound is not positive, and 0 if a number is NaN."""
        with np.errstate(all="ignore"):
            ratio = np.divide(bound, risk) if self.is_lower else np.divide(risk, np.maximum(bound, 0) + 0.0)
        return np.where(ratio > 0, ratio, 0)

    def _paths(self, line: Line) -> list[Path]:
        paths: dict[Hashable, Path] = defaultdict(dict)
        for index, job in enumerate(line.jobs):
            if job and self.bound in job.plan.bounds:
                form = job.typical.plan.form
                paths[(form and form.path) or index][index] = job.typical
        return list(paths.values())

    def _bounds(self, at: Instance, line: Line, paths: Iterable[Path]) -> Array:
        """The bound at each setting of the line. It is NaN off the paths, and where it doesn't apply."""
        values = np.full(len(line.jobs), np.nan)
        for path in paths:
            with suppress(Unsuited):
                *_, longest = path.values()
                values[list(path)] = where_it_applies(at, longest, self.bound, [p.last_step for p in path.values()])
        return values

    def _candidate(self, at: Instance, problem: Flat, scan: Scan, line: Line, paths: Iterable[Path]) -> _Candidate:
        risks, bounds = line.coefficients @ np.maximum(problem.target, 1e-300), self._bounds(at, line, paths)
        ratios = np.where((risks > _LEAST_RISK) & (risks < np.inf), self.ratio(risks, bounds), 0)
        doubted, ratios = ratios[line.in_doubt].max(initial=0), np.where(line.in_doubt, 0, ratios)
        worst = np.flatnonzero(ratios == ratios.max())
        index = int(worst[risks[worst].argmax()])  # Of infinite ratios, the least likely to be rounding.
        return _Candidate(ratios[index], problem, scan, line, index, risks[index], bounds[index], doubted)

    def _targets(self, spec: Spec, bands: int) -> Iterator[Array]:
        """A ratio of linear functions is largest at a corner: the noise alone, or all the signal in one band.

        A user's bound may not be linear, and is also tried on weaker signals.
        """
        n = float(spec.n)
        strongest = min(self.snr, n**3)
        yield np.append(np.full(bands, n**-2 * min(strongest, 1)), 1)
        levels = [strongest, strongest * n**-0.5, strongest / n] if self.bound in spec.overlay else [strongest]
        for level in levels:
            for energy in np.eye(bands) * level:
                yield np.append(energy, 1) / max(level, 1)

    def _candidates(self, spec: Spec, problems: Sequence[Flat], shortcuts: Shortcuts) -> Iterator[_Candidate]:
        """One for each line and problem. A sparse look deals a line's settings out among the problems."""
        instances = [replace(spec.instance, spectrum=problem.table) for problem in problems]
        for scan in self.scans:
            for line in scan.lines(spec, shortcuts.focus, shortcuts.is_sparse):
                paths = self._paths(line)
                stride = math.ceil(len(paths) * len(problems) / _SPARSE_CALLS) if shortcuts.is_sparse else 1
                stride = max(min(stride, len(paths)), 1)
                found = [
                    self._candidate(at, problem, scan, line, paths[turn * stride // len(problems) :: stride])
                    for turn, (at, problem) in enumerate(zip(instances, problems, strict=True))
                ]
                if stride > 1:
                    turn = max(range(len(found)), key=lambda turn: found[turn].ratio)
                    around = [path for path in paths if abs(min(path) - found[turn].at) <= stride // 2]
                    found[turn] = self._candidate(instances[turn], problems[turn], scan, line, around or paths[:1])
                yield from found

    def _worst_among(self, spec: Spec, problems: Sequence[Flat], shortcuts: Shortcuts, doubted: Doubted) -> Case | None:
        """The first of the worst candidates whose risk bears checking."""
        every = list(self._candidates(spec, problems, shortcuts))
        doubted.note([each.doubted_ratio for each in every])
        candidates = [each for each in every if each.ratio > 0]
        for each in sorted(candidates, key=lambda each: -each.ratio)[:_CHECKED]:
            if each.ratio < shortcuts.floor:
                return Case(each.ratio, each.ratio, each.problem)
            name, setting = each.scan.space.name, each.line.setting(each.at)
            if (risk := checked_risk(replace(spec, problem=each.problem.table), each.scan, setting, each.risk)) > 0:
                ratio, smaller = float(self.ratio(risk, each.bound)), min(risk, each.bound) if each.bound > 0 else risk
                focus = each.line.focus(name, each.at)
                return Case(ratio, each.ratio, each.problem, True, smaller, {name: setting}, focus)
            doubted.note(each.ratio)
        return None

    def worst(
        self, spec: Spec, problem: Flat, shortcuts: Shortcuts = NO_SHORTCUTS, doubted: Doubted | None = None
    ) -> Case | None:
        targets = [shortcuts.near.problem.target] if shortcuts.near else self._targets(spec, len(problem.energy))
        return self._worst_among(spec, list(map(problem.aimed, targets)), shortcuts, doubted or Doubted())

    def as_given(self, spec: Spec, problem: Flat) -> Case | None:
        return self._worst_among(spec, [problem], NO_SHORTCUTS, Doubted())
