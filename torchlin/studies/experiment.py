"""What a study is made of. A new one is a subclass of Experiment, and a YAML file that names it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from torchlin.evaluate.spec import Spec
from torchlin.report.content import Report, Trace
from torchlin.results import Row
from torchlin.settings import keys
from torchlin.settings.checks import SettingError
from torchlin.tune.axes import Maker


class Unit(NamedTuple):
    """Work that is saved as a whole."""

    work: Callable[..., Sequence[Row]]
    row: type[Row]
    needs: Sequence[str] = ()  # Earlier units, whose rows are the arguments of its work.


Rows = Mapping[str, Sequence[Any]]  # By the name of their unit, in the units' order.


class Experiment(ABC):
    """The settings under `study.`, which choose what to evaluate, and judge it."""

    # Its own keys that list algorithms. Each of those gets a maker.
    algorithm_keys: ClassVar[tuple[str, ...]] = ("algos",)
    # The top-level keys that it reads. The rest are refused, with the advice of `instead`.
    reads: ClassVar[tuple[str, ...]] = ("problem", *keys.read_by_studies())
    instead: ClassVar[Mapping[str, str]] = {}
    jobs: int = 1  # Processes to spread the units over.

    @abstractmethod
    def units(self, spec: Spec, makers: Mapping[str, Maker]) -> dict[str, Unit]:
        """The work, by name. Bad settings are refused here, before there is a folder."""

    @abstractmethod
    def report(self, spec: Spec, rows: Rows, /) -> Report: ...

    def table(self, rows: Rows) -> pd.DataFrame:
        """The table that is written to results.csv."""
        return pd.DataFrame([row.columns() for unit in rows.values() for row in unit])

    def traces(self, unit: str, rows: Sequence[Any]) -> Iterable[Trace]:
        """One unit's rows for TensorBoard. Units come in their order, and a curve's steps must ascend in it."""
        return ()

    def so_far(self, rows: Rows) -> list[str]:
        """What to tell of the finished units when the study is interrupted."""
        return []

    def refuse_unread(self, given: Iterable[str]) -> None:
        for key in given:
            if (group := key.partition(".")[0]) not in self.reads:
                name = re.sub(r"\B([A-Z])", r"_\1", type(self).__name__).lower()
                remedy = self.instead.get(group, "Leave it out")
                raise SettingError(f"study={name} would ignore the key {key}. {remedy}.")
