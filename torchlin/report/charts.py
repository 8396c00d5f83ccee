"""Drawing the figures that studies describe."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchlin.messages.wording import typeset
from torchlin.report.content import Panel, Series
from torchlin.report.legends import once, readable
from torchlin.report.style import COLOURS, HEIGHT, MARKERS, WIDTH, add_legend, new_figure, positive, text

_LINES: dict[str, Any] = {"dashes": (0, (9, 3)), "dash dot dot": (0, (5, 2, 1, 2, 1, 2)), "sparse dots": (0, (1, 4))}
_LINES["beads"] = (0, (1, 2))  # It is thick, and leaves gaps for a line below it.
_LINE_WIDTHS = {"-": 1.6, "beads": 2.6}  # Any other line is thinner.
_LEVEL_DASHES, _LEVEL_SHIFT = (6, 3, 1, 3), 5  # Each level's dashes are shifted, so that close levels all show.
_SAME_HEIGHT = 0.012  # Two curves hide each other within this share of the panel's height, about a marker's radius.
_GROWTH, _MOST_COVERED = 4, 3  # A marker grows by so many points for each curve below it, up to so many curves.
_MARGIN, _X_MARGIN = 0.08, 1.3  # Around a region that is shown: a share of its height, and a factor in x.
_NARROW_WIDTH, _NARROW_HEIGHT = 4.2, 3.2  # Of a panel for a narrow screen, in inches.
_FULL_WIDTH, _MOST_COLUMNS = 10, 3  # Of a figure with several panels: its inches, and the panels in a row.
_ROW_HEIGHT = 3.2  # Of a panel in a figure with several rows, in inches.
_AXIS_INCHES, _TITLE_LETTERS_PER_INCH = 0.8, 12  # A title has the panel's width, less the y axis and its labels.
_STAR = 13  # A star's size, in points.
_LONGEST_BAR = 0.99  # An error bar is cut to this share of its value, as a logarithmic axis can't show 0.


def _marker(series: Series) -> str:
    """The series' own marker, or one that goes with its colour and shifts each time that the colours repeat."""
    if series.marker is True:
        repeats = series.colour // len(COLOURS)
        return MARKERS[(series.colour + repeats) % len(MARKERS)]
    return series.marker or ""


def _plot(axes: Axes, series: Series, log: Sequence[bool], covered: int = 0) -> Any:
    """Draw a series, and return its line. `log` says whether the x axis and the y axis are logarithmic.

    If it lies on top of `covered` other series, it is dashed and has larger, hollow markers, so that they all show.
    A star is smaller instead.
    """
    log_x, log_y = log
    x = positive(series.x) if log_x else np.asarray(series.x, dtype=float)
    y = positive(series.y) if log_y else np.asarray(series.y, dtype=float)
    colour, is_star = COLOURS[series.colour % len(COLOURS)], series.marker == "*"
    (line,) = axes.plot(
        x,
        y,
        color=colour,
        linestyle=_LINES.get(series.line, series.line),
        linewidth=_LINE_WIDTHS.get(series.line, 1.1),
        marker=_marker(series),
        markersize=_STAR if is_star else series.size,
        markeredgecolor="black" if is_star else colour,
        markeredgewidth=0.6,
        zorder=3 if is_star else 2,
    )
    if covered and is_star:
        line.set_markersize(_STAR / (1 + covered / 2))
    elif covered:
        line.set(markerfacecolor="none", markeredgewidth=1.1, markersize=series.size + _GROWTH * covered)
        if series.line == "-":
            line.set_linestyle((0, (3, 2 + 2 * covered)))
    if series.se is not None:
        bars = np.minimum(np.asarray(series.se, dtype=float), _LONGEST_BAR * abs(y))
        axes.errorbar(x, y, bars, color=colour, ls="", lw=1)
    return line


def _log_axes(panel: Panel) -> list[bool]:
    """Whether x and y get a logarithmic axis. Each does if the panel asks for it and has a positive value to show."""
    has_x = any(np.isfinite(positive(series.x)).any() for series in panel.series)
    heights = [*(series.y for series in panel.series), [level for _, level, _ in panel.levels]]
    has_y = any(np.isfinite(positive(each)).any() for each in heights)
    wants_x, wants_y = panel.log
    return [wants_x and has_x, wants_y and has_y]


def _on_axes(series: Series, log: Sequence[bool]) -> np.ndarray:
    """The points that can be drawn, by ascending x, in the axes' own scales: (2, points)."""
    points = np.array(
        [np.log(positive(each)) if is_log else each for each, is_log in zip((series.x, series.y), log, strict=True)],
        dtype=float,
    )
    points = points[:, np.isfinite(points).all(0)]
    return points[:, np.argsort(points[0])]


def _covered(curves: Sequence[Series], log: Sequence[bool], top: float | None) -> list[int]:
    """For each curve, how many earlier ones it would hide for most of its points."""
    points = [_on_axes(each, log) for each in curves]
    heights = np.concatenate([[], *(y for _, y in points)])
    if not len(heights):
        return [0] * len(curves)
    highest = heights.max() if top is None else min(heights.max(), np.log(top))
    close = _SAME_HEIGHT * (highest - heights.min())

    def hides(upper: np.ndarray, lower: np.ndarray) -> bool:
        if not (upper.size and lower.size):
            return False
        gaps = abs(np.interp(upper[0], lower[0], lower[1], left=np.nan, right=np.nan) - upper[1])
        return bool(np.mean(gaps <= close) > 0.5)

    return [sum(hides(each, earlier) for earlier in points[:place]) for place, each in enumerate(points)]


def _zoom(axes: Axes, panel: Panel, top: float) -> None:
    """Show the region below `top` of a logarithmic panel, with each curve's first point beyond it."""
    xs, ys = [], [level for _, level, _ in panel.levels if level > 0]
    for x, y in (np.exp(_on_axes(series, (True, True))) for series in panel.series):
        if len(inside := np.flatnonzero(y <= top)):
            xs += x[max(inside[0] - 1, 0) : inside[-1] + 2].tolist()
            ys += y[inside].tolist()
    if xs and any((positive(series.y) > top).any() for series in panel.series):
        margin = (top / min(ys)) ** _MARGIN
        axes.set(xlim=(min(xs) / _X_MARGIN, max(xs) * _X_MARGIN), ylim=(min(ys) / margin, top))


def _draw(axes: Axes, panel: Panel, width: float) -> Iterator[tuple[str | None, Any]]:
    """Draw a panel of this width in inches, and yield each line with its label for the legend.

    A series with a label and no markers is a reference line. Reference lines that coincide are drawn once.
    """
    log = _log_axes(panel)
    references = []
    curves = [each for each in panel.series if each.label and each.marker]
    covered = {
        each.colour: min(count, _MOST_COVERED)
        for each, count in zip(curves, _covered(curves, log, panel.top), strict=True)
    }
    for series in panel.series:
        if not series.label:
            yield None, _plot(axes, series, log, covered.get(series.colour, 0) if series.marker == "*" else 0)
        elif series.marker:
            yield readable(series.label), _plot(axes, series, log, covered[series.colour])
        else:
            references.append((series.label, np.array([series.x, series.y], dtype=float), series))
    for label, _, series in once(references):
        yield label, _plot(axes, series, log)
    for place, (label, level, colour) in enumerate(once(panel.levels)):
        dashes = (place * _LEVEL_SHIFT, _LEVEL_DASHES)
        yield label, axes.axhline(level, color=COLOURS[colour % len(COLOURS)], ls=dashes, lw=1.2)
    scales = ["log" if is_log else "linear" for is_log in log]
    axes.set(xlabel=text(panel.xlabel), ylabel=text(panel.ylabel), xscale=scales[0], yscale=scales[1])
    if panel.top and all(log):
        _zoom(axes, panel, panel.top)
    if panel.ticks:
        axes.set_xticks(range(len(panel.ticks)), map(text, panel.ticks), rotation=20, ha="right")
    letters = int((width - _AXIS_INCHES) * _TITLE_LETTERS_PER_INCH)
    axes.set_title(text(textwrap.fill(typeset(panel.title), letters)), fontsize=10)


def chart(panels: Sequence[Panel], is_narrow: bool = False) -> Figure:
    """Draw the panels in rows, or for a narrow screen one above another, with one legend under them."""
    rows = math.ceil(len(panels) / _MOST_COLUMNS)
    columns = 1 if is_narrow else math.ceil(len(panels) / rows)
    if is_narrow:
        width, height = _NARROW_WIDTH, _NARROW_HEIGHT
    else:
        width, height = min(WIDTH, _FULL_WIDTH / columns), HEIGHT if rows == 1 else _ROW_HEIGHT
    figure, axes = new_figure(len(panels), width, height, columns)
    drawn = [entry for each, panel in zip(axes, panels, strict=True) for entry in _draw(each, panel, width)]
    add_legend(figure, {label: handle for label, handle in drawn if label})
    return figure
