"""Cutting a run into stretches on which some functions of the step are smooth, from a few steps of each."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from torchlin.forms.scan import BEND, MAX_STRETCHES, NEGLIGIBLE, Values, too_rough

_PLACES = (0, 211, 383, 641, 757, 997)  # Where a stretch is sampled, in 997ths: unevenly, so that no period hides.
_EQUAL_PARTS = 8  # The run is first cut into so many, and at every power of 2.
_RATIO = 2.01  # On a stretch, a function varies by at most this factor, unless it is negligible there.

_PARABOLAS = np.vander(np.array(_PLACES) / _PLACES[-1], 3)
_OFF_PARABOLA = np.eye(len(_PLACES)) - _PARABOLAS @ np.linalg.pinv(_PARABOLAS)


def _sampled(stretches: Sequence[tuple[int, int]]) -> list[int]:
    return [start + 1 + (stop - start - 1) * place // _PLACES[-1] for start, stop in stretches for place in _PLACES]


def edges(values_at: Values, known: Sequence[int]) -> list[int]:
    """Return the ends of the stretches. They include the `known` ends, which go from 0 to the last step."""
    last = known[-1]
    found = {*known, *(2**power for power in range(last.bit_length()))}
    found |= {last * part // _EQUAL_PARTS for part in range(_EQUAL_PARTS + 1)}
    pending, peak = list(pairwise(sorted(found))), np.zeros(1)
    while pending:
        values = values_at(_sampled(pending)).reshape(len(pending), len(_PLACES), -1)
        size, length = abs(values).max(1), np.array([[float(stop - start)] for start, stop in pending])
        peak = np.maximum(peak, size.max(0))
        is_steep = np.ptp(values, axis=1) > (1 - 1 / _RATIO) * size
        is_bent = abs(_OFF_PARABOLA @ values).max(1) > BEND * size
        is_rough = ((is_steep | is_bent) & (size * length > NEGLIGIBLE * peak)).any(1)

        rough = [pair for pair, is_cut in zip(pending, is_rough, strict=True) if is_cut]
        pending = [half for start, stop in rough for half in pairwise([start, (start + stop) // 2, stop])]
        found |= {stop for _, stop in pending}
        if len(found) > MAX_STRETCHES:
            raise too_rough("algo.update")
    return sorted(found)
