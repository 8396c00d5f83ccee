"""risk.png: a run's risk, with its error band and the bounds."""

import numpy as np
from matplotlib.figure import Figure

from torchlin.report.style import COLOURS, new_figure, positive, text
from torchlin.report.tables import title
from torchlin.results import Result


def risk_figure(result: Result) -> Figure:
    figure, (axes,) = new_figure(width=7.2, height=4.8)
    figure.set_layout_engine(None)  # Fixed margins halve the time to draw.
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.26, top=0.87)
    curves, summary = result.curves, result.summary
    if len(curves) > 1:
        curves = curves[curves["step"] > 0]
    step, risk, se = (curves[name].to_numpy(dtype=float) for name in ("step", "excess_risk", "excess_risk_se"))
    single = len(step) == 1
    logarithmic = bool(np.isfinite(positive(risk)).any())
    shown = positive if logarithmic else np.asarray

    label = "expected risk" if summary["method"] == "predict" else "mean risk ± standard error"
    axes.plot(
        step,
        shown(risk),
        "o" if np.isfinite(risk).sum() == 1 else "-",
        color="black",
        lw=2,
        label=label,
        zorder=3,
    )
    if single:
        axes.errorbar(step, risk, se, color="black", capsize=4)
        axes.set(xticks=[], xlabel="one estimate")
    else:
        axes.fill_between(
            step, shown(np.maximum(risk - se, risk / 100)), shown(risk + se), color="black", alpha=0.15, lw=0
        )
        axes.set(xscale="log", xlabel="step")
    for name, style, marker in (("bias", "--", "v"), ("variance", "-.", "^")):
        if name in curves and curves[name].any():
            axes.plot(step, shown(curves[name]), marker if single else style, color="0.5", lw=1, label=name)

    seen = [risk]
    for (name, bound), colour in zip(summary["bounds"].items(), COLOURS, strict=False):
        value, applies = shown(curves[name].to_numpy(dtype=float)), curves[f"{name}_applies"].to_numpy()
        if not name.startswith("gd_"):  # It speaks of the last iterate.
            if np.isfinite(value[-1]):
                axes.axhline(value[-1], color=colour, ls="-" if bound["applies"] else ":", label=name)
        else:
            axes.plot(step, value, ":", color=colour)
            axes.plot(step, np.where(applies, value, np.nan), color=colour, marker="o" * single, label=name)
        seen.append(value)

    if logarithmic:
        low, high, every = (
            np.nanmin(positive(risk)),
            np.nanmax(positive(risk)),
            positive(np.concatenate(seen)),
        )
        axes.set(
            yscale="log",
            ylim=(max(np.nanmin(every), low / 1e4) / 1.5, min(np.nanmax(every), high * 1e4) * 1.5),
        )
    axes.set(ylabel="excess risk")
    axes.set_title(text(title(summary)), fontsize=10, wrap=True)
    note = "bounds up to constants, dotted where they don't apply" if summary["bounds"] else None
    figure.legend(loc="lower center", ncols=3, frameon=False, title=note, fontsize=9, title_fontsize=9)
    return figure
