"""A run's settings, and all that follows from them before any sample is drawn."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchlin import memory
from torchlin.algorithms.plan import Algorithm, Plan, Scales
from torchlin.data import modes
from torchlin.data.streams import KURTOSIS
from torchlin.problems.spectrum import Problem, Spectrum
from torchlin.settings import SettingError, brief, choice, flag, settle, whole
from torchlin.theory import predict_filter, predict_sgd
from torchlin.theory.bounds import Constants, Instance
from torchlin.theory.forms import Filter, Visits

MAX_LOOP_STEPS = 10**8


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The command line's keys, apart from the algorithm and the folder."""

    problem: Problem
    n: int = 512
    trials: int = 8
    seed: int = 0
    method: str = "auto"
    device: str = "cpu"
    mode: str = "auto"
    design: str = "gaussian"
    constants: Constants = field(default_factory=Constants)
    all_until: int = 10_000
    export: bool = False

    def __post_init__(self) -> None:
        settle(
            self,
            n=whole("n", self.n, high=10**40),
            trials=whole("trials", self.trials, high=10**6),
            seed=whole("seed", self.seed, 0, 2**64),
            all_until=whole("log.all_until", self.all_until, 0, 10**7),
        )
        choice("method", self.method, ("auto", "train", "exact", "predict"))
        choice("data.mode", self.mode, modes.MODES)
        choice("data.design", self.design, KURTOSIS)
        flag("export", self.export)
        kind, _, index = str(self.device).partition(":")
        if choice("device", kind, ("cpu", "cuda")) == "cuda":
            if whole("device's index", index or 0, low=0) >= torch.cuda.device_count():
                raise SettingError(f"device={self.device}: torch finds no such GPU here. Use device=cpu.")
        elif index:
            settle(self, device="cpu")
        if not hasattr(self.problem, "at"):
            raise SettingError(f"problem={self.problem} has no method at(n). Give a problem such as spike.")

    @cached_property
    def spectrum(self) -> Spectrum:
        spectrum = self.problem.at(self.n)
        if not isinstance(spectrum, Spectrum):
            raise SettingError("The problem's at(n) must return a Spectrum, such as torchlin.problems.Table.")
        return spectrum

    @property
    def instance(self) -> Instance:
        return Instance(self.spectrum, self.n, self.design == "gaussian", self.constants)

    def scales(self, extremes: tuple[float, float] | None = None) -> Scales:
        """With a trial's least and largest Gram eigenvalue, or else with stand-ins."""
        spectrum = self.spectrum
        extremes = extremes or (math.inf, predict_filter.gram_estimate(spectrum, self.n))
        return Scales(self.n, spectrum.d, spectrum.trace, lambda i: float(spectrum.eigenvalue(i)), extremes)


def logged_steps(total: int, all_until: int) -> list[int]:
    """0 … all_until, then geometrically spaced steps of alternating parity, and the last."""
    steps = set(range(min(total, all_until) + 1)) | {total}
    if total > all_until:
        first = all_until + 1
        points = np.geomspace(first, float(total), min(600, 2 + int(100 * math.log10(total / first))))
        steps |= {int(point) + (int(point) + i) % 2 for i, point in enumerate(points)}
    return sorted(step for step in steps if step <= total and (step == total or step < total * (1 - 1e-12)))


class Job:
    """An algorithm under a Spec. Building one refuses whatever can be refused without a sample."""

    def __init__(self, spec: Spec, algo: Algorithm, prefer: str = "train") -> None:
        if not hasattr(algo, "plan"):
            raise SettingError(f"algo={algo} has no method plan(scales). Give an algorithm such as gd.")
        self.spec, self.algo = spec, algo
        scales = spec.scales()
        self.plan = algo.plan(scales)
        self.reads = scales._read  # What the plan wants to know of each sample.
        self.method = self._choose_method(prefer)

    def plan_for(self, extremes: Any) -> Plan:
        """The plan for a trial with these least and largest Gram eigenvalues."""
        return self.algo.plan(self.spec.scales((float(extremes[0]), float(extremes[1])))) if self.reads else self.plan

    def _obstacle(self, method: str) -> str | None:
        loop, form = self.plan.loop, self.plan.form
        if method != "predict" and self.spec.n > modes.MAX_ROWS:
            return f"a sample is limited to {modes.MAX_ROWS:g} rows"
        if method == "train":
            if not loop:
                return "it has no training loop"
            return f"a loop is limited to {MAX_LOOP_STEPS:g} steps" if loop.batches.steps > MAX_LOOP_STEPS else None
        if not form:
            return "it is neither a spectral filter nor plain SGD"
        if method == "exact":
            too_long = isinstance(form, Visits) and form.batches.steps > MAX_LOOP_STEPS
            return f"SGD on a sample is limited to {MAX_LOOP_STEPS:g} steps" if too_long else None
        if "gram" in self.reads or self.spec.export:
            return "a /gram step and export=true need a sample"
        if isinstance(form, Filter):
            return None if form.poles else "its filter has no known poles"
        if not form.batches.one_pass or form.batches.size > 1 or form.average_after is not None:
            return "only one pass of SGD, a row at a time and without averaging, can be predicted"
        if not form.monotone and self.spec.n > predict_sgd.MAX_LOOP:
            return f"this schedule can be predicted only up to n={predict_sgd.MAX_LOOP}"
        return None

    def _choose_method(self, prefer: str) -> str:
        method = self.spec.method
        if method == "auto":
            method = "exact" if self.plan.form and (prefer == "exact" or not self.plan.loop) else "train"
        if obstacle := self._obstacle(method):
            others = [f"method={other}" for other in ("train", "exact", "predict") if not self._obstacle(other)]
            remedy = f"Use {' or '.join(others)}." if others else "Lower n, or change the algorithm's settings."
            raise SettingError(
                f"method={method} can't serve this algorithm at n={brief(self.spec.n)}: {obstacle}. {remedy}"
            )
        if method == "predict" and isinstance(self.plan.form, Filter):
            predict_filter.check(self.plan.form, self.spec.spectrum, self.spec.n)
        return method

    @property
    def needs(self) -> modes.Needs:
        needs = self.algo.needs
        choice("algo.needs", needs, modes.NEEDS)
        if self.spec.export:
            return "literal"
        # Exact SGD keeps columns × min(n, columns) numbers anyway, and so may as well hold a wide sample.
        wide = self.method == "exact" and self.spec.n < self.spec.spectrum.d
        return "span" if needs == "rows" and (self.reads or wide) else needs

    @property
    def is_solver(self) -> bool:
        """Whether it trains iterates of which only the last is an estimate."""
        return bool(self.method == "train" and self.plan.loop and self.plan.loop.solver)

    @property
    def bounds_need_gram(self) -> bool:
        return any(bound(self.spec.instance, np.zeros(1)).gram_limit < np.inf for bound in self.plan.bounds.values())

    @cached_property
    def source(self) -> modes.Source:
        return modes.choose(self.spec.spectrum, self.spec.n, self.spec.mode, self.spec.design, self.needs)

    @cached_property
    def total(self) -> int | None:
        """The last step of the curve, or None for a single estimate."""
        loop, form = self.plan.loop, self.plan.form
        if self.method == "train" and loop:
            return loop.batches.steps
        return form.batches.steps if isinstance(form, Visits) else form.steps if form else None

    @property
    def last_step(self) -> int:
        return 1 if self.total is None else self.total

    @cached_property
    def steps(self) -> list[int]:
        if self.total is None:
            return [1]
        return logged_steps(
            self.total, min(self.spec.all_until, 100) if self.method == "predict" else self.spec.all_until
        )

    @property
    def lane_bytes(self) -> float:
        """The memory that one trial takes, or a refusal if it can't fit."""
        loop, source, n, width = self.plan.loop, self.source, float(self.spec.n), self.source.width
        if self.method == "exact":  # Gram matrices and modes, or the noise's share of the weights.
            work = 6 * min(n, width) * (max(n, width) if source.held else 4 * width)
        elif source.held:  # Gram matrices, and a basis of residuals or of the rows' span.
            work = n * width + 3 * min(n, width) ** 2
        else:
            work = 4 * width * (loop.block if loop and loop.block else 0)
        what = f"method={self.method} with data.mode={source.mode} at n={brief(n)} and d={brief(self.spec.spectrum.d)}"
        memory.require(source.lane_bytes + 8 * work, what, "Lower n or problem.d, or use method=predict.")
        return source.lane_bytes + 8 * work

    @cached_property
    def group_size(self) -> int:
        """How many trials run side by side."""
        if self.method == "predict":
            return 1
        fit = memory.GROUP_BYTES * (1 if self.spec.device == "cpu" else 4) // self.lane_bytes
        alone = self.reads or (self.method == "train" and self.plan.loop and not self.plan.loop.lanes)
        return 1 if alone else int(np.clip(fit, 1, 512))
