"""Telling whether a problem is still the one that a checkpoint was made of."""

from pathlib import Path

import numpy as np

from torchlin.problems import Spectrum
from torchlin.settings import SettingError


def fingerprint(spectrum: Spectrum) -> list[float]:
    """What would differ if the problem's table or code had been edited since the checkpoint."""
    lam, m, energy = spectrum.bands()
    return [float(x) for x in (m @ lam, m @ lam**2, energy.sum(), energy @ lam, spectrum.noise_var)]


def require_same_problem(folder: Path, saved: list[float], now: list[float]) -> None:
    if not np.allclose(saved, now, rtol=1e-12, atol=0):
        raise SettingError(f"The problem has changed since {folder} was started. Restore it, or start again.")
