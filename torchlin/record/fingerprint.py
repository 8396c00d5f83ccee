"""Telling whether a problem is still the one that a checkpoint was made of."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchlin.problems import Spectrum
from torchlin.problems.data import Population
from torchlin.settings import SettingError


def fingerprint(spectrum: Spectrum) -> list[float]:
    """What would differ if the problem's table or code had been edited since the checkpoint."""
    if isinstance(spectrum, Population):
        return [float(spectrum.checksum)]
    lam, m, energy = spectrum.bands()
    return [float(x) for x in (m @ lam, m @ lam**2, energy.sum(), energy @ lam, spectrum.noise_var)]


def require_same_problem(folder: Path, saved: list[float], now: list[float]) -> None:
    if not np.allclose(saved, now, rtol=1e-12, atol=0):
        raise SettingError(f"The problem has changed since {folder} was started. Restore it, or start again.")


def require_same_as_recorded(folder: Path, summary: Mapping[str, Any], spectrum: Spectrum) -> None:
    """By a summary's fingerprint, or where it has none by its facts of the problem."""
    if "fingerprint" in summary:
        return require_same_problem(folder, summary["fingerprint"], fingerprint(spectrum))
    facts = {name: value for name, value in summary["problem"].items() if isinstance(value, int | float)}
    require_same_problem(folder, list(map(float, facts.values())), [float(getattr(spectrum, name)) for name in facts])
