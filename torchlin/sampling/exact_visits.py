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
from torchlin.sampling.blocks import Block, advance, blocks


class _Noise:
    """W for the iterate and, if it is averaged, for the estimate.

    With more columns than rows W is kept as XᵀA, and only A is stored. In one pass, each row brings fresh
    noise: W starts with no columns, and is compressed as it grows, so its size doesn't depend on n.
    """

    def __init__(self, form: Visits, sample: Sample) -> None:
        self.sample, self.one_pass = sample, form.batches.one_pass
        lanes, width = sample.eigenvalues.shape
        self.dual = isinstance(sample.data, StoredRows) and sample.n < width
        if self.dual and "weighted gram" not in sample.cache:
            sample.cache["weighted gram"] = outer(sample.data.batch()[0] * sample.eigenvalues.sqrt()[:, None])
        columns = 0 if self.one_pass else sample.n
        shape = lanes, columns if self.dual else width, columns
        self.states = [sample.w_star.new_zeros(shape) for _ in range(1 + (form.average_after is not None))]
        self.products = sample.w_star.new_zeros(lanes, 2, 2)  # Of the estimate and the iterate, in Σ.

    def _make_room(self, visits: int) -> None:
        _, height, columns = self.states[0].shape
        if not self.dual and columns > 4 * height * len(self.states):
            root = torch.linalg.qr(torch.cat(self.states, dim=1).mT, mode="r").R.mT
            self.states = list(root.split(height, dim=1))
        self.states = [pad(W, (0, visits, 0, visits * self.dual)) for W in self.states]

    def advance(self, block: Block, X: Tensor) -> Tensor:
        """‖W‖²_Σ at the block's logged steps: (T, lanes)."""
        lanes, visits, _ = X.shape
        visited = block.stretch.rows
        rows = torch.arange(visited.start, visited.stop) if isinstance(visited, slice) else torch.from_numpy(visited)
        rows = rows.to(X.device).expand(lanes, -1)
        if self.one_pass:
            self._make_room(visits)
        _, height, columns = self.states[0].shape
        if self.dual:
            lane, pairs = torch.arange(lanes, device=X.device)[:, None], rows[:, None].expand(-1, visits, -1)
            predict = self.sample.n * self.sample.gram[lane, rows, :height]
            weighted = self.sample.cache["weighted gram"][lane, rows, :height]
            K, G = predict.gather(2, pairs), weighted.gather(2, pairs)
        else:
            predict, weighted = X, X * self.sample.eigenvalues[:, None]
            K, G = X @ X.mT, weighted @ X.mT

        label = rows - rows[:, :1] + columns - visits if self.one_pass else rows
        residual = (-predict @ self.states[-1]).scatter_add_(2, label[..., None], X.new_ones(lanes, visits, 1))
        delta = block.solve(K, residual)
        mixed = torch.stack([((weighted @ W) * delta).sum(-1) for W in self.states], dim=1).expand(-1, 2, -1)
        among = G * (delta @ delta.mT)
        products = torch.cat([torch.cat([self.products, mixed], 2), torch.cat([mixed.mT, among], 2)], 1)
        products = block.mix @ products @ block.mix.T
        self.products = products[:, :2, :2]

        if len(self.states) == 2:
            self.states[0].mul_(block.mix[0, 0]).add_(block.mix[0, 1] * self.states[1])
        for W, share in zip(self.states, block.mix[2 - len(self.states) : 2, 2:, None], strict=True):
            if self.dual:
                W.scatter_add_(1, rows[..., None].expand(-1, -1, columns), share * delta)
            else:
                W.baddbmm_(X.mT, share * delta)
        return products.diagonal(dim1=1, dim2=2)[:, 2:].T.clamp(min=0)


def bias_and_variance(form: Visits, sample: Sample, steps: Sequence[int]) -> Iterator[tuple[int, Tensor, Tensor]]:
    """After each block: the step reached, and both (T, lanes) at the logged steps in it."""
    lanes, width = sample.eigenvalues.shape
    state, noise = (
        sample.w_star.new_zeros(lanes, 2, width),
        _Noise(form, sample) if sample.noise_var else None,
    )
    for block in blocks(form, sample, steps, max(1, 64 // form.batches.size)):
        X, y = sample.noiseless.batch(block.stretch.rows)
        weights, _ = advance(block, state, X, y)
        state, bias = weights[:, :2], sample.risk(weights[:, 2:].transpose(0, 1))
        variance = sample.noise_var * noise.advance(block, X) if noise else torch.zeros_like(bias)
        yield block.stretch.done + block.stretch.steps, bias, variance


def estimate(form: Visits, sample: Sample) -> Tensor:
    """The final weights (lanes, columns) on the noisy labels."""
    lanes, width = sample.eigenvalues.shape
    state = sample.w_star.new_zeros(lanes, 2, width)
    for block in blocks(form, sample, (), max(1, 64 // form.batches.size)):
        state, _ = advance(block, state, *sample.data.batch(block.stretch.rows))
    return state[:, 0]
