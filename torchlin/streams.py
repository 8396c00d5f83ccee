"""Random numbers that depend on their address alone, never on what was drawn before."""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

KURTOSIS = {"gaussian": 3.0, "rademacher": 1.0, "uniform": 1.8}  # The designs, with E z⁴.


class Stream(IntEnum):
    FEATURES = 0
    NOISE = 1
    ORDER = 2
    BARTLETT = 3
    OPTIMIZER = 4
    ROWS = 5


def generator(seed: int, trial: int, stream: Stream, *address: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(trial, stream, *address)))


def fill(out: NDArray[np.float64], rng: np.random.Generator, design: str) -> None:
    """With independent entries of mean 0 and variance 1."""
    if design == "gaussian" and out.flags.c_contiguous:
        rng.standard_normal(out=out)
    elif design == "gaussian":
        out[:] = rng.standard_normal(out.shape)
    elif design == "uniform":
        out[:] = rng.uniform(-math.sqrt(3), math.sqrt(3), out.shape)
    else:
        bits = np.unpackbits(np.frombuffer(rng.bytes(-(-out.size // 8)), np.uint8), count=out.size)
        out[:] = (2 * bits.view(np.int8) - 1).reshape(out.shape)


def noise(seed: int, trial: int, start: int, stop: int) -> NDArray[np.float64]:
    """Standard normal label noise for rows start … stop − 1, the same in every data mode."""
    size = 1024
    tiles = range(start // size, -(-stop // size))
    drawn = [generator(seed, trial, Stream.NOISE, t).standard_normal(min(size, stop - t * size)) for t in tiles]
    return np.concatenate(drawn)[start % size :]


def drawn_rows(seed: int, trial: int, start: int, stop: int, population: int) -> NDArray[np.int64]:
    """Which of a data set's rows are the sample's rows start … stop − 1."""
    tiles = range(start // 1024, -(-stop // 1024))
    drawn = [generator(seed, trial, Stream.ROWS, tile).integers(population, size=1024) for tile in tiles]
    return np.concatenate(drawn)[start % 1024 :][: stop - start]
