"""What an algorithm may need of its sample, and the ways to draw one."""

from typing import Literal

Needs = Literal["rows", "span", "literal"]
NEEDS: tuple[Needs, ...] = ("rows", "span", "literal")  # From the least demanding to the most.
MODES = ("auto", "dense", "streamed", "reduced")
MAX_ROWS = 10**9
MAX_LOOP_STEPS = 10**8
