"""risk.png: a run's risk, with its error band and the bounds."""

from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchlin.report.legends import once
from torchlin.report.style import COLOURS, add_legend, new_figure, positive, text
from torchlin.report.tables import title
from torchlin.results import Result


def _bounds(axes: Axes, curves: pd.DataFrame, names: Iterable[str], shown: Callable[[Any], Any]) -> dict[str, Any]:
    """The legend's entries. One that speaks of the last iterate alone is a level."""
    lines = [
        (name, np.array([shown(curves[name].to_numpy(dtype=float)), curves[f"{name}_applies"]]), colour)
        for name, colour in zip(names, cycle(COLOURS[:6]))
    ]
    entries = {}
    for label, (value, applies), colour in once(lines):
        if applies[:-1].any() or not np.array_equal(value[1:], value[:-1], equal_nan=True):
            axes.plot(curves["step"], value, ":", color=colour)
            (entries[label],) = axes.plot(curves["step"], np.where(applies, value, np.nan), color=colour)
        elif np.isfinite(value[-1]):
            entries[label] = axes.axhline(value[-1], color=colour, ls="-" if applies[-1] else ":")
    return entries


def risk_figure(result: Result) -> Figure:
    figure, (axes,) = new_figure(width=7.2, height=4.2)
    figure.set_layout_engine(None)  # Fixed margins halve the time to draw.
    curves, summary = result.curves.astype({"step": float}), result.summary
    if len(curves) > 1:
        curves = curves[curves["step"] > 0]
    step, risk, se = (curves[name].to_numpy(dtype=float) for name in ("step", "excess_risk", "excess_risk_se"))
    single = len(step) == 1
    logarithmic = bool(np.isfinite(positive(risk)).any())
    shown = positive if logarithmic else np.asarray

    label = "expected risk" if summary["method"] == "predict" else "mean risk ± standard error"
    style = "o" if np.isfinite(risk).sum() == 1 else "-"
    entries = {label: axes.plot(step, shown(risk), style, color="black", lw=2, zorder=3)[0]}
    if single:
        axes.errorbar(step, risk, se, color="black", capsize=4)
        axes.set(xticks=[], xlabel="one estimate")
    else:
        low, high = shown(np.maximum(risk - se, risk / 100)), shown(risk + se)
        axes.fill_between(step, low, high, color="black", alpha=0.15, lw=0)
        axes.set(xscale="log", xlabel="step")
    for name, style, marker in (("bias", "--", "v"), ("variance", "-.", "^")):
        if name in curves and curves[name].any():
            (entries[name],) = axes.plot(step, shown(curves[name]), marker if single else style, color="0.5", lw=1)
    twin = ["gaussian_twin"] * ("gaussian_twin" in curves and bool(curves["gaussian_twin"].notna().any()))
    if twin:
        known = curves.dropna(subset=twin)
        style = "D" if len(known) == 1 else "-"
        entries["Gaussian twin, predicted"] = axes.plot(
            known["step"], shown(known[twin[0]]), style, color=COLOURS[5], lw=4, zorder=1
        )[0]
    entries |= _bounds(axes, curves, summary["bounds"], shown)

    if logarithmic:
        risks, every = positive(risk), positive(curves[["excess_risk", *twin, *summary["bounds"]]])
        bottom, top = max(np.nanmin(every), np.nanmin(risks) / 1e4), min(np.nanmax(every), np.nanmax(risks) * 1e4)
        axes.set(yscale="log", ylim=(bottom / 1.5, top * 1.5))
    axes.set(ylabel="excess risk")
    axes.set_title(text(title(summary)), fontsize=10, wrap=True)
    add_legend(figure, entries, "bounds up to constants, dotted where they don't apply" if summary["bounds"] else None)
    height = figure.get_figheight()
    figure.subplots_adjust(left=0.12, right=0.97, bottom=1 - 3.55 / height, top=1 - 0.62 / height)
    return figure
