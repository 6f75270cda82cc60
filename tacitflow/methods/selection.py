"""The methods that a stage's config selects."""

from typing import get_args

from tacitflow.augment.draws import Draw
from tacitflow.config.registry import METHODS
from tacitflow.config.schema import Need
from tacitflow.config.stages import Config
from tacitflow.formats.frames import Size
from tacitflow.methods.method import Method
from tacitflow.utils.errors import InputError, suggest


class StageMethods:
    """Each group is by name, in the order of a step."""

    def __init__(self, stage: Config) -> None:
        self.configured: dict[str, Method] = {
            name: METHODS.builders[name](name, section, stage) for name, section in stage.methods.items()
        }
        self.active = {name: method for name, method in self.configured.items() if method.active}
        exclusive = [method for method in self.active.values() if method.exclusive]
        self.leading = exclusive or [next(iter(self.active.values()))]  # those that make a first pass
        self.uses_loss = not exclusive  # the config's `loss` section
        kept = {name for method in exclusive for name in (method.name, *method.keeps)}
        self.with_terms = {name: method for name, method in self.active.items() if name in kept} or self.active
        self.needs: set[Need] = {need for method in self.with_terms.values() for need in method.needs}
        if stage.model.needs_segments:
            self.needs.add("segments")
        self.earlier_frames = max(method.earlier_frames for method in self.with_terms.values())

    @property
    def loaders(self) -> dict[str, Method]:
        return {name: method for name, method in self.with_terms.items() if method.channels}

    @property
    def labellers(self) -> list[Method]:
        return [method for method in self.with_terms.values() if "labels" in method.needs]

    def draws(self, frame_size: Size) -> list[tuple[str, Draw]]:
        return list(dict.fromkeys(each for method in self.with_terms.values() for each in method.draws(frame_size)))

    def check(self, frame_size: Size) -> None:
        if len(self.labellers) > 1:
            names = " and ".join(method.name for method in self.labellers)
            raise InputError(f"A stage has one set of labels, but {names} both make them; keep one.")
        for method in self.active.values():
            if need := min(method.needs - set(get_args(Need)), default=None):
                raise InputError(f"The method {method.name} needs '{need}'; {suggest(need, get_args(Need))}")
            method.check(frame_size)
