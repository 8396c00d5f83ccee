"""A PyTorch testbed for the paper "Risk Comparisons in Linear Regression"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchlin.settings.checks import SettingError

if TYPE_CHECKING:
    from torchlin.api import collect, compare, paper, rates, run, scaling, worst_case
    from torchlin.results import Result, Study
    from torchlin.storage.load import load

__version__ = "0.2.0"

__all__ = [
    "Result",
    "SettingError",
    "Study",
    "collect",
    "compare",
    "load",
    "paper",
    "rates",
    "run",
    "scaling",
    "worst_case",
]
_MODULES = {"Result": "torchlin.results", "Study": "torchlin.results", "load": "torchlin.storage.load"}


def __getattr__(name: str) -> Any:
    """Import the rest only when it is needed, so that --help and typos are answered at once."""
    if name in __all__:
        return getattr(import_module(_MODULES.get(name, "torchlin.api")), name)
    if name in ("algorithms", "data", "optim", "problems"):
        return import_module(f"torchlin.{name}")
    raise AttributeError(f"module 'torchlin' has no attribute {name!r}")
