"""Telling whether the problem and the user's code are still those that a folder was started with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchlin.settings.checks import SettingError
from torchlin.storage.own_code import OwnCode


def require_same_problem(folder: Path, saved: list[float], now: list[float]) -> None:
    if not np.allclose(saved, now, rtol=1e-12, atol=0):
        raise SettingError(f"The problem has changed since {folder} was started. Restore it, or start again.")


def _are_same_numbers(saved: list[float | None], now: list[float | None]) -> bool:
    """Training is repeatable for more steps on one machine than on another, so only their common start counts."""
    common = min(len(saved), len(now))
    then, found = (np.array(each[:common], dtype=float) for each in (saved, now))
    return np.allclose(then, found, rtol=1e-7, atol=0, equal_nan=True)


def _changed_part(saved: OwnCode, now: OwnCode) -> str | None:
    for label in (label for label in saved if label in now):
        for part in saved[label] | now[label]:
            then, found = saved[label].get(part), now[label].get(part)
            if then is None or found is None or not _are_same_numbers(then, found):
                return f"for {label}, the {part}"
    return None


def require_same_code(folder: Path, summary: Mapping[str, Any], now: Mapping[str, OwnCode]) -> None:
    """`now` is by unit of work. A unit, an algorithm or a setting for which nothing was saved counts as the same."""
    for unit, saved in summary.get("own_code", {}).items():
        if part := _changed_part(saved, now.get(unit, {})):
            raise SettingError(
                f"Your code has changed since {folder} was started: {part} now gives other numbers. "
                "Restore the code, or start again in a new folder."
            )
