"""The `data.type` of the hard scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tacitflow import storage
from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig, Factor
from tacitflow.config.section import Shape
from tacitflow.datasets.pairs import Truth
from tacitflow.datasets.sets import Data, PairSet
from tacitflow.datasets.synthetic.hard import lab
from tacitflow.datasets.synthetic.hard.bodies import bodies, swarm
from tacitflow.datasets.synthetic.hard.recording import recorded, weathered
from tacitflow.datasets.synthetic.hard.surfaces import Surfaces
from tacitflow.datasets.synthetic.hard.travel import travel
from tacitflow.formats.frames import FRAME_SUFFIXES
from tacitflow.utils.errors import InputError
from tacitflow.utils.randomness import keyed_rng

KINDS = {bodies: 0.44, travel: 0.25, swarm: 0.1, lab.fluid: 0.12, lab.tracers: 0.035, lab.cells: 0.035, lab.mesh: 0.02}
OUTDOORS = (bodies, travel)  # these may have shadows, fog, glare and flashing lights
TRAIN_COUNT = 10_000_000


class HardScenesConfig(DataConfig):
    size: Shape = (320, 512)
    photographs: str | None = None  # a folder
    val_count: Factor = 200

    def absolute_paths(self) -> dict[str, Any]:
        return {"photographs": storage.absolute(self.photographs)} if self.photographs else {}


@dataclass(frozen=True)
class HardScene:
    """One pair. It depends on these fields alone, so that every run validates on the same scenes."""

    size: tuple[int, int]
    photographs: tuple[str, ...]
    purpose: str
    number: int

    def __str__(self) -> str:
        return f"hard scene {self.number}"

    def frames(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = (image * np.float32(1 / 255) for image in _rendered(self)[0])
        return first, second

    def truth(self) -> Truth:
        return _rendered(self)[1]


@dataclass(frozen=True)
class HardScenes(Sequence[HardScene]):
    size: tuple[int, int]
    photographs: tuple[str, ...]
    purpose: str
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: Any) -> Any:
        return HardScene(self.size, self.photographs, self.purpose, range(self.length)[number])


@DATASETS.register("hard_scenes", HardScenesConfig)
def hard_scenes(config: HardScenesConfig) -> Data:
    photographs = _photographs(config.photographs) if config.photographs else ()
    train, validation = (
        PairSet("hard_scenes", HardScenes(config.size, photographs, purpose, count), labelled=True)
        for purpose, count in (("train", TRAIN_COUNT), ("validation", config.val_count))
    )
    return Data([train], [validation])


def _photographs(folder: str) -> tuple[str, ...]:
    if not storage.exists(folder) or storage.is_file(folder):
        raise InputError(f"data.photographs is {folder}, which is no folder.")
    names = sorted(name for name in storage.listing(folder).files if storage.suffix(name) in FRAME_SUFFIXES)
    if not names:
        raise InputError(f"data.photographs is {folder}, which holds no pictures.")
    return tuple(storage.join(folder, name) for name in names)


@lru_cache(1)  # a sample asks for the frames, and then for the flow
def _rendered(scene: HardScene) -> tuple[list[np.ndarray], Truth]:
    rng = keyed_rng(0, f"hard scenes/{scene.purpose}", scene.number)
    surfaces = Surfaces(scene.photographs, scene.purpose, rng)
    kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
    canvas = kind(np.array(scene.size[::-1]), surfaces, rng)
    if kind in OUTDOORS and rng.random() < 0.04:
        lab.flashes(canvas, rng)
    frames = weathered(canvas.frames, surfaces, rng) if kind in OUTDOORS else canvas.frames
    return recorded(frames, rng), Truth(canvas.flow, canvas.visible())
