"""Whether a training loop may be given rotated data, by trying it on a tiny sample.

The data modes turn the coordinates and change their number. So the loop is trained on X and on XQ, where Q has
orthonormal rows and four times the columns, and its weights must turn with Q. Rounding, which chaos or bfloat16 can
make large, is told apart by a slight turn: that rounds as much, and a true dependence on the axes shows far less.
"""

import warnings
from itertools import cycle, islice

import numpy as np
import scipy
import torch

from torchlin.algorithms.plan import Deferred, Loop
from torchlin.problems.spectrum import Array, Spectrum
from torchlin.sampling.trainer import Trainer, own_randomness

_WIDTH, _ROWS, _STEPS = 12, 4, 200
_CPU = torch.device("cpu")


def _tiny_batches(loop: Loop, spectrum: Spectrum, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """With the curvature and the labels' size of the real batches, so that the real step is stable on them."""
    curvature = max(float(spectrum.eigenvalue(1)), spectrum.trace / loop.batches.size)
    batches = []
    for _ in range(min(loop.batches.per_epoch, 6)):
        X = rng.standard_normal((min(loop.batches.size, _ROWS), _WIDTH)) / np.arange(1, _WIDTH + 1) ** 0.5
        y = rng.standard_normal(len(X)) * (spectrum.signal + spectrum.noise_var) ** 0.5
        batches.append((X * (curvature * len(X)) ** 0.5 / np.linalg.norm(X, 2), y))
    return batches


def _weights(loop: Loop, batches: list[tuple[Array, Array]], Q: Array) -> Array:
    """After each step on the turned batches."""
    turned = [(torch.from_numpy(X @ Q)[None], torch.from_numpy(y)[None, None]) for X, y in batches]
    with own_randomness(0, _CPU):
        trainer = Trainer(loop, 1, Q.shape[1], _CPU)
        steps = trainer.train(islice(cycle(turned), min(loop.batches.steps, _STEPS)))
        return np.reshape([trainer.estimate()[0].numpy() for _ in steps], (-1, Q.shape[1]))


def commutes(loop: Loop, spectrum: Spectrum) -> bool:
    """It is also tried on large labels, since clipping and the like act only beyond a threshold."""
    if isinstance(loop.optimizer, Deferred) or getattr(loop.optimizer, "func", loop.optimizer) is torch.optim.SGD:
        return True
    rng = np.random.default_rng(0)
    batches = _tiny_batches(loop, spectrum, rng)
    return all(_commutes_on(loop, [(X, scale * y) for X, y in batches], rng) for scale in (1, 1000))


def _commutes_on(loop: Loop, batches: list[tuple[Array, Array]], rng: np.random.Generator) -> bool:
    square = rng.standard_normal((_WIDTH, _WIDTH))
    slight = scipy.linalg.expm(0.002 * (square - square.T))  # By about 0.01.
    full = np.linalg.qr(rng.standard_normal((4 * _WIDTH, _WIDTH)))[0].T
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            plain = _weights(loop, batches, np.eye(_WIDTH))
            rounding, error = (np.linalg.norm(_weights(loop, batches, Q) - plain @ Q, axis=1) for Q in (slight, full))
        except Exception:  # It counts on the true dimension. Any other fault will show again on the true sample.
            return False
        allowed = 10 * np.maximum.accumulate(rounding) + 1e-9 * np.linalg.norm(plain, axis=1)
        return not (error > allowed).any()
