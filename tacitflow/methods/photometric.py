"""The first pass: frame 2, warped by the flow, should look like frame 1, and the flow should be smooth.

The config's `loss` section chooses the terms.
"""

from typing import ClassVar

from torch import Tensor

from tacitflow.config.schema import MethodConfig, Need
from tacitflow.losses.objective import Context
from tacitflow.methods.method import Method, register_method
from tacitflow.methods.step import Step, Terms
from tacitflow.ops.image.checkerboard import checkerboard_split


class PhotometricConfig(MethodConfig):
    augment_input: bool = False  # as in SMURF: the network sees a changed appearance, and the loss the clean frames
    split_noise: bool = False  # as in Noise2Self: the network sees half of the pixels, and the loss the others

    always: ClassVar = True


@register_method("photometric", PhotometricConfig)
class Photometric(Method):
    config: PhotometricConfig

    may_call_teach = False

    @property
    def needs(self) -> set[Need]:
        return self.stage.loss.needs

    def prepare(self, step: Step) -> None:
        if self.config.split_noise:
            step.inputs = tuple(checkerboard_split(frame)[0] for frame in step.inputs)
        if self.config.augment_input:
            step.inputs = step.changed_appearance(step.inputs, "input")

    def terms(self, step: Step) -> Terms:
        step.flows = step.estimate(step.inputs, both_ways=True)
        frames, context = self.compared(step)
        terms, visible, scored, counts = step.trainer.objective(step.flows, *frames, *[context] * bool(self.needs))
        step.visible, step.scored = visible, visible if scored is None else scored
        step.counts |= counts
        step.terms |= terms  # not through `step.add`, since a released plug-in's loss may give terms of any shape
        return {}

    def compared(self, step: Step) -> tuple[tuple[Tensor, ...], Context]:
        """The frames that the loss sees, cropped and uncropped."""
        frames, uncropped, box = step.pair, step.batch.uncropped, step.batch.box
        if self.config.split_noise:
            frames = tuple(checkerboard_split(frame)[1] for frame in frames)
            if uncropped is not None:
                uncropped = checkerboard_split(uncropped.flatten(1, 2), box)[1].view_as(uncropped)
        return frames, Context(step.batch.segments, uncropped, box)
