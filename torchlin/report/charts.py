"""Drawing the figures that studies describe."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchlin.report.content import Panel
from torchlin.report.style import COLOURS, MARKERS, new_figure, positive, text


def _draw(axes: Axes, panel: Panel) -> None:
    log_x, log_y = (
        wanted and any(np.isfinite(positive(getattr(series, axis))).any() for series in panel.series)
        for wanted, axis in zip(panel.log, "xy", strict=True)
    )
    for series in panel.series:
        x, y = (positive(v) if log else np.asarray(v, dtype=float) for v, log in ((series.x, log_x), (series.y, log_y)))
        colour = COLOURS[series.colour % len(COLOURS)]
        marker = (
            MARKERS[(series.colour + series.colour // 8) % len(MARKERS)]
            if series.marker is True
            else series.marker or ""
        )
        label, star = series.label and text(series.label), marker == "*"
        axes.plot(
            x,
            y,
            color=colour,
            ls=series.line,
            marker=marker,
            ms=13 if star else series.size,
            lw=1.6 if series.line == "-" else 1.1,
            label=label,
            mec="black" if star else colour,
            mew=0.6,
            zorder=3 if star else 2,
        )
        if series.se is not None:
            axes.errorbar(
                x, y, np.minimum(np.asarray(series.se, dtype=float), 0.99 * abs(y)), color=colour, ls="", lw=1
            )
    for name, level, index in panel.levels:
        axes.axhline(level, color=COLOURS[index % len(COLOURS)], ls="-.", lw=1.2, label=text(name))
    axes.set(
        xlabel=text(panel.xlabel),
        ylabel=text(panel.ylabel),
        xscale="log" if log_x else "linear",
        yscale="log" if log_y else "linear",
    )
    axes.set_title(text(panel.title), fontsize=10)


def chart(panels: Sequence[Panel]) -> Figure:
    """Panels side by side, with one legend under them."""
    figure, axes = new_figure(len(panels), width=6.4 if len(panels) == 1 else 10 / len(panels), height=4.6)
    entries: dict[str, Any] = {}
    for each, panel in zip(axes, panels, strict=True):
        _draw(each, panel)
        handles, labels = each.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = max(1, min(len(entries), int(figure.get_figwidth() * 13) // (max(map(len, entries)) + 8)))
        figure.set_figheight(4.2 + 0.2 * -(-len(entries) // columns))
        figure.legend(
            list(entries.values()),
            list(entries),
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=9,
        )
    return figure
