"""Each side's best setting on a family of counterexamples, as a formula in n.

As for the family itself, a formula is fitted at the near and the far size, and then checked at others.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from torchlin.algorithms.knobs import Knob, Scale
from torchlin.evaluate.spec import Spec
from torchlin.studies.worst_case.family import Law, SettingLaw
from torchlin.studies.worst_case.problems import rounded_down
from torchlin.studies.worst_case.questions import Question
from torchlin.studies.worst_case.scoring import WorstRow, in_ratio, ratio_moved_by
from torchlin.tune.axes import magnitudes
from torchlin.tune.rows import SettingRow

NEARLY_BEST = 1.1  # A formula's setting may move the family's ratio by this factor.
_TWELFTHS = 12  # A family's powers are sums of halves, thirds and quarters.
_LOG_POWERS = 0, 1, -1  # A stopping time that must bring the bias down to a power of n has a factor of log n.
_CLOSE = 1.3  # A formula is tried if it is within this factor of both tuned values, each of which may be 10% off.
_DIGITS = 1, 2, 3

NOT_IDENTIFIED, NO_FORMULA = "it is not identified", "no formula passed the check"


class Tuned(NamedTuple):
    """The tuner's rows on the family at one size. There are none if its answer came with a warning."""

    spec: Spec
    rows: Sequence[WorstRow]


class _Best(NamedTuple):
    """One side's best row at one size."""

    spec: Spec
    row: SettingRow


def _candidates(algo: str, key: str, near: _Best, far: _Best, is_whole: bool) -> Iterator[SettingLaw]:
    """The formulas that come near the two tuned values, simplest first."""
    values, sizes = magnitudes([near.row.setting[key], far.row.setting[key]]), (near.spec.n, far.spec.n)
    if not values or min(values) <= 0:
        return
    _, slash, unit = str(near.row.setting[key]).partition("/")
    shapes = []
    for log_power in _LOG_POWERS:
        plain = [value / math.log(n) ** log_power for value, n in zip(values, sizes, strict=True)]
        measured = math.log(plain[1] / plain[0], sizes[1] / sizes[0])
        for twelfths in {math.floor(_TWELFTHS * measured), math.ceil(_TWELFTHS * measured)}:
            p = Fraction(twelfths, _TWELFTHS)
            constants = [value / float(n) ** float(p) for value, n in zip(plain, sizes, strict=True)]
            shapes.append((p.denominator, max(constants) / min(constants), float(p), log_power, constants))
    for *_, power, log_power, constants in sorted(shapes):
        # Rounding down keeps a step that lies at its limit within it.
        rounded = (
            each
            for digits, c in product(_DIGITS, [math.sqrt(constants[0]) * math.sqrt(constants[1]), *constants])
            for each in (float(f"{c:.{digits}g}"), rounded_down(c, digits))
        )
        for c in dict.fromkeys(rounded):
            if max(constants) / _CLOSE <= c <= min(constants) * _CLOSE:
                yield SettingLaw(algo, key, Law(c, power), log_power, slash + unit, is_whole)


class _Side:
    """One side of the ratio, whose best algorithm is the same at all sizes."""

    def __init__(self, question: Question, fitted: Sequence[_Best], checked: Sequence[_Best]) -> None:
        self.fitted, self.checked = fitted, checked
        self.space = next(scan.space for scan in question.scans if scan.space.name == fitted[0].row.algo)

    def _knob(self, key: str, at: _Best) -> Knob | None:
        axes = (axis for axis in self.space.axes(at.spec) if f"algo.{axis.key}" == key)
        return next((axis for axis in axes if isinstance(axis, Knob) and axis.scale is Scale.PLAIN), None)

    def _holds(self, laws: Sequence[SettingLaw], at: _Best) -> bool:
        """Whether the formulas' setting is allowed and nearly the best. Any other key has its tuned value."""
        changes = {law.key: law.at(at.spec.n) for law in laws}
        for key, value in changes.items():
            if (knob := self._knob(key, at)) and not knob.limits[0] <= value <= knob.limits[1]:
                return False
        return ratio_moved_by(self.space, at.row, changes, at.spec) <= NEARLY_BEST

    def laws(self) -> tuple[list[SettingLaw], dict[str, str]]:
        """The formulas that pass the check together, and why each other tuned key has none."""
        (near, far), laws, left_out = self.fitted, list[SettingLaw](), {}
        for key in (key for key in near.row.setting if key not in near.row.fixed):
            if any(key in at.row.plateaus for at in (*self.fitted, *self.checked)):
                left_out[key] = NOT_IDENTIFIED
                continue
            is_whole = all(isinstance(at.row.setting[key], int) for at in self.fitted)
            candidates = _candidates(self.space.name, key, near, far, is_whole)
            law = next((law for law in candidates if all(self._holds([*laws, law], at) for at in self.fitted)), None)
            if law and all(self._holds([*laws, law], at) for at in self.checked):
                laws.append(law)
            else:
                left_out[key] = NO_FORMULA
        return laws, left_out


def settings_on(question: Question, checked: Sequence[Tuned], far: Tuned) -> tuple[list[SettingLaw], list[str]]:
    """The formulas, and words on what has none. The first of the `checked` sizes is the near one."""
    laws: list[SettingLaw] = []
    left_out: list[str] = []
    every = [*checked, far]
    if not all(each.rows for each in every):
        return [], ["the settings, as the tuner gives no answer without a warning at the far size"]
    for rows in zip(*(in_ratio(question, each.rows) for each in every), strict=True):
        best = [_Best(each.spec, row) for each, row in zip(every, rows, strict=True) if row]
        if not best:
            left_out.append("the side that does best to return the estimate 0, as it has no setting")
        elif len(best) < len(every) or len({at.row.algo for at in best}) > 1:
            left_out.append(f"the side of {best[0].row.algo}, as that is not its best choice at every size")
        else:
            found, reasons = _Side(question, [best[0], best[-1]], best[1:-1]).laws()
            laws += found
            left_out += [f"{key} of {best[0].row.algo}, as {reason}" for key, reason in reasons.items()]
    return laws, left_out
