"""Progress bars, and lines of progress where a bar can't be shown."""

import io
import math
import multiprocessing
import sys
import time
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tqdm import tqdm

if TYPE_CHECKING:
    from torchlin.sampling.tally import Tally


LINE_PAUSE = 15.0  # Seconds between two lines of progress in a log.


def _is_worker() -> bool:
    return multiprocessing.current_process().name != "MainProcess"


def _bar(what: str, layout: str, **keys: Any) -> tqdm:
    """A bar that shows on a terminal or in a notebook. Parallel workers have none, which would overwrite others."""
    hidden = _is_worker() or (False if "ipykernel" in sys.modules else None)
    return tqdm(desc=what, bar_format=layout, disable=hidden, leave=False, **keys)


def progress(what: str, total: float, done: float = 0) -> tqdm:
    return _bar(what, "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}", total=total, initial=done)


def counter(what: str, things: str) -> tqdm:
    """Under a bar, for long work of unknown length. A notebook can't redraw two lines."""
    hidden = {"file": io.StringIO()} if "ipykernel" in sys.modules else {}
    return _bar(what, f"{{desc}}: {{n}} {things} in {{elapsed}}", delay=1, **hidden)


class SearchProgress:
    """How far a long search has come, and what it has found.

    On a terminal it is a bar. In a log, a notebook or a parallel worker, it is a line every so often.
    """

    _printed: ClassVar[float] = -math.inf  # When the last line was printed. A study's searches share it.

    def __init__(self, what: str, total: int) -> None:
        self._what, self._total, self._done = what, total, 0
        if time.monotonic() > SearchProgress._printed + 2 * LINE_PAUSE:  # No search has just run.
            SearchProgress._printed = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and not _is_worker():
            self._bar = _bar(what, "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}", total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, finding: str) -> None:
        """Count one more piece of work. The total is only about right, so the count stops short of it."""
        self._done = min(self._done + 1, self._total - 1)
        if self._bar is not None:
            self._bar.set_postfix_str(finding, refresh=False)
            self._bar.update(self._done - self._bar.n)
        elif (now := time.monotonic()) >= self._printed + LINE_PAUSE:
            SearchProgress._printed, share = now, f"{self._what}: {self._done / self._total:.0%}"
            print(f"{share}, {finding}" if finding else share, file=sys.stderr, flush=True)


class TrialProgress:
    """An observer of a run's trials."""

    def __init__(self, what: str) -> None:
        self.bar = progress(what, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.bar.close()

    def restore(self, tally: "Tally") -> None:
        self.bar.initial = self.bar.n = tally.position[0] / len(tally.trials)

    def notice(self, tally: "Tally") -> None:
        group = tally.sample.trials
        done = (group.start + tally.share * len(group)) / len(tally.trials)
        self.bar.update(max(0, 0.999 * done - self.bar.n))  # Rounding must not take it past its total.
