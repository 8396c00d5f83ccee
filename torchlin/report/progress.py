"""The progress bar."""

import multiprocessing

from tqdm import tqdm


def progress(what: str, total: float, done: float = 0) -> tqdm:
    """Shown on a terminal only, and not by parallel workers, whose bars would overwrite each other."""
    worker = multiprocessing.current_process().name != "MainProcess"
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(desc=what, total=total, initial=done, bar_format=layout, disable=worker or None, leave=False)
