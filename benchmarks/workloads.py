"""The work that step.py times, in three calls: read the input, set up, and take a step, which gives a figure."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from tacitflow.augment.appearance import change_appearance
from tacitflow.augment.objects import cut_out
from tacitflow.config.checking import check_config
from tacitflow.config.layers import keyed_layer, option_layer, read_layers
from tacitflow.config.stages import Phase, plan_phases
from tacitflow.datasets.loading.batches import Batch, Draws
from tacitflow.datasets.pairs import FilePair
from tacitflow.datasets.sets import PairSet
from tacitflow.datasets.sources.catalog import find_sets
from tacitflow.datasets.synthetic.scenes import Scenes, ScenesConfig
from tacitflow.formats.frames import Size
from tacitflow.inference.estimator import estimator_of
from tacitflow.methods.key_objects import KeyObjects
from tacitflow.methods.selection import StageMethods
from tacitflow.models.network import get_model
from tacitflow.models.weights import BUILT_IN, Weights, read_weights
from tacitflow.ops.reference import reference_ops
from tacitflow.trainer.jobs.job import Job
from tacitflow.trainer.learner import Learner
from tacitflow.trainer.parallel.checks import checked_trace
from tacitflow.trainer.parallel.trace import ModuleTrace
from tacitflow.trainer.run.checkpoints import Checkpoint, RunState
from tacitflow.trainer.step_report import OVERFLOW
from tacitflow.utils.devices import pick_device
from tacitflow.utils.ranks import Ranks

Figure = Callable[[], float]  # reading it may wait for the device
Work = Callable[[], Figure]

STEPS = {  # a config, and the place of its phase
    "kitti-first": ("base_kitti", 0),
    "kitti-second": ("base_kitti", 1),
    "kitti-last": ("unsamflow_kitti", -1),
    "masks": ("unsamflow_kitti", 0),
    "smurf": ("smurf_kitti", 1),
    "builtin": ("builtin_4", 0),
    "tacit": ("tacit", 0),
    "fit": ("fit", 0),
}
FIT_KEYS = {"data.footage": ["unused"]}  # the command sets this
KITTI_SIZE = (375, 1242)
LOADED_BATCHES = 10


@dataclass(frozen=True)
class Setup:
    case: str
    plain: bool
    device: str | None
    batch: int
    size: Size | None
    data: str
    files: int
    segments: int = 100
    settings: tuple[str, ...] = ()
    kernels: bool = True

    @property
    def chosen_device(self) -> torch.device:
        return torch.device("meta") if self.device == "meta" else pick_device(self.device)

    def phase(self, name: str, place: int) -> Phase:
        keys: dict[str, object] = {"train.plain_ops": self.plain, "train.batch_size": self.batch, "train.workers": 0}
        keys |= FIT_KEYS if name == "fit" else {}
        layers = [*read_layers(name), keyed_layer("the benchmark", keys), *map(option_layer, self.settings)]
        return plan_phases(check_config(layers))[place]


def training(setup: Setup) -> Callable[[], Work]:
    """A whole step, at the end of its phase: passes, backward, clipping and the optimizer. The figure is the loss."""
    phase, ranks = setup.phase(*STEPS[setup.case]), Ranks(setup.chosen_device)
    config, shape = phase.config, phase.config.data.train_shape
    size = setup.size or config.data.crop or shape or (96, 96)
    if setup.size:
        config = replace(config, data=config.data.model_copy(update={"train_shape": None}))
    scenes = Scenes(ScenesConfig(size=KITTI_SIZE if config.data.crop else size), "benchmark", setup.batch)
    methods = StageMethods(config)
    draws = Draws(scenes, replace(phase, config=config), size, needs=methods.needs, loaders=methods.loaders)
    batch = next(replace(draws, ahead=methods.draws(size)).batches(phase.steps[-1:], ranks))
    batch = _with_stripes(batch, setup.segments)
    torch.manual_seed(0)
    model = get_model(config.model)

    def start() -> Work:
        learner = learner_of(model, replace(phase, config=config), ranks, checked_trace(model, config, (64, 64)))
        if isinstance(pasting := learner.methods.get("key_objects"), KeyObjects):
            found = cut_out(batch.first[0], torch.ones_like(batch.first[0, :2]), batch.extras[pasting.name][0] > 0)
            pasting.cache = [found] * pasting.config.cache_size

        def work() -> Figure:
            report = learner.step(batch).report
            return lambda: report.loss if report.fault in (None, OVERFLOW) else math.nan

        return work

    return start


def learner_of(model: torch.nn.Module, phase: Phase, ranks: Ranks, trace: ModuleTrace) -> Learner:
    """At the start of that phase, with a copy of the model, and with no data or run folder behind it."""
    start = Checkpoint(Weights(phase.config.model, model.state_dict()), {}, RunState())
    sets = {phase.train_set: PairSet("unused", [])}
    learner = Learner(Job(phase.config, start, [phase], sets, {}, [], trace, ranks.count, [], False), ranks)
    learner.tune(phase.steps.start)
    return learner


def _with_stripes(batch: Batch, count: int) -> Batch:
    """So many segments, and a box as each sample's key object."""
    height, width = batch.first.shape[2:]
    if batch.segments is not None:
        batch = replace(
            batch, segments=(torch.arange(width) * count // width + 1).expand_as(batch.segments).contiguous()
        )
    if (masks := batch.extras.get("key_objects")) is not None:
        masks[..., height // 3 : 2 * height // 3, width // 3 : width // 2] = True
    return batch


def inference(setup: Setup) -> Callable[[], Work]:
    """The built-in model on one pair. The figure is the mean size of the flow."""
    frames = Scenes(ScenesConfig(size=setup.size or KITTI_SIZE), "benchmark", 1)[0].frames()
    estimate = estimator_of(read_weights(BUILT_IN), setup.chosen_device)

    def work() -> Figure:
        with reference_ops(setup.plain):
            flow = estimate(*frames)
        return lambda: float(np.abs(flow).mean())

    return lambda: work


def loader(setup: Setup) -> Callable[[], Work]:
    """Batches of real KITTI pairs, with their colours changed, on one core. The figure is the mean brightness."""
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    phase, device = setup.phase("base_kitti", 0), setup.chosen_device
    size, changes = phase.config.data.train_shape or KITTI_SIZE, phase.config.data.at_cfg
    found = (pair for each in find_sets(setup.data) if each.name.startswith("kitti") for pair in each.pairs)
    pairs = list(itertools.islice(itertools.cycle(pair for pair in found if isinstance(pair, FilePair)), setup.files))
    draws, steps = Draws(pairs, phase, size), itertools.count()

    def plainly(step: int) -> torch.Tensor:
        samples, rngs = [], Batch(torch.empty(0), torch.empty(0), phase.config.seed, step, range(setup.batch)).rngs("")
        for slot, rng in enumerate(rngs):
            pair, flip = pairs[draws.index(step * setup.batch + slot)], np.random.default_rng(step).choice([1, -1])
            frames = [cv2.imread(url, cv2.IMREAD_COLOR_RGB) for url in (pair.first, pair.second)]
            resized = np.stack([cv2.resize(np.float32(frame) / 255, size[::-1])[:, ::flip] for frame in frames])  # type: ignore[call-overload]
            with reference_ops():
                sample = torch.from_numpy(resized).permute(0, 3, 1, 2).contiguous()
                samples.append(change_appearance(sample[None], changes, [rng]))
        return torch.cat(samples).to(device)

    def ours(step: int) -> torch.Tensor:
        batch = draws.collate([draws[step * setup.batch + slot] for slot in range(setup.batch)]).to(device)
        return change_appearance(torch.stack([batch.first, batch.second], dim=1), changes, batch.rngs(""))

    def work() -> Figure:
        batches = ((plainly if setup.plain else ours)(next(steps)) for _ in range(LOADED_BATCHES))
        brightness = sum(batch[..., ::8, ::8].mean().item() for batch in batches) / LOADED_BATCHES
        return lambda: brightness

    return lambda: work


BUILDERS = {**dict.fromkeys(STEPS, training), "loader": loader, "inference": inference}
