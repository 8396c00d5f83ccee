"""Whether the bound of a search is an upper or a lower one."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from torchlin import bounds
from torchlin.settings.checks import SettingError, choice


def _says_lower(name: str) -> bool:
    """Whether a word begins with "lower", as in gd_lower, myLowerBound and lowerbound, but not in slower_rate."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(word.lower().startswith("lower") for word in words)


def side_of(given: str | None, key: str, function: Callable[..., Any] | None) -> str:
    """The value of study.side, or else what the names tell. `key` is the bound's name, and may be module.function."""
    if given is not None:
        side = choice("study.side", given, ("upper", "lower"))
        if key in bounds.NAMES and function is None and side != (claimed := side_of(None, key, None)):
            raise SettingError(
                f"study.side={side} tests what {key} doesn't claim: its theorem gives only the {claimed} bound. Leave "
                "study.side out."
            )
        return side
    while isinstance(function, partial):
        function = function.func
    module, _, name = key.rpartition(".")
    if _says_lower(name) or _says_lower(getattr(function, "__name__", "")):
        return "lower"
    if _says_lower(module) or _says_lower(getattr(function, "__module__", None) or ""):
        raise SettingError(
            f"Only the name of its module says that {key} is a lower bound. Add study.side=lower or study.side=upper."
        )
    return "upper"
