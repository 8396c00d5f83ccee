"""The columns that stand for a spectrum, and their rows in seeded tiles."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchlin import streams
from torchlin.problems.spectrum import Array, Spectrum
from torchlin.streams import Stream, generator

TILE_WIDTH = 4096


@dataclass(frozen=True)
class Columns:
    """Ranges (start, stop] of coordinates that are kept as they are, then flat Gaussian bands.

    A band (λ, m, e) is rotation invariant, so its share of w* is turned onto one column. Its other m − 1
    columns matter only through their row span, and are replaced by √λ times an n × n Bartlett factor.
    """

    spectrum: Spectrum
    n: int
    kept: tuple[tuple[int, int], ...]
    bands: tuple[tuple[float, float, float], ...] = ()
    exact: bool = True  # False if a band stands for a decaying range.

    @cached_property
    def plain(self) -> int:
        """How many columns have independent entries."""
        return sum(stop - start for start, stop in self.kept) + len(self.bands)

    @cached_property
    def width(self) -> int:
        return self.plain + self.n * len(self.bands)

    @cached_property
    def tile_height(self) -> int:
        return min(1024, 2 ** int(math.log2(2**16 / min(self.width, TILE_WIDTH))))

    @cached_property
    def lost_energy(self) -> float:
        """The energy of the coordinates too small to draw, which no algorithm learns."""
        return float(self.spectrum.bands(drawable(self.spectrum)).energy.sum())

    @cached_property
    def coordinates(self) -> tuple[Array, Array]:
        """The eigenvalue and the true weight of each column."""
        kept = np.concatenate([np.empty(0), *(np.arange(start, stop) + 1.0 for start, stop in self.kept)])
        lam, energy = self.spectrum.coordinates(kept)
        flat, _, flat_energy = np.reshape(self.bands, (-1, 3)).T
        lam = np.concatenate([lam, flat, flat.repeat(self.n)])
        energy = np.concatenate([energy, flat_energy, np.zeros(self.n * len(flat))])
        return lam, np.sqrt(energy / lam)

    def fill_tile_column(self, out: Array, design: str, seed: int, trial: int, start: int, left: int) -> None:
        """Write z to `out`, from row `start` and column `left`, which are a tile's corner."""
        height = self.tile_height
        for top in range(0, len(out), height):
            rng = generator(seed, trial, Stream.FEATURES, (start + top) // height, left // TILE_WIDTH)
            streams.fill(out[top : top + height], rng, design)

    def fill(self, out: Array, design: str, seed: int, trial: int, start: int) -> None:
        """Write the rows of X from `start`, which is a tile's first, to `out`."""
        for left in range(0, self.plain, TILE_WIDTH):
            self.fill_tile_column(out[:, left : min(left + TILE_WIDTH, self.plain)], design, seed, trial, start, left)
        for band, (_, m, _) in enumerate(self.bands):
            factor = out[:, self.plain + band * self.n :][:, : self.n]
            for top in range(0, len(out), self.tile_height):
                tile = factor[top : top + self.tile_height]
                s = start + top + np.arange(len(tile))
                rng = generator(seed, trial, Stream.BARTLETT, band, s[0] // self.tile_height)
                tile[:, : s[0]] = rng.standard_normal((len(s), s[0]))
                corner = np.tril(rng.standard_normal((len(s), len(s))), -1)
                tile[:, s[0] : s[-1] + 1] = corner + np.diag(np.sqrt(rng.chisquare(m - 1 - s)))
                tile[:, s[-1] + 1 :] = 0
        out *= np.sqrt(self.coordinates[0])


def drawable(spectrum: Spectrum) -> float:
    """How many eigenvalues exceed 1e-150·λ₁. The others underflow when squared."""
    return float(spectrum.first_index(spectrum.next_eigenvalue, 1e-150 * spectrum.eigenvalue([1]))[0])


def literal(spectrum: Spectrum, n: int) -> Columns:
    return Columns(spectrum, n, ((0, int(min(drawable(spectrum), 1e100))),))
