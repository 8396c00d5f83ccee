"""A user's own bounds, which join those of a plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from torchlin.algorithms.plan import Plan
from torchlin.bounds.terms import Instance, Terms
from torchlin.problems.spectrum import Array
from torchlin.settings.checks import SettingError

Overlay = Mapping[str, Callable[[Any, Array], Any]]

_NOT_TERMS = {"bound", "step", "value", "applies", "reason"}


class Unsuited(SettingError):
    """The bound reads what this algorithm doesn't have. A study leaves it out for that algorithm."""


@dataclass(frozen=True)
class At(Instance):
    """What a user's bound is given."""

    _plan: Plan = field(default_factory=Plan)
    _name: str = ""

    def _number(self, key: str, of_form: float | None) -> float:
        """The form's, or else the optimizer's argument of that name."""
        optimizer = self._plan.loop.optimizer if self._plan.loop else None
        found = getattr(optimizer, "keywords", {}).get(key) if of_form is None else of_form
        if found is None:
            raise Unsuited(
                f"overlay.{self._name} reads at.{key}, and this algorithm has none. Run another, or leave it out."
            )
        return float(found)

    @property
    def lr(self) -> float:
        form = self._plan.form
        return self._number("lr", form.time_per_step if form else None)

    @property
    def penalty(self) -> float:
        form = self._plan.form
        return self._number("penalty", form.parameters.get("penalty") if form else None)


def _terms(name: str, bound: Callable[[At, Array], Any], plan: Plan, at: Instance, t: Array) -> Terms:
    t = plan.form.times(t) if plan.form else t.copy()
    try:
        with np.errstate(all="ignore"):  # Such as 1/t at t = 0.
            found = bound(At(at.spectrum, at.n, at.gaussian, at.constants, plan, name), t)
    except (TypeError, ValueError) as error:
        if not isinstance(error, SettingError):
            error.add_note(f"The bound {name} raised this when t was an array of {len(t)} step numbers.")
        raise
    if isinstance(found, Terms):  # Made from a built-in one.
        return found
    named = found if isinstance(found, Mapping) else {name: found}
    try:
        if not named or _NOT_TERMS & set(named) or any(term is None for term in named.values()):
            raise ValueError
        terms = {str(key): np.broadcast_to(np.asarray(term, dtype=float), t.shape) for key, term in named.items()}
    except (TypeError, ValueError):
        raise SettingError(
            f"overlay.{name} must return its terms by name, each a number or an array like t, and none named "
            f"{', '.join(sorted(_NOT_TERMS))}."
        ) from None
    undefined = np.isnan(sum(terms.values(), 0 * t))
    return Terms(terms, {}, 1.0, {"a term is NaN": undefined}, last_only=bool(plan.loop and plan.loop.solver))


def overlaid(plan: Plan, overlay: Overlay) -> Plan:
    added = {name: partial(_terms, name, bound, plan) for name, bound in overlay.items()}
    return replace(plan, bounds={**plan.bounds, **added}) if added else plan
