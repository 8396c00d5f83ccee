"""Warnings that are given before the work, because it will take long."""

import warnings

from torchlin.evaluate.job import Job
from torchlin.forms.batches import Batches
from torchlin.messages.wording import brief

MANY_ROUNDS = 10**6  # A round costs at least 0.2 ms, so these take minutes.
_EXACT_BLOCK = 64  # The rows that method=exact visits at once.
_ROUNDS_IN_EXACT_BLOCK = 5  # Such a block costs about a millisecond.


class LongWork(UserWarning):
    """The command line prints it at once."""


def warn(text: str) -> None:
    warnings.warn(text, LongWork, stacklevel=2)


def _batches(job: Job) -> Batches | None:
    """The batches that the job visits one after another on a sample. A filter has none."""
    form, loop = job.plan.form, job.plan.loop
    if job.method == "train" and loop and not loop.solver:  # A solver ends long before its last step.
        return loop.batches
    return form.sequential_batches if job.method == "exact" and form else None


def rounds_of_work(job: Job) -> int:
    """The cost of one group of trials, in rounds of the training loop."""
    if not (batches := _batches(job)):
        return 0
    if job.method == "exact":
        blocks = min(-(-batches.n // _EXACT_BLOCK), batches.per_epoch)
        return batches.epochs * blocks * _ROUNDS_IN_EXACT_BLOCK
    block = job.plan.loop.block if job.plan.loop else None
    return batches.epochs * -(-batches.per_epoch // (block or 1))


def warn_of_many_steps(job: Job, name: str) -> None:
    if (batches := _batches(job)) and rounds_of_work(job) >= MANY_ROUNDS:
        warn(
            f"{name} takes {brief(batches.steps)} steps on each sample by method={job.method}, which will take long. "
            "To shorten it, lower n or the number of epochs or steps."
        )
