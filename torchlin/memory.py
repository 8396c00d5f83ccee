"""How much memory a job may take."""

import os
from pathlib import Path

from torchlin.settings import SettingError

GROUP_BYTES = 2**29  # Trials run side by side up to this size. It is fixed, so groups are the same everywhere.


def limit() -> float:
    """Three quarters of the machine's memory, or of its container's."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if path.exists() and (text := path.read_text().strip()).isdigit():
            total = min(total, int(text))
    return 0.75 * total


def require(size: float, what: str, remedy: str) -> None:
    """Refuse, before allocating, what can't fit."""
    if size > limit():
        raise SettingError(
            f"{what} needs {size / 1e9:.3g} GB of memory, and the limit here is {limit() / 1e9:.3g} GB. {remedy}"
        )
