"""SMURF's multi-frame labels: the flow of a pixel that the next frame hides, from its motion since the last."""

import numpy as np
import torch
from torch import Tensor, nn

from tacitflow.config.augmentation import MultiFrameConfig
from tacitflow.formats.frames import to_array, to_tensor
from tacitflow.losses.occlusion import stays_in_view, unless_collapsed
from tacitflow.ops.image.warp import pixel_grid

WIDTH = 16
RATE, LAST_RATE = 0.01, 1e-4


def label_flow(
    onward: list[np.ndarray], back: list[np.ndarray] | None, config: MultiFrameConfig, device: torch.device
) -> np.ndarray:
    """H x W x 2, and NaN where a pixel shows in neither neighbour.

    `onward` holds the flow to the next frame and its opposite; `back` those of the last frame, if there is one.
    """

    def seen(flows: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        flow, opposite = (to_tensor(each)[None].to(device) for each in flows)
        visible = stays_in_view(flow, opposite)
        return flow, unless_collapsed(visible, config.min_visibility) > 0

    flow, known = seen(onward)
    if back:
        past, remembered = seen(back)
        if (known & remembered).any():
            flow = torch.where(known, flow, _foreseen(past, flow, known & remembered, config.fit_steps))
            known = known | remembered
    return to_array(torch.where(known, flow, torch.nan)[0])


def _foreseen(past: Tensor, flow: Tensor, shown: Tensor, steps: int) -> Tensor:
    """A tiny network's guess from `past`, fitted to `flow` where that is `shown`. It starts at steady motion."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        first, second, last = (
            nn.Conv2d(*ends, 3, padding=1, padding_mode="replicate")
            for ends in ((4, WIDTH), (WIDTH, WIDTH), (WIDTH, 2))
        )
    network = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last.apply(_zero)).to(past.device)
    speed, extent = past.abs().mean() + 1, past.new_tensor(past.shape[:1:-1]).view(1, 2, 1, 1)
    inputs = torch.cat([past / speed, 2 * pixel_grid(past) / extent - 1], dim=1)
    optimizer = torch.optim.Adam(network.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, (LAST_RATE / RATE) ** (1 / steps))
    for _ in range(steps):
        error = speed * network(inputs) - past - flow
        optimizer.zero_grad()
        ((error.square().sum(1, keepdim=True) + 1e-6).sqrt() * shown).mean().backward()
        optimizer.step()
        schedule.step()
    return (speed * network(inputs) - past).detach()


def _zero(layer: nn.Module) -> None:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
