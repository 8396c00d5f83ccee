"""Ridge regression as an optimizer."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from torchlin.settings import real


class RidgeCG(Optimizer):
    """Conjugate gradients on loss(w) + ½·penalty·‖w‖², for a loss that is quadratic in w.

    With the loss ½·mean((Xw − y)²), `penalty` is the paper's λ, and from w = 0 a penalty of 0 gives the
    solution of least norm. Each parameter group may have its own penalty. One `step` is one iteration:

        while not optimizer.converged:
            optimizer.step(closure)

    The closure computes the loss on all the data, as for `torch.optim.LBFGS`. A changed penalty starts a new
    search from the present weights. For other data, make a new optimizer.

    Textbook CG needs thousands of steps at penalty 0, and blows up if it goes on past convergence with
    d > n. So each residual is orthogonalised twice against the earlier ones, which costs one stored vector
    a step, and a problem is frozen once ‖r‖ ≤ tolerance·‖r₀‖ and its steps have become small, or its
    directions are used up. The error is about the tolerance times the condition number, so prefer float64.

    Args:
        tolerance: 1e-14 in float64 by default, and in proportion to the precision otherwise.
        rank: the most directions there can be, min(n, d), if known.
        lanes: whether dimension 0 of each parameter indexes independent problems, whose losses are summed.
    """

    def __init__(
        self,
        params: ParamsT,
        penalty: float = 0.0,
        *,
        tolerance: float | None = None,
        rank: int | None = None,
        lanes: bool = False,
    ) -> None:
        penalty = real("penalty", penalty, low=-1e100)
        super().__init__(params, {"penalty": penalty, "tolerance": tolerance, "rank": rank, "lanes": lanes})

    @property
    def _params(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"] if p.requires_grad]

    @property
    def _shared(self) -> dict[str, Any]:
        return self.state[self._params[0]]

    def _is_current(self) -> bool:
        """Whether the state is of a search under the present penalties."""
        return self._shared.get("penalties") == [group["penalty"] for group in self.param_groups]

    @property
    def converged(self) -> bool:
        """Whether further steps would change nothing. It warns if that is short of the solution."""
        state = self._shared
        if not self._is_current() or state["active"].any():
            return False
        residual = float(torch.nan_to_num(state["true"] / state["first"], nan=0.0).max())
        if residual > max(torch.finfo(state["r"].dtype).eps ** 0.5, 2 * (self.param_groups[0]["tolerance"] or 0)):
            warnings.warn(
                f"Ridge stopped short of convergence, at a relative residual of {residual:.0e}. "
                "The loss is too ill-conditioned, or not convex. Raise the penalty.",
                stacklevel=2,
            )
        return True

    def _flat(self, tensors: list[Tensor]) -> Tensor:
        lanes = len(tensors[0]) if self.param_groups[0]["lanes"] else 1
        return torch.cat([tensor.reshape(lanes, -1) for tensor in tensors], dim=1)

    def _assign(self, w: Tensor) -> None:
        sizes = [p.numel() // len(w) for p in self._params]
        for p, part in zip(self._params, w.split(sizes, dim=1), strict=True):
            p.copy_(part.reshape(p.shape))

    def _gradient(self, closure: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        self.zero_grad()
        with torch.enable_grad():
            loss = closure()
            if all(p.grad is None for p in self._params):
                loss.backward()
        return loss.detach(), self._flat([torch.zeros_like(p) if p.grad is None else p.grad for p in self._params])

    @torch.no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:  # type: ignore[override]
        """Take one iteration, and return the loss before it."""
        if closure is None:
            raise TypeError("RidgeCG.step needs a closure that computes the loss on all the data.")
        settings, state, w = self.param_groups[0], self._shared, self._flat(self._params)
        precision = torch.finfo(w.dtype)
        tolerance = 45 * precision.eps if settings["tolerance"] is None else settings["tolerance"]
        penalty = self._flat(
            [torch.full_like(p, g["penalty"]) for g in self.param_groups for p in g["params"] if p.requires_grad]
        )
        if not self._is_current():
            state["penalties"] = [group["penalty"] for group in self.param_groups]
            loss, gradient = self._gradient(closure)
            r = -gradient - penalty * w
            first = r.norm(dim=1, keepdim=True)
            state.update(r=r, p=r, first=first, basis=r[:, None][:, :0], active=(first > 0).to(w.dtype))
            state.update(top=torch.zeros_like(first), loss=loss, gradient=gradient)
        r, p, loss, gradient, active = (
            state["r"],
            state["p"],
            state["loss"],
            state["gradient"],
            state["active"] > 0,
        )

        # The gradient is affine in w, so its change along p is the Hessian product. A very long stride
        # leaves nothing to cancel, and unlike double backward it works after the closure's own backward().
        length = p.norm(dim=1, keepdim=True)
        unit, stride = torch.where(active, p / length, 0), precision.max**0.2
        self._assign(w + stride * unit)
        try:
            product = (self._gradient(closure)[1] - gradient) / stride + penalty * unit
        finally:
            self._assign(w)
        curvature = (unit * product).sum(1, keepdim=True)
        top = torch.maximum(state["top"], curvature)
        active &= curvature > top * (100 * precision.eps) ** 2  # Else p is rounding error in the null space.

        size = r.norm(dim=1, keepdim=True)
        distance = torch.where(active, size / length * size / curvature, 0)
        self._assign(w := w + distance * unit)
        state["loss"], state["gradient"] = self._gradient(closure)
        state["true"] = (state["gradient"] + penalty * w).norm(dim=1, keepdim=True)
        basis = torch.cat([state["basis"], torch.where(active, r / size, 0)[:, None]], dim=1)
        new = (r - distance * product)[:, None]
        for _ in range(2):
            new = new - (new @ basis.mT) @ basis
        r = torch.where(active, new[:, 0], r)
        new_size = r.norm(dim=1, keepdim=True)
        moving = distance > tolerance**0.5 * w.norm(dim=1, keepdim=True)  # One large feature can dominate r₀.
        active &= ((new_size > tolerance * state["first"]) | moving & (new_size > 0)) & (
            basis.shape[1] < (settings["rank"] or w.shape[1])
        )
        p = torch.where(active, r + (new_size / size) ** 2 * p, 0)
        state.update(r=r, p=p, basis=basis, top=top, active=active.to(w.dtype))
        return loss
