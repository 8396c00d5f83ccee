"""How a rule divides a sample. A data set's rows are drawn with replacement, and the copies of one count as one."""

import heapq
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pandas as pd
import torch

from torchlin.data import Sample
from torchlin.data.sample import StoredRows
from torchlin.sampling.fits import on_rows
from torchlin.settings.checks import SettingError

FOLDS = 5


def _of_copies(copies: np.ndarray) -> np.ndarray:
    """Each distinct row goes with all its copies to the fold that has the fewest rows so far, the most copied first."""
    distinct = pd.factorize(copies)[0]
    counts = np.bincount(distinct)
    if len(counts) < FOLDS:
        raise SettingError(
            f"study.select leaves out a fifth of a trial's distinct rows, and one trial has only {len(counts)}. "
            "Raise n, or give a data set with more distinct rows."
        )
    folds, sizes = np.empty_like(counts), [(0, fold) for fold in range(FOLDS)]
    for row in np.argsort(-counts, kind="stable").tolist():
        size, folds[row] = sizes[0]
        heapq.heapreplace(sizes, (size + int(counts[row]), sizes[0][1]))
    return folds[distinct]


def folds_of(sample: Sample) -> np.ndarray:
    """Each row's fold: (lanes, n). Rows that can't be copies are cut into consecutive runs."""
    if sample.copies:
        return np.stack(list(map(_of_copies, sample.copies())))
    sizes = [len(fold) for fold in np.array_split(range(sample.n), FOLDS)]
    return np.tile(np.repeat(range(FOLDS), sizes), (len(sample.trials), 1))


def holdout_of(sample: Sample) -> np.ndarray:
    """Mark the fifth of the rows that is held out: (lanes, n)."""
    if sample.copies:
        return folds_of(sample) == FOLDS - 1
    return np.tile(np.arange(sample.n) >= (FOLDS - 1) * sample.n // FOLDS, (len(sample.trials), 1))


def splits(sample: Sample, is_left_out: np.ndarray) -> Iterator[tuple[Sample, StoredRows]]:
    """The rows to fit and those left out, for each run of lanes that leave out equally many. Both keep their order."""
    rows, start = sample.data.batch(), 0
    for _, run in groupby(is_left_out.sum(1)):
        lanes = slice(start, start := start + len(list(run)))
        of_lanes, marks = StoredRows(*(part[lanes] for part in rows)), is_left_out[lanes]
        fitted, left_out = (of_lanes.batch(each.nonzero()[1].reshape(len(marks), -1)) for each in (~marks, marks))
        yield on_rows(sample, StoredRows(*fitted), lanes), StoredRows(*left_out)


def merged(sample: Sample) -> Iterator[Sample]:
    """Each lane with one weighted row for all the copies of a row. Least squares has the same gradient on it.

    Of m distinct rows, one with c copies is multiplied by √(cm/n), and has the mean of their labels.
    """
    X, y = sample.data.batch()
    if not sample.copies:
        yield on_rows(sample, StoredRows(X, y))
        return
    for lane, copies in enumerate(sample.copies()):
        _, first, distinct, counts = np.unique(copies, return_index=True, return_inverse=True, return_counts=True)
        root = np.sqrt(counts * len(counts) / sample.n)
        labels = np.bincount(distinct, y[lane].cpu().numpy()) / counts * root
        rows = X[lane, torch.from_numpy(first).to(X.device)] * torch.from_numpy(root[:, None]).to(X.device)
        yield on_rows(
            sample, StoredRows(rows[None], torch.from_numpy(labels[None]).to(X.device)), slice(lane, lane + 1)
        )
