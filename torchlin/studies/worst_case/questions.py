"""What is maximised on one spectrum. dominance.py and tightness.py have the two kinds of question.

A target is a row of the bands' total energies, and then the noise variance.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from torchlin.evaluate.by_prediction import Predictor
from torchlin.evaluate.spec import Spec
from torchlin.settings.checks import SettingError
from torchlin.studies.worst_case.problems import Flat
from torchlin.tune.axes import Setting
from torchlin.tune.scan import Focus, Scan


class Case(NamedTuple):
    """A problem and its ratio."""

    ratio: float
    rough_ratio: float  # By the scan's rough coefficients. Unless the case is checked, `ratio` is the same.
    problem: Flat
    is_checked: bool = False  # Whether full predictions gave the ratio, and no warning. Only then is the rest known.
    risk: float = math.nan  # The smaller of the two numbers in the ratio.
    settings: Mapping[str, Setting] = {}  # Of the algorithms that attain it. One that does best to return 0 has none.
    focus: Focus | None = None  # Of the setting that was chosen to make the ratio large.


class Shortcuts(NamedTuple):
    """What a search lets a question leave out. Each can only lower a checked ratio."""

    floor: float = 0.0  # A spectrum whose rough ratio is below this is of no use, and its case is not checked.
    near: Case | None = None  # A case on a similar spectrum. Only settings around its focus need be tried.
    is_sparse: bool = False  # Whether most of the costly settings may be skipped.

    @property
    def focus(self) -> Focus | None:
        return self.near.focus if self.near else None


NO_SHORTCUTS = Shortcuts()


@dataclass
class Doubted:
    """The largest rough ratio that a search has had to pass over, because a risk in it could not be trusted."""

    ratio: float = 0.0

    def note(self, ratios: ArrayLike) -> None:
        self.ratio = float(np.fmax.reduce(np.ravel(ratios), initial=self.ratio))


class Question(Protocol):
    """In both methods, `spec` has the problem's spectrum, and None means that there is no ratio to be trusted."""

    @property
    def snr(self) -> float: ...

    @property
    def scans(self) -> Sequence[Scan]: ...

    def worst(
        self, spec: Spec, problem: Flat, shortcuts: Shortcuts = NO_SHORTCUTS, doubted: Doubted | None = None
    ) -> Case | None:
        """The case of the worst target on the problem's spectrum. The ratios that it passes over go to `doubted`."""

    def on_trials(self, trials: range) -> "Question":
        """The same question for method=exact, with its scans on other trials."""

    def as_given(self, spec: Spec, problem: Flat) -> Case | None:
        """The case of the problem with its own target."""


def checked_risk(spec: Spec, scan: Scan, setting: Setting, rough: float | None = None) -> float:
    """The risk as it would be reported, or NaN if that would be with a warning. A sampled one needs no check."""
    if spec.method != "predict":
        return rough or math.nan
    with suppress(SettingError):
        return Predictor(spec, []).quick_risk(scan.job(spec, setting), rough)
    return math.nan
