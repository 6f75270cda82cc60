"""What is asked of `predict`, apart from the footage, the model and the formats."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    stride: int = 1
    backward: bool = False
    occlusion: bool = False
    uncertainty: bool = False
    max_speed: float | None = None
    pixel_size: tuple[float, str] | None = None  # a length and its unit
    interval: float | None = None  # seconds from one frame to the next
    calibrated: bool = False  # each clip's own scales stand in for those two
