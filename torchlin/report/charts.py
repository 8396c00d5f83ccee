"""Drawing the figures that studies describe."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchlin.report.content import Panel, Series
from torchlin.report.legends import once, readable
from torchlin.report.style import COLOURS, MARKERS, add_legend, new_figure, positive, text

_LINES: dict[str, Any] = {"dashes": (0, (9, 3)), "dash dot dot": (0, (5, 2, 1, 2, 1, 2)), "sparse dots": (0, (1, 4))}


def _plot(axes: Axes, series: Series, log: Sequence[bool]) -> Any:
    x, y = (
        positive(v) if is_log else np.asarray(v, dtype=float)
        for v, is_log in zip((series.x, series.y), log, strict=True)
    )
    colour, star = COLOURS[series.colour % len(COLOURS)], series.marker == "*"
    marker = MARKERS[(series.colour + series.colour // 8) % len(MARKERS)] if series.marker is True else series.marker
    (line,) = axes.plot(
        x,
        y,
        color=colour,
        ls=_LINES.get(series.line, series.line),
        marker=marker or "",
        ms=13 if star else series.size,
        lw=1.6 if series.line == "-" else 1.1,
        mec="black" if star else colour,
        mew=0.6,
        zorder=3 if star else 2,
    )
    if series.se is not None:
        axes.errorbar(x, y, np.minimum(np.asarray(series.se, dtype=float), 0.99 * abs(y)), color=colour, ls="", lw=1)
    return line


def _draw(axes: Axes, panel: Panel) -> Iterator[tuple[str | None, Any]]:
    """Yield the legend's entries. A series without markers is a reference line."""
    log = [
        wanted and any(np.isfinite(positive(getattr(series, axis))).any() for series in panel.series)
        for wanted, axis in zip(panel.log, "xy", strict=True)
    ]
    for series in panel.series:
        if series.marker or not series.label:
            yield series.label and readable(series.label), _plot(axes, series, log)
    references = [(s.label, np.array([s.x, s.y], dtype=float), s) for s in panel.series if s.label and not s.marker]
    for label, _, series in once(references):
        yield label, _plot(axes, series, log)
    for label, level, colour in once(panel.levels):
        yield label, axes.axhline(level, color=COLOURS[colour % len(COLOURS)], ls="-.", lw=1.2)
    scales = ["log" if is_log else "linear" for is_log in log]
    axes.set(xlabel=text(panel.xlabel), ylabel=text(panel.ylabel), xscale=scales[0], yscale=scales[1])
    if panel.ticks:
        axes.set_xticks(range(len(panel.ticks)), map(text, panel.ticks), rotation=20, ha="right")
    axes.set_title(text(panel.title), fontsize=10)


def chart(panels: Sequence[Panel]) -> Figure:
    """Panels side by side, with one legend under them."""
    figure, axes = new_figure(len(panels), width=6.4 if len(panels) == 1 else 10 / len(panels))
    drawn = [entry for each, panel in zip(axes, panels, strict=True) for entry in _draw(each, panel)]
    add_legend(figure, {label: handle for label, handle in drawn if label})
    return figure
