"""The progress bar."""

import multiprocessing
from typing import TYPE_CHECKING, Self

from tqdm import tqdm

if TYPE_CHECKING:
    from torchlin.runner.tally import Tally, Tick


def progress(what: str, total: float, done: float = 0) -> tqdm:
    """Shown on a terminal only, and not by parallel workers, whose bars would overwrite each other."""
    worker = multiprocessing.current_process().name != "MainProcess"
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(desc=what, total=total, initial=done, bar_format=layout, disable=worker or None, leave=False)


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

    def notice(self, tally: "Tally", tick: "Tick") -> None:
        group = tick.sample.trials
        done = (group.start + tick.share * len(group)) / len(tally.trials)
        self.bar.update(max(0, 0.999 * done - self.bar.n))  # Rounding must not take it past its total.
