"""The keys of `train.lr_scheduler`."""

from typing import Annotated, Literal

from pydantic import Field
from pydantic import PositiveFloat as Positive

from tacitflow.config.section import Decay, Section, Share


class OneCycleConfig(Section):
    """The arguments of torch's OneCycleLR, with its defaults."""

    max_lr: Positive
    pct_start: Share = 0.3
    anneal_strategy: Literal["cos", "linear"] = "cos"
    cycle_momentum: bool = True
    base_momentum: Decay = 0.85
    max_momentum: Decay = 0.95
    div_factor: Positive = 25.0
    final_div_factor: Positive = 1e4


class CosineConfig(Section):
    pct_start: Share = 0.05  # of the steps, for a linear warm-up
    final_factor: Share = 0.0


class ExponentialConfig(Section):
    gamma: Annotated[float, Field(gt=0, le=1)]  # the factor of each epoch
    pct_start: Share = 0.0  # of the steps, before the decay begins


class _Constant(Section):
    module: Literal["constant"]
    params: Section = Section()


class _OneCycle(Section):
    module: Literal["OneCycleLR"]
    params: OneCycleConfig


class _Cosine(Section):
    module: Literal["cosine"]
    params: CosineConfig = CosineConfig()


class _Exponential(Section):
    module: Literal["exponential"]
    params: ExponentialConfig


SchedulerConfig = Annotated[_Constant | _OneCycle | _Cosine | _Exponential, Field(discriminator="module")]
