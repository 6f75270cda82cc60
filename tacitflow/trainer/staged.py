"""The method: what one step of a stage computes."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tacitflow.augment.appearance import change_appearance
from tacitflow.augment.views import View, affine_view, crop_view, fitting_map, inner_view
from tacitflow.config.augmentation import CollageConfig, SelfSupervisionConfig
from tacitflow.config.registry import TRAINERS
from tacitflow.config.stages import Config
from tacitflow.datasets.loading.batches import Batch
from tacitflow.formats.frames import Size, show_size
from tacitflow.losses.objective import Context, get_loss
from tacitflow.losses.self_teaching import every_estimate_term, self_teaching_term, sequence_term, uncertainty_term
from tacitflow.methods.collage import collage
from tacitflow.methods.key_objects import KeyObject, ObjectCache, cut_out, paste_objects
from tacitflow.models.network import Flows
from tacitflow.ops.image.checkerboard import checkerboard_split
from tacitflow.trainer.optim.optimizers import make_optimizer
from tacitflow.utils.errors import InputError
from tacitflow.utils.randomness import keyed_rng

SMALLEST_VIEW = 16  # px on a side

Terms = dict[str, Tensor]  # N values each, already weighted: the loss is their sum


class Outcome(NamedTuple):
    terms: Terms
    flow: Tensor  # N x 2 x H x W: the first pass's forward flow
    visible: Tensor  # N x 1 x H x W
    counts: Mapping[str, Tensor] = MappingProxyType({})  # N values each, for the log
    objects: Mapping[int, KeyObject] = MappingProxyType({})  # by slot, for the cache


@TRAINERS.register("KITTI_AR")
@TRAINERS.register("SINTEL_AR")
@TRAINERS.register("staged")
class StagedTrainer:
    """A label-free loss, plus self-teaching on harder views. One is made for each stage, with that stage's config."""

    def __init__(self, model: nn.Module, config: Config) -> None:
        self.model = model
        self.config = config
        self.objective = get_loss(config.loss)
        self.cache = ObjectCache()  # the run puts its own here, and fills it between steps

    def losses(self, batch: Batch) -> Outcome:
        train, pair = self.config.train, (batch.first, batch.second)
        seen, judged = zip(*map(checkerboard_split, pair), strict=True) if train.split_noise else (pair, pair)
        if train.augment_input:
            seen = self.disguised(seen, batch, "input")
        if train.multi_frame and batch.labels is not None:
            estimates, (labels, known) = self.estimate(seen, batch.segments).forward, batch.labels.split((2, 1), dim=1)
            return Outcome(
                {"labels": sequence_term(estimates, labels, known, train.multi_frame.gamma)}, estimates[0], known
            )

        flows = self.estimate(seen, batch.segments, both_ways=True)
        context = [Context(batch.segments, batch.uncropped, batch.box)] if self.config.loss.needs else []
        terms, visible, scored, counts = self.objective(flows, *judged, *context)
        flow = flows.forward[0].detach()
        for name, view in self.lessons(batch, flow, visible if scored is None else scored):
            answer = self.estimate(view[:2], view.segments)
            terms[name] = train.w_ar * self_teaching_term(
                answer.forward[0], view.flow, view.visible, train.ar_eps, train.ar_q
            )
            self.add_uncertainty(terms, answer, view)
        if (config := train.self_supervision) and config.weight and batch.step >= config.from_step:
            self.add_self_supervision(terms, batch, config)
        if train.collage and train.collage.weight:
            terms["collage"] = train.collage.weight * self.collage_term(batch, flows, train.collage)
        if not train.pastes:
            return Outcome(terms, flow, visible, counts)
        pasted = {"objects": flow.new_full([len(flow)], self.objects_to_paste())}
        return Outcome(terms, flow, visible, {**counts, **pasted}, self.found_objects(batch, flow))

    def estimate(self, pair: tuple[Tensor, ...], segments: Tensor | None, both_ways: bool = False) -> Flows:
        """Frames that were never segmented, such as a collage's, count as one segment."""
        if not self.config.model.needs_segments:
            return self.model(*pair, both_ways=both_ways)
        segments = torch.zeros_like(pair[0][:, :2], dtype=torch.long) if segments is None else segments
        return self.model(*pair, both_ways=both_ways, segments=segments)

    def disguised(self, pair: tuple[Tensor, ...], batch: Batch, purpose: str = "appearance") -> tuple[Tensor, ...]:
        data = self.config.data
        if not data.run_at:
            return pair
        return change_appearance(torch.stack(pair, dim=1), data.at_cfg, batch.rngs(purpose)).unbind(1)

    def lessons(self, batch: Batch, flow: Tensor, visible: Tensor) -> Iterator[tuple[str, View]]:
        """The stage's self-teaching passes: harder views, each with the flow that it should give."""
        train = self.config.train
        if not train.has_lessons:
            return
        first, second = self.disguised((batch.first, batch.second), batch)
        view = View(first, second, flow, visible, batch.segments)
        if train.run_atst:
            moved = affine_view(view, train.st_cfg, batch.rngs("affine")) if train.run_st else view
            if not train.mask_st:
                moved = moved._replace(visible=torch.ones_like(visible))
            yield "affine" if train.run_st else "appearance", moved
        view = paste_objects(view, self.cache.entries, self.objects_to_paste(), batch.rngs("objects"))
        if train.run_ot and train.ot_size:
            yield "crop", crop_view(view, train.ot_size, batch.rngs("crop"))
        elif train.pastes:
            yield "objects", view

    def objects_to_paste(self) -> int:
        train = self.config.train
        return train.key_obj_count if train.pastes and len(self.cache.entries) >= train.key_obj_cache else 0

    def found_objects(self, batch: Batch, flow: Tensor) -> dict[int, KeyObject]:
        assert batch.objects is not None
        samples = zip(
            batch.slots, self.disguised((batch.first, batch.second), batch)[0], flow, batch.objects, strict=True
        )
        return {slot: cut_out(frame, own, mask) for slot, frame, own, mask in samples if mask.any()}

    def add_self_supervision(self, terms: Terms, batch: Batch, config: SelfSupervisionConfig) -> None:
        """SMURF's: the answer on the clean frames teaches every estimate on the middle of the changed ones."""
        with torch.no_grad():
            teacher = self.estimate((batch.first, batch.second), batch.segments, both_ways=True)
        first, second = self.disguised((batch.first, batch.second), batch, "student")
        flows = torch.cat([teacher.forward[0], teacher.backward[0]], dim=1)
        view = inner_view(View(first, second, flows, torch.ones_like(first[:, :1]), batch.segments), config.margin)
        student, targets = self.estimate(view[:2], view.segments, both_ways=True), view.flow.chunk(2, dim=1)
        ways = [sequence_term(*way, view.visible, config.gamma) for way in zip(student[:2], targets, strict=True)]
        ramp = min((batch.step + 1 - config.from_step) / config.ramp, 1)
        terms["self_supervision"] = config.weight * ramp * (ways[0] + ways[1]) / 2
        self.add_uncertainty(terms, student, view._replace(flow=targets[0]))

    def add_uncertainty(self, terms: Terms, answer: Flows, view: View) -> None:
        if answer.uncertainty and (weight := self.config.train.w_uncertainty):
            term = uncertainty_term(answer.forward[0], answer.uncertainty[0], view.flow, view.visible)
            terms["uncertainty"] = terms.get("uncertainty", 0) + weight * term

    def collage_term(self, batch: Batch, flows: Flows, config: CollageConfig) -> Tensor:
        """Self-teaching in both directions, for each of the network's estimates, on collages made from the pair."""
        forward, backward = flows.forward[0].detach(), flows.backward[0].detach()
        frames, targets, known = collage(batch, forward, backward, config)
        answers = self.estimate(frames.chunk(2), None, both_ways=True)
        estimates = [torch.cat(both) for both in zip(answers.forward, answers.backward, strict=True)]
        return every_estimate_term(estimates, targets, known).view(2, len(forward), config.views).mean(dim=(0, 2))

    def make_optimizer(self) -> torch.optim.Optimizer:
        """Called at the start of each train set."""
        return make_optimizer(self.model, self.config.train)

    def check(self, frame_size: Size) -> None:
        """Called for every stage before the run starts, to refuse what would fail later."""
        train = self.config.train
        if train.run_ot and train.ot_size and np.greater(train.ot_size, frame_size).any():
            raise InputError(
                f"ot_size is {show_size(train.ot_size)}, which is larger than the {show_size(frame_size)} frames."
            )
        if train.self_supervision and min(frame_size) - 2 * train.self_supervision.margin < SMALLEST_VIEW:
            raise InputError(
                f"self_supervision.margin is {train.self_supervision.margin}, which leaves under {SMALLEST_VIEW} px "
                f"of the {show_size(frame_size)} frames."
            )
        rng = keyed_rng(0, "check")
        if train.run_atst and train.run_st and fitting_map(train.st_cfg, 0, np.eye(3), rng) is None:
            raise InputError("st_cfg gives no view that stays inside the frame; raise its zoom or narrow its ranges.")


def get_trainer(model: nn.Module, config: Config) -> StagedTrainer:
    return TRAINERS.builders[config.trainer](model, config)
