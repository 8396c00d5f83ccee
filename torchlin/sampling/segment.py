"""What a method hands over as it goes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torchlin.messages.caveats import Caveat
from torchlin.problems.spectrum import Array


class Segment(NamedTuple):
    """The next logged steps of a group of trials."""

    reached: int  # The step that the method has come to.
    columns: dict[str, Array]  # `risk` and others: (steps, lanes), or (steps, 1) if the lanes share it.
    weights: Callable[[], Tensor] | None = None  # The estimate so far: (lanes, width).
    state: Callable[[], dict[str, Any]] | None = None  # From which the method can go on, if it can.
    final: bool = False  # All later steps would repeat the last.
    caveats: Sequence[Caveat] = ()
    estimates: Tensor | None = None  # At its logged steps, if it is trained by autograd: (steps, lanes, width).
