"""A model with its optimizer and scheduler, and what must be counted of their steps."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from torchlin.forms.loop_description import Loop
from torchlin.messages.caveats import Caveat, Kind
from torchlin.sampling.train.loop import Diagonal, Linear, train
from torchlin.settings.checks import SettingError


@contextmanager
def own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """An optimizer that draws from torch's generator gets a stream of its own, and leaves no trace."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


class OptimizerState:
    _COUNTS = ("step", "step_sum", "rows_again", "epoch_loss")

    def __init__(
        self,
        loop: Loop,
        lanes: int,
        width: int,
        device: torch.device,
        basis: Tensor | None = None,
        keeps_graph: bool = False,
    ) -> None:
        self.loop, self.basis, self.keeps_graph = loop, basis, keeps_graph
        self.model = (Linear if basis is None else Diagonal)(lanes, width, device)
        self.optimizer = loop.optimizer([self.model.weight])
        self.scheduler = loop.scheduler(self.optimizer) if loop.scheduler else None
        self.parts = [part for part in (self.model, self.optimizer, self.scheduler) if part]
        self.mean = torch.zeros_like(self.model.weight)  # Of the iterates that are averaged.
        self.step, self.step_sum, self.lr = 0, 0.0, np.nan
        self.rows_again = 0  # Rows that a closure has gone over for a second time or more within a step.
        self.epoch_loss: Tensor | float = 0.0
        # Classes from outside torch may keep state that their state_dict leaves out.
        every = [*self.parts, *getattr(self.scheduler, "_schedulers", ())]
        self.resumable = all(type(part).__module__.startswith(("torch.", "torchlin.")) for part in every)
        getattr(self.optimizer, "train", lambda: None)()

    @property
    def _is_asgd(self) -> bool:
        return isinstance(self.optimizer, torch.optim.ASGD) and not hasattr(self.optimizer, "eval")

    @property
    def caveats(self) -> list[Caveat]:
        if not (self._is_asgd and (start := self.optimizer.param_groups[0]["t0"]) >= self.loop.batches.steps):
            return []
        text = f"ASGD starts to average after t0={start:g} steps, so its average is its last iterate here. Lower t0."
        return [Caveat(Kind.OTHER, text)]

    def _next_lr(self) -> float:
        if isinstance(self.optimizer, torch.optim.ASGD) and self.step:  # It decays its step in its state.
            return float(self.optimizer.state[self.model.weight]["eta"])
        return float(self.optimizer.param_groups[0].get("lr", np.nan) or 0)

    def _schedule(self, scheduler: LRScheduler, loss: Tensor, rows: int) -> None:
        if isinstance(scheduler, ReduceLROnPlateau):  # It would take one batch's luck for progress.
            self.epoch_loss = self.epoch_loss + loss * (rows / self.loop.batches.n)
            if self.step % self.loop.batches.per_epoch == 0:
                scheduler.step(self.epoch_loss)
                self.epoch_loss = 0.0
            return
        try:
            scheduler.step()
        except ValueError as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals["__name__"].startswith("torch."):  # Such as OneCycleLR past its end.
                raise SettingError(f"algo.scheduler can't go on after step {self.step}: {error}") from None
            raise

    def _share_of_mean(self) -> float:
        """The weight of this step's iterate in the average. It is 0 while the estimate is no average."""
        if self.loop.ema:
            return 1 / self.loop.ema
        after = self.loop.average_after
        return 1 / (self.step - after) if after is not None and self.step > after else 0

    def train(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Iterator[Tensor]:
        """Yield each step's loss, with `lr` as its size."""
        loop, lr = self.loop, self._next_lr()
        for loss, passes in train(self.model, self.optimizer, batches, self.keeps_graph):
            rows = loop.batches.samples_seen(self.step + 1) - loop.batches.samples_seen(self.step)
            self.step, self.lr = self.step + 1, lr
            self.step_sum += lr
            self.rows_again += (passes - 1) * rows
            if share := self._share_of_mean():
                self.mean.lerp_(self.model.weight.detach(), share)
            if self.scheduler:
                self._schedule(self.scheduler, loss, rows)
            lr = self._next_lr()
            yield loss

    def estimate(self) -> Tensor:
        if self._share_of_mean():
            return self.mean.clone()
        if self._is_asgd:  # It keeps its average out of the weights.
            return self.optimizer.state[self.model.weight]["ax"].clone()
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
        counts = {name: getattr(self, name) for name in self._COUNTS}
        return counts | {"mean": self.mean, "parts": [part.state_dict() for part in self.parts]}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in self._COUNTS})
        self.mean.copy_(state["mean"])
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(saved)
