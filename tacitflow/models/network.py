"""What a flow network is given and gives back, and the one way to call it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.config.registry import MODELS
from tacitflow.config.schema import ModelConfig
from tacitflow.utils.errors import InputError

PRESETS = ("fast", "default", "best")
FIELDS = ("forward", "backward", "uncertainty", "backward_uncertainty")  # those of `Flows` that lie on the frames


class Choice(NamedTuple):
    """Flows that were proposed to each cell of a grid, and what the network thinks of them."""

    proposals: Tensor  # N x K x 2 x h x w
    logits: Tensor  # N x K x h x w

    def taken(self) -> Tensor:
        """A mix of two far motions fits neither, so this leans more to the likeliest one than the chances do."""
        return (self.proposals * (3 * self.logits).softmax(1)[:, :, None]).sum(1)


class Flows(NamedTuple):
    """A network's N x 2 x h x w estimates, each in its own pixels. The first is the answer, at the frames' size."""

    forward: Sequence[Tensor]
    backward: Sequence[Tensor] = ()
    uncertainty: Sequence[Tensor] = ()  # N x 1 x H x W, a component's expected error: of the answer, or of each one
    matches: Sequence[Tensor] = ()  # N x h x w x hw: for each cell of frame 1, the log chance of each cell of frame 2
    choices: Sequence[Choice] = ()  # on the way to the forward answer
    backward_uncertainty: Sequence[Tensor] = ()


class Neighbours(NamedTuple):
    """The frames around a batch of pairs, nearest first. The pair's own frame fills the place of an absent one."""

    earlier: Tensor  # N x K x 3 x H x W: before frame 1
    later: Tensor  # after frame 2. To the backward flow, these are the earlier frames.
    has_earlier: Tensor  # N x K bool
    has_later: Tensor

    @classmethod
    def of(
        cls, pair: Sequence[Tensor], count: int, earlier: Sequence[Tensor] = (), later: Sequence[Tensor] = ()
    ) -> "Neighbours":
        """With `count` places on each side. The given frames, N x 3 x H x W each, fill the nearest."""
        sides = list(zip(pair, (earlier, later), strict=True))
        before, after = (torch.stack([*given, *[own] * count][:count], dim=1) for own, given in sides)
        places = torch.arange(count, device=before.device).expand(before.shape[0], -1)
        return cls(before, after, places < len(earlier), places < len(later))

    def swapped(self) -> "Neighbours":
        """Those of the pairs from frame 2 to frame 1."""
        return Neighbours(self.later, self.earlier, self.has_later, self.has_earlier)

    def each(self, change: Callable[[Tensor], Tensor]) -> "Neighbours":
        """With every frame changed, as N x 3 x H x W."""
        return self.in_pairs(lambda pair: list(map(change, pair)))

    def in_pairs(self, change: Callable[[tuple[Tensor, ...]], Sequence[Tensor]]) -> "Neighbours":
        """Changed as the pair was: an earlier frame takes the place of frame 1, and a later one that of frame 2."""
        changed = map(change, zip(self.earlier.unbind(1), self.later.unbind(1), strict=True))
        earlier, later = (torch.stack(side, dim=1) for side in zip(*changed, strict=True))
        return self._replace(earlier=earlier, later=later)


class Inputs(NamedTuple):
    """What a model's config asks of its inputs. The last two may be keys, class attributes or properties there."""

    needs_segments: bool = False
    earlier_frames: int = 0
    side_multiple: int = 1

    @classmethod
    def of(cls, config: "ModelConfig | Inputs") -> "Inputs":
        earlier, multiple = getattr(config, "earlier_frames", 0), getattr(config, "side_multiple", 1)
        if not (isinstance(earlier, int) and isinstance(multiple, int) and earlier >= 0 and multiple >= 1):
            raise InputError(
                "A model's earlier_frames must be a whole number from 0 on, and its side_multiple one from 1 on, "
                f"not {earlier!r} and {multiple!r}."
            )
        return cls(config.needs_segments, earlier, multiple)


TWO_FRAMES = Inputs()


class AdjustableNetwork(nn.Module):
    """A network that does no more work than is asked for.

    It has all the presets, and its `forward` leaves the uncertainty out if it is given `uncertainty=False`.
    """

    presets: Mapping[str, Any]
    wants_alignment = False  # a very large motion of the whole frame is to be undone before it sees the pair

    def use_preset(self, name: str) -> None:
        """For use outside training."""
        self.preset = self.presets[name]

    def drop_untrained(self) -> None:
        """For use outside training: from now on, it leaves out what its weights have not learnt."""


def get_model(config: ModelConfig) -> nn.Module:
    """A module with `forward(first, second, both_ways=False) -> Flows`, on N x 3 x H x W frames in [0, 1]."""
    return MODELS.builders[config.type](config)


def run_network(
    model: nn.Module,
    config: ModelConfig | Inputs,
    pair: Sequence[Tensor],
    segments: Tensor | None = None,
    both_ways: bool = False,
    neighbours: Neighbours | None = None,
    **keywords: Any,
) -> Flows:
    """Give a network what its config asks for, and no more.

    Frames that were never segmented count as one segment. Without `neighbours`, it is told that there are none.
    """
    needs_segments, count, multiple = Inputs.of(config)
    height, width = pair[0].shape[2:]

    def padded(image: Tensor) -> Tensor:
        return image if multiple == 1 else F.pad(image, (0, -width % multiple, 0, -height % multiple), "replicate")

    first, second = map(padded, pair)
    if needs_segments:
        ids = torch.zeros_like(pair[0][:, :2]) if segments is None else segments
        keywords["segments"] = (ids if multiple == 1 else padded(ids.float())).long()  # fp32 holds ids exactly
    if count:
        wanted = Neighbours(*(part[:, :count] for part in neighbours or Neighbours.of(pair, count)))
        keywords["neighbours"] = wanted if multiple == 1 else wanted.each(padded)
    flows: Flows = model(first, second, both_ways=both_ways, **keywords)
    if multiple == 1:
        return flows

    def cropped(field: Tensor) -> Tensor:
        """A coarse level keeps every cell that lies on the frame."""
        rows, columns = -(-height * field.shape[2] // first.shape[2]), -(-width * field.shape[3] // first.shape[3])
        return field[..., :rows, :columns]

    changed: dict[str, Any] = {name: list(map(cropped, getattr(flows, name))) for name in FIELDS}
    return flows._replace(**changed)
