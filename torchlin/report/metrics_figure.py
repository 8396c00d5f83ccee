"""metrics.png: a panel for each of the user's own metrics."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from torchlin.report.of_run import is_solver
from torchlin.report.style import add_legend, new_figure, positive, text
from torchlin.report.tables import title
from torchlin.results import Result

_WIDE_RANGE = 10  # A positive metric that varies by more than this factor gets a logarithmic axis.
_LARGEST = 1e150  # Matplotlib can't lay out an axis for values near the end of float64.


def metrics_figure(result: Result, names: Sequence[str]) -> Figure:
    figure, panels = new_figure(len(names), width=7.2, height=2.8)
    curves = result.curves[result.curves["step"] > 0] if len(result.curves) > 1 else result.curves
    step, label = curves["step"].to_numpy(dtype=float), "mean ± standard error"
    for axes, name in zip(panels, names, strict=True):
        mean, se = (curves[column].where(abs(curves[column]) < _LARGEST).to_numpy() for column in (name, f"{name}_se"))
        known = mean[np.isfinite(mean)]
        (line,) = axes.plot(step, mean, "-" if len(known) > 1 else "o", color="black", lw=2)
        low = mean - se
        if len(known) and np.isfinite(positive(known)).all() and known.max() > _WIDE_RANGE * known.min():
            axes.set(yscale="log")
            low = positive(low)
        axes.fill_between(step, low, mean + se, color="black", alpha=0.15, lw=0)
        axes.update_datalim(np.column_stack([step, step]), updatey=False)  # The metric may have no finite value.
        axes.set(xscale="log" if len(step) > 1 else "linear", xlabel="step", ylabel=text(name))
    if is_solver(result):
        label += ", of the solver's iterates; only the last is an estimate"
    panels[0].set_title(text(title(result.summary)), fontsize=10, wrap=True)
    add_legend(figure, {label: line})
    return figure
