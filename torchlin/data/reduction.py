"""Which few n columns stand for d of them in the `reduced` mode."""

from itertools import pairwise

import numpy as np

from torchlin.data.columns import Columns, drawable
from torchlin.problems.spectrum import Array, Bands, Spectrum

TOLERANCE = 0.005  # How far merging a decaying tail may move ridge's predicted bias, and its variance.

Range = tuple[float, float, bool]  # (start, stop], and whether it may become a band.


def _merged(spectrum: Spectrum, n: int, ranges: list[Range], exact: bool) -> Columns:
    """A range whose band would have no more than n columns keeps its first ones, and tries again."""
    kept, bands = [], []
    while ranges:
        start, stop, mergeable = ranges.pop(0)
        if start >= stop:
            continue
        fine = spectrum.bands(start, stop)
        lam, m, energy = (float(value[0]) for value in fine.merged(np.zeros(len(fine.energy), dtype=np.intp)))
        if mergeable and m >= (n + 1) * (1 - 1e-12):
            bands.append((lam, m, energy))
        else:
            split = min(4 * start, stop) if mergeable else stop
            kept.append((int(start), int(split)))
            ranges.insert(0, (split, stop, True))
    return Columns(spectrum, n, tuple(kept), tuple(bands), exact or not bands)


def _ridge_risks(bands: Bands, n: int, noise_var: float, penalties: Array) -> Array:
    """The deterministic equivalent, as in theory.predict_filter, on the real axis: bias, and variance."""
    kappa = bands.kappa(penalties, n)
    gamma = 1 - bands.penalty_of(kappa, n)[1]
    left = kappa[:, None] / (bands.eigenvalue + kappa[:, None])
    return np.stack([left**2 @ bands.energy, noise_var * gamma]) / (1 - gamma)


def _is_faithful(columns: Columns) -> bool:
    spectrum, n = columns.spectrum, columns.n
    parts = [spectrum.bands(start, stop) for start, stop in (*columns.kept, (drawable(spectrum), np.inf))]
    merged = Bands(*np.hstack([*parts, np.transpose(columns.bands)]))
    penalties = spectrum.tail_trace(n) / n * np.array([0, 0.5, 2, 8, 32])
    ours, true = (_ridge_risks(bands, n, spectrum.noise_var, penalties) for bands in (merged, spectrum.bands()))
    return bool((abs(ours - true) <= TOLERANCE * true).all())


def reduced(spectrum: Spectrum, n: int) -> Columns:
    """Flat bands as they are, if a few n columns then suffice. Else a head of columns, and a merged tail."""
    last = drawable(spectrum)
    edges = spectrum.edges[spectrum.edges <= last]
    sizes = np.diff(edges)
    flat = edges[-1] == last and np.array_equal(spectrum.next_eigenvalue(edges[:-1]), spectrum.eigenvalue(edges[1:]))
    if flat and np.minimum(sizes, n + 1).sum() <= 8 * (n + 1):
        wide = np.flatnonzero(sizes > n)
        cuts = np.unique([0, *edges[wide], *edges[wide + 1], last]).tolist()
        return _merged(spectrum, n, [(start, stop, start in edges[wide]) for start, stop in pairwise(cuts)], exact=True)
    head = 2.0 * n
    while True:
        ranges: list[Range] = [(0, min(head, last), False), (head, min(4 * head, last), True), (4 * head, last, True)]
        columns = _merged(spectrum, n, ranges, exact=False)
        if columns.exact or _is_faithful(columns):
            return columns
        head *= 2
