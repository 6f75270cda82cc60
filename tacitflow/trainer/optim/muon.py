"""Muon (Jordan et al., 2024) for convolutions too, which torch's own Muon refuses."""

from typing import Any

import torch
from torch import Tensor

from tacitflow.trainer.parallel.layout import Layout

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al.'s coefficients
NARROWEST = 8  # a weight with fewer rows or columns takes Adam's step


class Muon(torch.optim.Optimizer):
    """Weight matrices follow their orthogonalised momentum, scaled to the size of Adam's step; the rest follow Adam."""

    layout: Layout | None = None  # a matrix that is shared between ranks is orthogonalised whole

    def __init__(self, groups: list[dict[str, Any]], eps: float = 1e-7) -> None:
        super().__init__(groups, {"lr": 1e-3, "betas": (0.9, 0.999), "weight_decay": 0.0, "eps": eps})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    direction = self._direction(weight, weight.grad, group["betas"], group["eps"])
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])

    def _direction(self, weight: Tensor, grad: Tensor, betas: tuple[float, float], eps: float) -> Tensor:
        state, (momentum, beta) = self.state[weight], betas
        if not state:
            state.update(step=torch.tensor(0.0, device="cpu"), exp_avg=torch.zeros_like(weight))
        state["step"] += 1
        mean = state["exp_avg"].lerp_(grad, 1 - momentum)
        shape = self.layout.shapes[weight] if self.layout else weight.shape  # type: ignore[index]
        if len(shape) > 1 and min(shape[0], shape[1:].numel()) >= NARROWEST:
            ahead = grad.lerp(mean, momentum)
            matrix = (self.layout.whole(weight, ahead) if self.layout else ahead).flatten(1)
            direction = (0.2 * max(matrix.shape) ** 0.5 * orthogonalize(matrix)).reshape(shape)
            return self.layout.part(weight, direction) if self.layout else direction
        square = state.setdefault("exp_avg_sq", torch.zeros_like(weight)).lerp_(grad.square(), 1 - beta)
        steps = float(state["step"])
        return mean / (1 - momentum**steps) / ((square / (1 - beta**steps)).sqrt() + eps)


def orthogonalize(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.mT).mT
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.mT
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
