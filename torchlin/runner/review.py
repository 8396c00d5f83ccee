"""What to say of a curve whose numbers are about to be reported, in a run or as a study's best setting."""

from torchlin.caveats import Caveat
from torchlin.runner.curve import Curve
from torchlin.runner.job import Job
from torchlin.streams import KURTOSIS
from torchlin.theory import log_base


def review(job: Job, curve: Curve) -> list[Caveat]:
    spec = job.spec
    return [*curve.caveats, *log_base.caveats(curve.plans[0].plan.form, spec.spectrum, KURTOSIS[spec.design])]
