"""Last risks as a study asks for them, which spares a test the curves, the bounds and the tables of a run."""

from torchlin.evaluate.evaluator import evaluator_for
from torchlin.evaluate.job import Job
from torchlin.evaluate.spec import Spec


def _curves(algos, spec):
    jobs = [Job(spec, algo) for algo in algos]
    evaluator = evaluator_for(spec, jobs)
    return evaluator.finals(jobs, evaluator.reported)


def exact(algos, problem, n, trials):
    """Each algorithm's mean risk and its standard error, on the same samples."""
    spec = Spec(problem=problem, n=n, trials=trials, method="exact")
    return [(curve.risk[0], curve.se[0]) for curve in _curves(algos, spec)]


def predicted(algo, problem, n, **keys):
    """It must have no warning."""
    (curve,) = _curves([algo], Spec(problem=problem, n=n, method="predict", **keys))
    assert not curve.caveats
    return curve.risk[0]
