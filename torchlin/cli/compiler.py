"""Torch's optimizers import its compiler, which takes a fifth of a short run, only to tell it to stay out."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_NAME = "torch._dynamo"


class _StandIn(ModuleType):
    """While nothing is compiled, the optimizers' two calls do nothing. Any other use brings in the real module."""

    def graph_break(self) -> None:
        pass

    def disable(self, fn: Callable[..., Any] | None = None, *options: Any, **keywords: Any) -> Any:
        is_optimizer = getattr(fn, "__module__", "").startswith("torch.optim.")
        return fn if is_optimizer else self.__getattr__("disable")(fn, *options, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":  # Such as a search of all modules for a __file__.
            raise AttributeError(name)
        if sys.modules.get(_NAME) is self:
            del sys.modules[_NAME]
        return getattr(importlib.import_module(_NAME), name)


def defer() -> None:
    """For the command line alone: a user's own process is left as it is."""
    sys.modules.setdefault(_NAME, _StandIn(_NAME))
