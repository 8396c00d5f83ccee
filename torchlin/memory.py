"""How much memory a job may take."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from torchlin.settings import SettingError

GROUP_BYTES = 2**29  # Trials run side by side up to this size, or to the limit if that is less.
SHARE = 0.75  # Of what there is.
_PROC, _CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")


def _cgroup_limits() -> Iterator[int]:
    """Of the process's control group and all above it, in either version. Slurm's and a container's are such."""
    with suppress(FileNotFoundError):  # Not Linux.
        for line in (_PROC / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root, name = (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
            for folder in (Path(group), *Path(group).parents) if not controllers or "memory" in controllers else ():
                with suppress(OSError, ValueError):  # There is none here, or it is "max".
                    yield int((root / folder.relative_to("/") / name).read_text())


def _mapped() -> tuple[int, int]:
    """The address space and the data that the libraries have taken."""
    with suppress(FileNotFoundError):
        pages = [int(count) * resource.getpagesize() for count in (_PROC / "statm").read_text().split()]
        return pages[0], pages[5]
    return 0, 0


def _ulimits() -> Iterator[int]:
    """What ulimit -v and ulimit -d leave."""
    for kind, taken in zip((resource.RLIMIT_AS, resource.RLIMIT_DATA), _mapped(), strict=True):
        if (allowed := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield max(allowed - taken, 0)


@cache
def limit() -> float:
    """As it was before the first sample was drawn."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return SHARE * min([physical, *_cgroup_limits(), *_ulimits()])


def require(size: float, what: str, remedy: str, room: float | None = None) -> None:
    """Refuse, before allocating, what can't fit."""
    if size > (room := limit() if room is None else room):
        raise SettingError(
            f"{what} needs {size / 1e9:.3g} GB of memory, and the limit here is {room / 1e9:.3g} GB. {remedy}"
        )
