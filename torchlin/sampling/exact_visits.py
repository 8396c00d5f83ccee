"""The bias and variance of SGD given X and the visiting order.

The weights are linear in the labels. The bias is the risk of SGD on Xw*, and the variance is σ²‖W‖²_Σ,
where column j of W is what SGD makes of the j-th unit vector as labels.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchlin.data import Sample
from torchlin.data.sample import StoredRows, outer
from torchlin.forms.visits import Visits
from torchlin.sampling.blocks import Block, advance, blocks, first_state


class _Noise:
    """W for each part of the state, less the estimate if that is the iterate.

    With more columns than rows W is kept as XᵀA, and only A is stored. In one pass, each row brings fresh
    noise: W starts with no columns, and is compressed as it grows, so its size doesn't depend on n.
    """

    def __init__(self, form: Visits, sample: Sample, is_curve: bool) -> None:
        self.sample, self.one_pass, self.is_curve = sample, form.batches.one_pass, is_curve
        lanes, width = sample.eigenvalues.shape
        self.dual = isinstance(sample.data, StoredRows) and sample.n < width
        if self.dual and "weighted gram" not in sample.cache:
            sample.cache["weighted gram"] = outer(sample.data.batch()[0] * sample.eigenvalues.sqrt()[:, None])
        columns = 0 if self.one_pass else sample.n
        self.first = int(form.average_after is None)  # The first part that is kept.
        parts = 2 + bool(form.momentum) - self.first
        self.states = [sample.w_star.new_zeros(lanes, columns if self.dual else width, columns) for _ in range(parts)]
        self.products = sample.w_star.new_zeros(lanes, parts, parts)  # Of the parts, in Σ.

    def _make_room(self, visits: int) -> None:
        _, height, columns = self.states[0].shape
        if not self.dual and columns > 4 * height * len(self.states):
            root = torch.linalg.qr(torch.cat(self.states, dim=1).mT, mode="r").R.mT
            self.states = list(root.split(height, dim=1))
        self.states = [pad(W, (0, visits, 0, visits * self.dual)) for W in self.states]

    def _follow_norms(self, mix: Tensor, weighted: Tensor, G: Tensor, delta: Tensor) -> Tensor:
        """It doubles the work, and so is done only for a curve."""
        parts = len(self.states)
        mixed = torch.stack([((weighted @ W) * delta).sum(-1) for W in self.states], dim=1)
        among = G * (delta @ delta.mT)
        products = mix @ torch.cat([torch.cat([self.products, mixed], 2), torch.cat([mixed.mT, among], 2)], 1) @ mix.T
        self.products = products[:, :parts, :parts]
        return products.diagonal(dim1=1, dim2=2)[:, parts:].T

    def _last_norm(self) -> Tensor:
        W = self.states[0]
        weighted = self.sample.cache["weighted gram"] @ W if self.dual else self.sample.eigenvalues[..., None] * W
        return (weighted * W).sum((1, 2))[None]

    def advance(self, block: Block, X: Tensor) -> Tensor:
        """‖W‖²_Σ at the block's logged steps: (T, lanes)."""
        lanes, visits, _ = X.shape
        visited, parts, mix = block.stretch.rows, len(self.states), block.mix[self.first :, self.first :]
        rows = torch.arange(visited.start, visited.stop) if isinstance(visited, slice) else torch.from_numpy(visited)
        rows = rows.to(X.device).expand(lanes, -1)
        if self.one_pass:
            self._make_room(visits)
        _, height, columns = self.states[0].shape
        lane, pairs = torch.arange(lanes, device=X.device)[:, None], rows[:, None].expand(-1, visits, -1)
        predict = self.sample.n * self.sample.gram[lane, rows, :height] if self.dual else X

        label = rows - rows[:, :1] + columns - visits if self.one_pass else rows
        iterate, *buffer = self.states[1 - self.first :]
        residual = (predict @ iterate).neg_().scatter_add_(2, label[..., None], X.new_ones(lanes, visits, 1))
        for W in buffer:
            residual -= block.start[:, 2:] * (predict @ W)
        delta = block.solve(predict.gather(2, pairs) if self.dual else X @ X.mT, residual)
        norms = X.new_zeros(0, lanes)
        if self.is_curve and self.dual:
            weighted = self.sample.cache["weighted gram"][lane, rows, :height]
            norms = self._follow_norms(mix, weighted, weighted.gather(2, pairs), delta)
        elif self.is_curve:
            weighted = X * self.sample.eigenvalues[:, None]
            norms = self._follow_norms(mix, weighted, weighted @ X.mT, delta)

        for part, W in enumerate(self.states):  # Each part depends on itself and the later ones.
            if part != 1 - self.first:  # The iterate keeps itself whole.
                W.mul_(mix[part, part])
            for later in range(part + 1, parts):
                W.addcmul_(mix[part, later], self.states[later])
            if self.dual:
                W.scatter_add_(1, rows[..., None].expand(-1, -1, columns), mix[part, parts:, None] * delta)
            else:
                W.baddbmm_(X.mT, mix[part, parts:, None] * delta)
        return (self._last_norm() if block.logged and not self.is_curve else norms).clamp(min=0)


def bias_and_variance(form: Visits, sample: Sample, steps: Sequence[int]) -> Iterator[tuple[int, Tensor, Tensor]]:
    """After each block: the step reached, and both (T, lanes) at the logged steps in it."""
    state, is_curve = first_state(form, sample), any(0 < step < form.last_step for step in steps)
    noise = _Noise(form, sample, is_curve) if sample.noise_var else None
    for block in blocks(form, sample, steps, max(1, 64 // form.batches.size)):
        X, y = sample.noiseless.batch(block.stretch.rows)
        state, estimates, _ = advance(block, state, X, y)
        bias = sample.risk(estimates)
        variance = sample.noise_var * noise.advance(block, X) if noise else torch.zeros_like(bias)
        yield block.stretch.done + block.stretch.steps, bias, variance


def estimate(form: Visits, sample: Sample) -> Tensor:
    """The final weights (lanes, columns) on the noisy labels."""
    state = first_state(form, sample)
    for block in blocks(form, sample, (), max(1, 64 // form.batches.size)):
        state, *_ = advance(block, state, *sample.data.batch(block.stretch.rows))
    return state[:, 0]
