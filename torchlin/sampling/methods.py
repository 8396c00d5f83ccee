"""`train` and `exact` behind one interface: they carry out a stage, and add its risks to a tally."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchlin.algorithms.plan import Plan
from torchlin.sampling.exact.schemes import block_scheme, exact_scheme
from torchlin.sampling.tally import State, Tally
from torchlin.sampling.train.metrics import Metrics, measured
from torchlin.sampling.train.recording import record


class Stage(NamedTuple):
    """A plan from a start. Its rows, and the task that it is scored on, are those of the tally's open sample."""

    plan: Plan
    start: Tensor | None = None  # The weights (lanes, columns). None stands for 0, and allows shortcuts.


def _add_start(method: str, start: Tensor | None, tally: Tally, metrics: Metrics) -> None:
    sample = tally.sample
    weights = torch.zeros_like(sample.eigenvalues) if start is None else start
    risk = sample.risk(weights[None]).cpu().numpy()
    columns, failures = measured(metrics, sample, weights[None])
    columns |= sample.risk_columns(risk, 0 * risk) if method == "exact" else {"risk": risk}
    tally.warn(failures)
    tally.add(0, columns, weights.clone)


def carry_out(method: str, stage: Stage, tally: Tally, metrics: Metrics, state: State | None = None) -> None:
    """Give the tally's open group the steps that it wants, from the stage's start or from after `state`."""
    (plan, start), loss = stage, tally.sample.loss
    if tally.wanted[0] == 0 and not state:
        _add_start(method, start, tally, metrics)
    if tally.is_complete:
        return
    loop = plan.loop if method == "train" else None
    # Metrics need the weights at every logged step, which training in blocks doesn't keep.
    in_blocks = block_scheme(loss, plan.form) if loop and loop.block and not metrics else None
    if start is not None and (not loop or in_blocks or loop.solver):
        # These fit what the start leaves of the labels, and so a penalty shrinks towards the start.
        tally.sample, start = tally.sample.beyond(start), None
    if loop and in_blocks:
        in_blocks.record(plan.form, loop.block, tally, state)
    elif loop:
        record(loop, start, tally, metrics, state)
    else:
        assert plan.form
        exact_scheme(loss, plan.form).record(plan.form, tally)
