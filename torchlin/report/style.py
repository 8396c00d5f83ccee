"""What all figures share."""

import io
import logging
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

# Okabe and Ito's palette, which the colour-blind can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "osD^vPpX"
logging.getLogger("fontTools.subset").setLevel(logging.WARNING)  # It would list every glyph that it embeds.


class _Figure(Figure):
    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        """Publishers refuse Type 3 fonts, which are Matplotlib's default."""
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> bytes:
        return render(self)


def new_figure(panels: int = 1, width: float = 6.4, height: float = 4.2) -> tuple[Figure, list[Axes]]:
    figure = _Figure(figsize=(width * panels, height), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for panel in axes:
        panel.grid(color="0.92")
        panel.set_axisbelow(True)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def positive(values: ArrayLike) -> np.ndarray:
    """The values that a logarithmic axis can show, and NaN for the others."""
    values = np.asarray(values, dtype=float)
    return np.where((values > 1e-290) & (values < 1e150), values, np.nan)


def text(words: object) -> str:
    """A user's words, which Matplotlib must not read as a formula."""
    return str(words).replace("$", r"\$")


def _power(value: float, position: float) -> str:
    """A tick such as 2×10⁻³. Matplotlib's own go through its formula parser, which takes a second."""
    if 0.01 <= value <= 1000:
        return f"{value:g}"
    mantissa, exponent = f"{value:.2e}".split("e")
    factor = "" if float(mantissa) == 1 else f"{float(mantissa):g}×"
    return f"{factor}10{str(int(exponent)).translate(str.maketrans('-0123456789', '⁻⁰¹²³⁴⁵⁶⁷⁸⁹'))}"


def add_legend(figure: Figure, entries: Mapping[str, Any], title: str | None = None) -> None:
    """The last touch: a legend under the panels, for which the figure grows, and the ticks."""
    letters = int(figure.get_figwidth() * 14)
    labels = [textwrap.fill(label, max(letters // 2 - 7, 38)) for label in entries]
    if lines := "\n".join(labels).splitlines():
        columns = max(1, min(len(labels), letters // (max(map(len, lines)) + 7)))
        height = 0.2 * (-(-len(lines) // columns) + bool(title))
        figure.set_figheight(figure.get_figheight() + height)
        place: Any = "outside lower center" if figure.get_layout_engine() else "lower center"
        style: dict[str, Any] = {"frameon": False, "fontsize": 9, "title_fontsize": 9}
        legend = figure.legend(
            list(entries.values()), [" "] * len(labels), loc=place, ncols=columns, title=title, **style
        )
        for entry, label in zip(legend.get_texts(), labels, strict=True):
            entry.set_text(text(label))  # Given to `legend`, one that starts with _ would be hidden.
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() == "log"):
        low, high = sorted(axis.get_view_interval())
        if high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 6 * low else MaxNLocator(5))
        axis.set_major_formatter(_power)
        axis.set_minor_locator(NullLocator())


def render(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=150)
    return buffer.getvalue()
