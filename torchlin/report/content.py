"""What a study reports, as plain data. Describing it imports nothing that draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchlin.messages.wording import aligned

SEE_WARNINGS = "see the warnings"  # In an answer or a finding, the report makes these words a link.


@dataclass(frozen=True)
class Series:
    """One curve or set of points. If it has no label, the legend leaves it out."""

    label: str | None
    x: Any
    y: Any
    colour: int = 0  # An index into the palette, which also picks the marker.
    line: str = "-"  # Matplotlib's line style, one of those in charts.py, or "" for points alone.
    marker: bool | str = True  # Matplotlib's marker, True for the one that goes with the colour, or False for none.
    se: Any = None  # The standard errors of y, which are drawn as bars.
    size: float = 4.5  # The size of the markers, in points.


@dataclass(frozen=True)
class Panel:
    """One pair of axes in a figure."""

    xlabel: str
    ylabel: str
    series: Sequence[Series]
    title: str = ""
    log: tuple[bool, bool] = (True, True)  # Whether the x axis and the y axis are logarithmic.
    levels: Sequence[tuple[str, float, int]] = field(default_factory=list)  # Horizontal lines: (label, y, colour).
    ticks: Sequence[str] = ()  # Words for x = 0, 1, ….
    top: float | None = None  # If given, the panel shows only the region in which some curve is below this height.


class Control(NamedTuple):
    """A false statement that resembles a claim, with what the claim's own rule finds about it."""

    statement: str
    finding: str
    verdict: str


@dataclass(frozen=True)
class Section:
    """One section of report.html.

    In `claim`, `rule` and `finding`, x^{a} and x_{a} are set as powers and indices. The rest is plain text.
    """

    id: str
    title: str
    claim: str = ""
    rule: str = ""
    finding: str = ""
    verdict: str = ""
    control: Control | None = None
    notes: Sequence[str] = ()
    figures: Mapping[str, Sequence[Panel]] = field(default_factory=dict)  # By file name.
    table: Sequence[Sequence[str]] = ()  # The header first.
    command: str = ""
    latex: str = ""  # Displayed formulas, which are typeset and offered to copy. The notes then may have powers too.


class Printed(NamedTuple):
    """The text that the terminal shows at the end of a study. The file table.tex has the same tables."""

    answer: str  # The result, in a sentence or two. The report opens with it too.
    heading: Sequence[str]
    tables: Sequence[Sequence[Sequence[str]]]  # Each has its header first.
    notes: Sequence[str] = ()
    for_paper: Sequence[Sequence[Sequence[str]]] = ()  # The tables in a paper's words, where those are not the keys.

    @property
    def text(self) -> str:
        blocks = [self.answer, "\n".join(self.heading), *map(aligned, self.tables), "\n".join(self.notes)]
        return "\n\n".join(block for block in blocks if block)


class Repeat(NamedTuple):
    """A command that evaluates a problem which the study has written."""

    table: str  # The path of the problem's table, within the study's folder.
    words: Sequence[str]
    inherited: Sequence[str]  # The keys, or groups of them, that it keeps from the study's own command.
    algos: Sequence[str]  # By their labels.


@dataclass(frozen=True)
class Report:
    title: str
    introduction: str
    sections: Sequence[Section]
    summary: dict[str, Any]
    printed: Printed
    warnings: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # Text, by its path within the folder.
    repeat: Repeat | None = None


class Trace(NamedTuple):
    """Points of a curve in TensorBoard."""

    run: str
    tag: str
    steps: Sequence[int]
    values: Sequence[float]
    is_geometric: bool = False  # Whether the steps span orders of magnitude.
