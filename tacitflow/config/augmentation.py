"""The keys of the changes that are made to frames, and of the self-teaching passes."""

from typing import Annotated, Self

from pydantic import Field, model_validator
from pydantic import NonNegativeFloat as Weight
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Positive
from pydantic import PositiveInt as Steps

from tacitflow.config.section import Octaves, Section, Shape, Share


class AppearanceConfig(Section):
    cj: bool = True
    cj_bri: Weight = 0.3
    cj_con: Weight = 0.3
    cj_sat: Weight = 0.3
    cj_hue: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    gamma: bool = False
    gblur: bool = True
    eraser: Share = 0.0  # of the pairs


class GeometryConfig(Section):
    crop: bool = False
    para_crop: Shape | None = None
    scale: tuple[Octaves, Octaves] | None = None
    stretch: Annotated[Octaves, Field(ge=0)] = 0.0
    hflip: bool = True
    vflip: Share = 0.0  # of the pairs
    swap: bool = True

    @model_validator(mode="after")
    def _crop_has_a_size(self) -> Self:
        if self.crop and self.para_crop is None:
            raise ValueError("crop is on, so para_crop must give its size")
        if self.scale and self.scale[0] > self.scale[1]:
            raise ValueError("scale must be [low, high]")
        return self


class AffineConfig(Section):
    """Each list holds the range for the map of both frames, then that for frame 2's further map."""

    trans: tuple[Weight, Weight] = (0.04, 0.005)
    zoom: tuple[Positive, Positive, Positive, Positive] = (1.0, 1.4, 0.99, 1.01)
    squeeze: tuple[Positive, Positive, Positive, Positive] = (1.0, 1.0, 1.0, 1.0)
    rotate: tuple[float, float, float, float] = (-0.01, 0.01, -0.01, 0.01)
    hflip: bool = True
    vflip: bool = False
    add_noise: bool = True

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for name, ends in (("zoom", self.zoom), ("squeeze", self.squeeze), ("rotate", self.rotate)):
            if ends[0] > ends[1] or ends[2] > ends[3]:
                raise ValueError(f"{name} must be [low, high, low, high]")
        return self


class CollageConfig(Section):
    size: Shape = (128, 128)
    views: Annotated[int, Field(ge=1, le=64)] = 2  # of each pair
    objects: Annotated[int, Field(ge=0, le=32)] = 3  # the most in a view
    max_shift: Positive = 32.0  # px
    max_noise: Share = 0.04
    fluid: Share = 0.0  # of the views, dim, in eddies, and with no cut-outs
    bare: Share = 0.0  # of the other views, with a still and blank background
    travel: Share = 0.0  # of those left, as from a fast vehicle
    weight: Weight = 1.0


class SelfSupervisionConfig(Section):
    weight: Weight = 0.3
    from_step: Count = 0
    ramp: Steps = 1  # steps until the full weight
    margin: Count = 64  # px
    gamma: Share = 0.8


class MultiFrameConfig(Section):
    fit_steps: Steps = 2000
    min_visibility: Share = 0.0
    gamma: Share = 0.8
