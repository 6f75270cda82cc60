"""Generated scenes teach by their own motion, which is known exactly, in occluded pixels too."""

import numpy as np
from pydantic import NonNegativeFloat

from tacitflow.augment.views import View
from tacitflow.config.schema import MethodConfig, Need
from tacitflow.datasets.loading.batches import Sample
from tacitflow.losses.known_motion import choices_term, estimates_term, matches_term
from tacitflow.losses.objective import Verdict
from tacitflow.methods.method import Method, register_method
from tacitflow.methods.step import FirstPass, Step, Terms


class KnownMotionConfig(MethodConfig):
    matches: NonNegativeFloat = 0.25  # the weight of the cross-entropy, for a network that matches all pairs of cells
    choices: NonNegativeFloat = 0.5  # the same, for one that chooses among proposed flows
    mixed: bool = False  # the stage's other methods make the first pass, and teach the samples that are no scenes


@register_method("known_motion", KnownMotionConfig)
class KnownMotion(Method):
    config: KnownMotionConfig

    keeps = ("uncertainty",)
    channels = 1

    @property
    def exclusive(self) -> bool:  # type: ignore[override]
        return not self.config.mixed

    @property
    def needs(self) -> set[Need]:
        return {"truth"}

    def load(self, sample: Sample) -> np.ndarray:
        """Where a pixel of frame 1 shows in frame 2, as far as that is known."""
        truth = sample.pair.truth()
        if truth is None or truth.visible is None:
            return np.ones((1, *sample.size))
        return sample.carry(truth.visible[None])

    def first_pass(self, step: Step) -> FirstPass:
        view = self._view(step)
        return FirstPass(step.pair, step.answer(view), Verdict({}, step.batch.extras[self.name], view.visible))

    def terms(self, step: Step) -> Terms:
        view, flows, visible = self._view(step), step.flows, step.batch.extras[self.name]
        truth, known = view.flow, view.visible
        terms = {"flow": estimates_term(flows.forward, truth, known)}
        if flows.matches:
            terms["matches"] = self.config.matches * matches_term(flows.matches[0], truth, visible * known)
        if flows.choices:
            terms["choices"] = self.config.choices * choices_term(flows.choices, truth, known)
        if self.exclusive:
            return terms
        is_scene = known.amax(dim=(1, 2, 3))
        step.terms.update({name: term * (1 - is_scene) for name, term in step.terms.items()})
        step.observe(flows, view)
        return {name: term * is_scene for name, term in terms.items()}

    def _view(self, step: Step) -> View:
        batch = step.batch
        assert batch.truth is not None
        return View(batch.first, batch.second, batch.truth[:, :2], batch.truth[:, 2:], batch.segments, batch.neighbours)
