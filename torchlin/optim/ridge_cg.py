"""Ridge regression as an optimizer."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from torchlin.settings.checks import real

_TOLERANCE = 45  # The default tolerance, in units of the dtype's epsilon. It comes to 1e-14 in float64.
_ROUNDING = 100  # A direction is rounding error if √(curvature/largest curvature) is within so many epsilons of 0.
_STRIDE_POWER = 0.2  # The stride is this power of the dtype's largest number: huge, but its square is still finite.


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
        """The state of the search, which is stored with the first parameter. Each tensor has a row for each lane.

        "r" is the residual, "p" the direction, and "basis" holds the earlier residuals, normalised. "first" is ‖r₀‖,
        "true" is ‖r‖ computed afresh from the gradient, and "top" is the largest curvature so far. "active" is 1 in
        the lanes that are not frozen.
        """
        return self.state[self._params[0]]

    def _is_current(self) -> bool:
        """Whether the state is of a search under the present penalties."""
        return self._shared.get("penalties") == [group["penalty"] for group in self.param_groups]

    @property
    def converged(self) -> bool:
        """Whether further steps would change nothing. It warns if the search has ended short of the solution."""
        state = self._shared
        if not self._is_current() or state["active"].any():
            return False
        residual = float(torch.nan_to_num(state["true"] / state["first"], nan=0.0).max())
        half_the_digits = torch.finfo(state["r"].dtype).eps ** 0.5
        tolerance = self.param_groups[0]["tolerance"] or 0
        if residual > max(half_the_digits, 2 * tolerance):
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

    def _penalties(self) -> Tensor:
        """Return the penalty on each weight."""
        groups = self.param_groups
        return self._flat([torch.full_like(p, g["penalty"]) for g in groups for p in g["params"] if p.requires_grad])

    def _start(self, closure: Callable[[], Tensor], w: Tensor, penalty: Tensor) -> None:
        """Begin a search from the weights w."""
        state = self._shared
        state["penalties"] = [group["penalty"] for group in self.param_groups]
        loss, gradient = self._gradient(closure)
        r = -gradient - penalty * w
        first = r.norm(dim=1, keepdim=True)
        state.update(r=r, p=r, first=first, basis=r[:, None][:, :0], active=(first > 0).to(w.dtype))
        state.update(top=torch.zeros_like(first), loss=loss, gradient=gradient)

    def _hessian_product(self, closure: Callable[[], Tensor], w: Tensor, unit: Tensor) -> Tensor:
        """Return the loss's Hessian times `unit`, as the change of the gradient, which is affine in w.

        A very long stride leaves nothing to cancel. Unlike a double backward pass, this also works if the closure
        calls backward() itself.
        """
        stride = torch.finfo(w.dtype).max ** _STRIDE_POWER
        self._assign(w + stride * unit)
        try:
            _, far_gradient = self._gradient(closure)
        finally:
            self._assign(w)
        return (far_gradient - self._shared["gradient"]) / stride

    def _is_unfinished(self, w: Tensor, size: Tensor, distance: Tensor, directions: int) -> Tensor:
        """Tell which lanes go on, given ‖r‖ as `size`, the last step's length, and the number of directions used."""
        settings = self.param_groups[0]
        tolerance = settings["tolerance"]
        if tolerance is None:
            tolerance = _TOLERANCE * torch.finfo(w.dtype).eps
        is_far = size > tolerance * self._shared["first"]
        # One large feature can dominate r₀, so a small residual is not enough: the steps must be small too.
        is_moving = (distance > tolerance**0.5 * w.norm(dim=1, keepdim=True)) & (size > 0)
        has_directions = directions < (settings["rank"] or w.shape[1])
        return (is_far | is_moving) & has_directions

    @torch.no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:  # type: ignore[override]
        """Take one iteration, and return the loss before it."""
        if closure is None:
            raise TypeError("RidgeCG.step needs a closure that computes the loss on all the data.")
        state, w, penalty = self._shared, self._flat(self._params), self._penalties()
        if not self._is_current():
            self._start(closure, w, penalty)
        r, p, loss, active = state["r"], state["p"], state["loss"], state["active"] > 0

        # Find the curvature along p. Where there is none, p is rounding error in the null space.
        length = p.norm(dim=1, keepdim=True)
        unit = torch.where(active, p / length, 0)
        product = self._hessian_product(closure, w, unit) + penalty * unit
        curvature = (unit * product).sum(1, keepdim=True)
        top = torch.maximum(state["top"], curvature)
        active &= curvature > top * (_ROUNDING * torch.finfo(w.dtype).eps) ** 2

        # Move to the minimum along p.
        size = r.norm(dim=1, keepdim=True)
        distance = torch.where(active, size / length * size / curvature, 0)
        w = w + distance * unit
        self._assign(w)
        state["loss"], state["gradient"] = self._gradient(closure)
        state["true"] = (state["gradient"] + penalty * w).norm(dim=1, keepdim=True)

        # Update the residual and the direction.
        basis = torch.cat([state["basis"], torch.where(active, r / size, 0)[:, None]], dim=1)
        r = torch.where(active, _orthogonalised(r - distance * product, basis), r)
        new_size = r.norm(dim=1, keepdim=True)
        active &= self._is_unfinished(w, new_size, distance, basis.shape[1])
        p = torch.where(active, r + (new_size / size) ** 2 * p, 0)
        state.update(r=r, p=p, basis=basis, top=top, active=active.to(w.dtype))
        return loss


def _orthogonalised(r: Tensor, basis: Tensor) -> Tensor:
    """Remove from r (lanes, d) its part in the `basis` (lanes, k, d). A second pass removes the first's rounding."""
    row = r[:, None]
    for _ in range(2):
        row = row - (row @ basis.mT) @ basis
    return row[:, 0]
