"""An algorithm in a study, and the settings that it is tried at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torchlin.algorithms.plan import Algorithm, Scales
from torchlin.settings import SettingError, count, known_keys, real
from torchlin.studies.experiment import Maker
from torchlin.tuner import Knob, grid


@dataclass(frozen=True)
class SearchSpace:
    """An algorithm in a study, with the user's fixed keys and grid."""

    name: str
    make: Maker
    fixed: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)  # {key: values}, or {key: {low, high}}

    def at(self, key: str | None = None, value: Any = None) -> Algorithm:
        return self.make({**self.fixed, key: value} if key else self.fixed)

    def variants(self, scales: Scales) -> list[Algorithm]:
        """The settings that span its search, any of which may need more of the sample than the default does."""
        plan = self.search(scales)
        key, values = (plan.key, grid(plan, plan.low, plan.high, 2)) if isinstance(plan, Knob) else plan
        return [self.at(key, value) for value in values]

    def search(self, scales: Scales) -> Knob | tuple[str | None, Sequence[Any]]:
        """A knob to search, or a key and the values to try as they are."""
        if not hasattr(self.at(), "plan"):
            raise SettingError(f"{self.name} has no method plan(scales). Give an algorithm such as gd.")
        own = getattr(self.at(), "knob", lambda scales: None)(scales)
        if not self.grid:
            return (None, [None]) if not own else (own.key, [self.fixed[own.key]]) if own.key in self.fixed else own
        key, values = "", self.grid
        while isinstance(values, Mapping) and len(values) == 1:
            ((part, values),) = values.items()
            key = f"{key}.{part}".lstrip(".")
        where = f"study.grid.{self.name}.{key}"
        if not key or (isinstance(values, list) and not values):
            raise SettingError(f"{where.rstrip('.')} must be one key, with a list of values or {{low: …, high: …}}.")
        if key in self.fixed:
            raise SettingError(f"study.set.{self.name}.{key} would be ignored, since {where} is given. Keep one.")
        if not isinstance(values, Mapping):
            values = values if isinstance(values, list) else [values]
            return key, sorted(values) if numeric(values) else values
        known_keys(f"{where}.", values, ("low", "high"))
        if not values:
            raise SettingError(f"{where} is empty. Give a list of values, or {{low: …, high: …}}.")
        knob = own if own and own.key == key else Knob(key, 1, 1, integer=all(type(v) is int for v in values.values()))

        def end(value: Any) -> float:
            if knob.integer:
                return count(where, value, scales.n)
            return scales.step(value, where) if isinstance(value, str) else real(where, value, strict=True)

        low, high = end(values["low"]), end(values["high"])
        if low >= high:
            raise SettingError(f"{where} has low={low:g}, which is not below high={high:g}. Swap them.")
        return replace(knob, low=low, high=high, limits=(min(knob.limits[0], low), max(knob.limits[1], high)))


def numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)
