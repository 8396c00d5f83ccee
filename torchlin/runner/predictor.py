"""method=predict as an evaluator: expectations, with no sample and no trials."""

import math
from collections.abc import Sequence

import numpy as np

from torchlin.caveats import Caveat, Kind
from torchlin.forms.filters import Descent, RationalFilter
from torchlin.forms.visits import Visits
from torchlin.runner.curve import Curve, diverged, logged_steps
from torchlin.runner.job import Job, Resolved
from torchlin.runner.spec import Spec
from torchlin.settings import SettingError
from torchlin.streams import KURTOSIS
from torchlin.theory import predict_filter, predict_sgd
from torchlin.theory.prediction import Prediction


class Predictor:
    def __init__(self, spec: Spec, jobs: Sequence[Job]) -> None:
        self.spec, self.resolution = spec, 1e-90
        self.reported = self.tuning = range(0)
        self.data_mode: str | None = None
        self.data_meaning = "no sample is drawn"
        self.threads: int | None = None
        for job in jobs:
            self._resolve(job)

    def _resolve(self, job: Job) -> Resolved:
        resolved = job.resolve((math.inf, self.spec.top_eigenvalue if "gram" in job.reads else self.spec.gram_estimate))
        if isinstance(resolved.plan.form, RationalFilter):
            predict_filter.check(resolved.plan.form, self.spec.spectrum, self.spec.n)
        return resolved

    def _predict(self, form: object, steps: Sequence[int]) -> Prediction:
        spec = self.spec
        if isinstance(form, Visits):
            return predict_sgd.predict(form, spec.spectrum, KURTOSIS[spec.design], steps)
        assert isinstance(form, RationalFilter)
        prediction = predict_filter.predict(form, spec.spectrum, spec.n, np.array(steps, dtype=float))
        if spec.design != "gaussian":
            text = f"This prediction is for Gaussian data. With {spec.design} data, check it by method=exact."
            prediction.doubts[Caveat(Kind.APPROXIMATION, text)] = np.ones(len(steps), dtype=bool)
        return prediction

    def _curve(self, resolved: Resolved, steps: Sequence[int], found: Prediction | None = None) -> Curve:
        found = found or self._predict(resolved.plan.form, steps)
        lost = diverged(self.spec.spectrum, found.risk)
        mean = {name: np.where(lost, np.nan, getattr(found, name)) for name in ("risk", "bias", "variance")}
        return Curve(steps, mean, 0 * mean["risk"], np.empty((0, len(steps))), [resolved], found.caveats(steps))

    def steps(self, job: Job) -> list[int]:
        last = self._resolve(job).last_step
        return logged_steps(last, min(self.spec.all_until, 100)) if job.has_curve else [last]

    def curve(self, job: Job, steps: Sequence[int], observer: object = None) -> Curve:
        return self._curve(self._resolve(job), steps)

    def _final(self, job: Job) -> Curve | SettingError:
        try:
            resolved = self._resolve(job)
            return self._curve(resolved, [resolved.last_step])
        except SettingError as refusal:
            return refusal

    def finals(self, jobs: Sequence[Job], trials: range, path: bool = False) -> list[Curve | SettingError]:
        if not (path and all(isinstance(job.plan.form, Descent) for job in jobs)):
            return [self._final(job) for job in jobs]
        try:
            each = [self._resolve(job) for job in jobs]
            found = self._predict(each[-1].plan.form, [resolved.last_step for resolved in each])
        except SettingError:
            return [self._final(job) for job in jobs]
        return [self._curve(resolved, [resolved.last_step], found.at(at)) for at, resolved in enumerate(each)]
