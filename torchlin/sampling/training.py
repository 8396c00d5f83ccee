"""method=train: the loop, with the risk of its iterates recorded around it."""

import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.algorithms.plan import Loop
from torchlin.caveats import Caveat, Kind
from torchlin.data import Sample
from torchlin.data.sample import StoredRows
from torchlin.forms.batches import fixed, reshuffle
from torchlin.forms.visits import Visits
from torchlin.sampling.blocks import advance, blocks
from torchlin.sampling.loop import Diagonal, Linear, train
from torchlin.sampling.segment import Segment
from torchlin.streams import Stream, generator


def _stretch_length(loop: Loop, sample: Sample) -> int:
    """Steps between two looks at the risk, each of which waits for the device.

    It depends on sizes alone, not on the clock, so a resumed run repeats an unbroken one's arithmetic.
    """
    weights = sample.eigenvalues.numel()
    steps = min(2**19 / weights, (2**28 if loop.batches.per_epoch == 1 else 2**22) / (weights * loop.batches.size))
    return 2 ** int(np.clip(np.log2(steps), 0, 3 if loop.solver else 8))


def diagonalised(loop: Loop, sample: Sample) -> tuple[StoredRows, Tensor] | None:
    """For a long full-batch loop that commutes with rotations: the data as (s, Uᵀy), and V, where X = U diag(s) Vᵀ.

    The loss of the weights Vu is unchanged, and a step costs n operations. The SVD costs about n steps.
    """
    pays = sample.mode != "dense" and loop.batches.epochs > sample.n
    full_batch = loop.batches.per_epoch == 1 and loop.batches.order in (fixed, reshuffle)
    if not (full_batch and (pays or loop.in_span)) or sample.eigenvalues.shape[1] <= sample.n:
        return None
    X, y = sample.data.batch()
    mu, U = sample.eigen
    if (mu[:, 0] > 1e-7 * mu[:, -1]).all():  # Else the Gram matrix has lost digits that the loop would keep.
        s = (sample.n * mu).sqrt()
        V = X.mT @ (U / s[:, None])
    else:
        V, s, Uh = torch.linalg.svd(X.mT, full_matrices=False)
        U = Uh.mT
    return StoredRows(s, (y[:, None] @ U)[:, 0]), V


class _Trainer:
    """A model, its optimizer and scheduler, and the running mean of its iterates."""

    def __init__(self, loop: Loop, sample: Sample, basis: Tensor | None) -> None:
        self.loop, self.basis = loop, basis
        lanes, width = sample.eigenvalues.shape if basis is None else basis.shape[::2]
        self.model = (Linear if basis is None else Diagonal)(lanes, width, sample.w_star.device)
        self.optimizer = loop.optimizer([self.model.weight])
        self.scheduler = loop.scheduler(self.optimizer) if loop.scheduler else None
        self.parts = [part for part in (self.model, self.optimizer, self.scheduler) if part]
        self.mean, self.step, self.step_sum = torch.zeros_like(self.model.weight), 0, 0.0
        # Others may keep state that their state_dict leaves out.
        self.resumable = all(type(part).__module__.startswith(("torch.", "torchlin.")) for part in self.parts)
        getattr(self.optimizer, "train", lambda: None)()

    @property
    def lr(self) -> float:
        return float(self.optimizer.param_groups[0].get("lr", np.nan) or 0)

    def count_step(self, lr: float) -> None:
        self.step += 1
        self.step_sum += lr
        if self.loop.average_after is not None and self.step > self.loop.average_after:
            self.mean.lerp_(self.model.weight.detach(), 1 / (self.step - self.loop.average_after))

    def estimate(self) -> Tensor:
        if self.loop.average_after is not None and self.step > self.loop.average_after:
            return self.mean.clone()
        if not hasattr(self.optimizer, "eval"):
            return self.model.weight.detach().clone()
        self.optimizer.eval()  # Schedule-free optimizers train at one point and answer with another.
        weight = self.model.weight.detach().clone()
        self.optimizer.train()  # type: ignore[attr-defined]
        return weight

    def unrotated(self, weights: Sequence[Tensor]) -> Tensor:
        stack = torch.stack(list(weights)) if weights else self.mean[None][:0]
        return stack if self.basis is None else (stack.transpose(0, 1).contiguous() @ self.basis.mT).transpose(0, 1)

    def state(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self.parts]
        return {"step": self.step, "step_sum": self.step_sum, "mean": self.mean, "parts": parts}

    def restore(self, state: dict[str, Any]) -> None:
        self.step, self.step_sum = state["step"], state["step_sum"]
        self.mean.copy_(state["mean"])
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(saved)


@contextmanager
def _own_randomness(sample: Sample) -> Iterator[None]:
    """An optimizer that draws from torch's generator gets the trial's own stream, and leaves no trace."""
    device = sample.w_star.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        seed = int(generator(sample.seed, sample.trials[0], Stream.OPTIMIZER).integers(2**32))
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def _batches(loop: Loop, sample: Sample, length: int, done: int) -> Iterator[tuple[Tensor, Tensor]]:
    size = loop.batches.size
    for stretch in loop.batches.walk(sample, length, done):
        X, y = sample.data.batch(stretch.rows)
        yield from zip(X.split(size, 1), y.unsqueeze(1).split(size, 2), strict=True)


def autograd_segments(
    loop: Loop, sample: Sample, steps: Sequence[int], state: dict[str, Any] | None
) -> Iterator[Segment]:
    """The logged steps after 0, or after the state's."""
    turned, basis = diagonalised(loop, sample) or (None, None)
    length, logged, lanes = _stretch_length(loop, sample), set(steps), len(sample.trials)
    with _own_randomness(sample):
        trainer = _Trainer(loop, sample, basis)
        if state:
            trainer.restore(state)
        batches = _batches(loop, sample, length, trainer.step)
        if turned:
            batches = repeat((turned.X, turned.y.unsqueeze(1)), loop.batches.steps - trainer.step)
        weights, losses, sizes, lr = [], [], [], trainer.lr
        for loss in train(trainer.model, trainer.optimizer, trainer.scheduler, batches):
            trainer.count_step(lr)
            if trainer.step in logged:
                weights.append(trainer.estimate())
                losses.append(loss)
                sizes.append((lr, trainer.step_sum))
            lr = trainer.lr
            if trainer.step % length and trainer.step < loop.batches.steps:
                continue
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                converged = loop.solver and trainer.optimizer.converged  # type: ignore[attr-defined]
            if converged and trainer.step not in logged:  # It will be the same at the next logged step.
                weights.append(trainer.estimate())
                losses.append(loss)
                sizes.append((lr, trainer.step_sum))
            rates = np.reshape(sizes, (-1, 2))
            columns = {
                "risk": sample.risk(trainer.unrotated(weights)).cpu().numpy(),
                "loss": (torch.stack(losses).cpu().numpy() if losses else np.empty(0))[:, None] / lanes,
                "lr": rates[:, :1],
                "step_sum": rates[:, 1:],
            }
            yield Segment(
                trainer.step,
                columns,
                lambda: trainer.unrotated([trainer.estimate()])[0],
                trainer.state if trainer.resumable else None,
                converged,
                [Caveat(Kind.OTHER, str(warning.message)) for warning in caught],
            )
            weights, losses, sizes = [], [], []


def block_segments(
    form: Visits, length: int, sample: Sample, steps: Sequence[int], state: dict[str, Any] | None
) -> Iterator[Segment]:
    """The same iterates by the triangular-solve kernel."""
    lanes, width = sample.eigenvalues.shape
    weights = state["weights"].to(sample.w_star.device) if state else sample.w_star.new_zeros(lanes, 2, width)
    seen, size = state["step"] if state else 0, form.batches.size
    sums, risks, losses = form.step_sums(steps), [], []
    for block in blocks(form, sample, steps, max(1, min(length, 4096 // size)), seen):
        mixed, delta = advance(block, weights, *sample.data.batch(block.stretch.rows))
        weights, step = mixed[:, :2], block.stretch.done + block.stretch.steps
        if block.logged:
            risks.append(sample.risk(mixed[:, 2:].transpose(0, 1)))
            losses.append(block.share @ (0.5 * (delta / block.rate).square().mean(0)))
        if (step - seen) * size < 1024 and step < form.batches.steps:
            continue
        rows = slice(bisect_right(steps, seen), bisect_right(steps, step))
        columns = {
            "risk": torch.cat([weights.new_zeros(0, lanes), *risks]).cpu().numpy(),
            "loss": torch.cat([weights.new_zeros(0), *losses]).cpu().numpy()[:, None],
            "lr": np.array([form.rate(s) for s in steps[rows]]).reshape(-1, 1),
            "step_sum": sums[rows, None],
        }
        yield Segment(step, columns, weights[:, 0].clone, {"step": step, "weights": weights}.copy)
        seen, risks, losses = step, [], []
