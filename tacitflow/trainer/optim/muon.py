"""Muon (Jordan et al., 2024) for convolutions too, which torch's own Muon refuses."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tacitflow.ops.constants import constant
from tacitflow.trainer.optim.flat import joined, write_back
from tacitflow.trainer.parallel.layout import Layout, local

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al.'s coefficients
NARROWEST = 8  # a weight with fewer rows or columns takes Adam's step
MOMENTS = ("exp_avg", "exp_avg_sq")


class Muon(torch.optim.Optimizer):
    """Weight matrices follow their orthogonalised momentum, scaled to the size of Adam's step; the rest follow Adam."""

    layout: Layout | None = None  # a matrix that is shared between ranks is orthogonalised whole

    def __init__(self, groups: list[dict[str, Any]], eps: float = 1e-7) -> None:
        # "fused" tells torch to keep the counts of steps on the weights' device when it loads a state.
        super().__init__(groups, {"lr": 1e-3, "betas": (0.9, 0.999), "weight_decay": 0.0, "eps": eps, "fused": True})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices: list[Tensor] = []
            others: list[Tensor] = []
            for weight in (each for each in group["params"] if each.grad is not None):
                is_matrix, state = min(self._sides(weight)) >= NARROWEST, self.state[weight]
                (matrices if is_matrix else others).append(weight)
                if not state:
                    state["step"] = torch.zeros((), dtype=torch.float32, device=local(weight).device)
                    state |= {name: torch.zeros_like(weight) for name in MOMENTS[: 1 if is_matrix else 2]}
            if matrices:
                self._step_matrices(matrices, group)
            if others:
                self._step_adam(others, group)

    def _sides(self, weight: Any) -> tuple[int, int]:
        shape = self.layout.shapes[weight] if self.layout else weight.shape
        return shape[:1].numel(), shape[1:].numel()

    def _own(self, weights: list[Tensor], quantity: str) -> list[Tensor]:
        return [local(each.grad if quantity == "grad" else self.state[each][quantity]) for each in weights]

    def _step_adam(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        grads, means, squares, steps = (self._own(weights, name) for name in ("grad", *MOMENTS, "step"))
        options = {key: group[key] for key in ("lr", "weight_decay", "eps", "fused")}
        options |= dict(zip(("beta1", "beta2"), group["betas"], strict=True))
        options |= {"decoupled_weight_decay": True, "amsgrad": False, "maximize": False}
        adam([*map(local, weights)], grads, means, squares, [], steps, **options)

    def _step_matrices(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        """Matrices of like shape are filled up with zeros, which change nothing, and orthogonalised as one batch."""
        steps, momentum = self._own(weights, "step"), group["betas"][0]
        write_back(joined(steps) + 1, steps)
        get_ema_multi_avg_fn(momentum)(self._own(weights, "exp_avg"), self._own(weights, "grad"), None)
        alike = defaultdict(list)
        for weight in weights:
            alike[(min(self._sides(weight)) - 1).bit_length()].append(weight)
        for own in alike.values():
            sides = [self._sides(weight) for weight in own]
            aheads = [self._whole(each, each.grad.lerp(self.state[each]["exp_avg"], momentum)) for each in own]  # type: ignore[union-attr]
            batch = aheads[0].new_zeros(len(own), max(map(min, sides)), max(map(max, sides)))
            for matrix, ahead, shape in zip(batch, aheads, sides, strict=True):
                _corner(matrix, *shape).copy_(ahead.reshape(shape))
            sizes = constant(tuple(0.2 * max(shape) ** 0.5 for shape in sides), batch).view(-1, 1, 1)
            moves = orthogonalize(batch) * (sizes * -group["lr"])
            for weight, matrix, ahead, shape in zip(own, moves, aheads, sides, strict=True):
                move = local(self._part(weight, _corner(matrix, *shape).view(ahead.shape)))
                torch.add(move, local(weight), alpha=1 - group["lr"] * group["weight_decay"], out=local(weight))

    def _whole(self, weight: Tensor, part: Tensor) -> Tensor:
        return self.layout.whole(weight, part) if self.layout else part

    def _part(self, weight: Tensor, whole: Tensor) -> Tensor:
        return self.layout.part(weight, whole) if self.layout and self.layout.divides else whole


def _corner(matrix: Tensor, rows: int, columns: int) -> Tensor:
    """Where a matrix of that shape lies in a larger one: on its side, if it is tall."""
    return (matrix.mT if rows > columns else matrix)[:rows, :columns]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Each of K x rows x columns with its singular values brought near 1. It is cheaper for wide ones."""
    a, b, c = NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices.bmm(matrices.mT)
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
