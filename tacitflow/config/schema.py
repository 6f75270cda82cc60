"""The keys that all types of a section share. A registered type adds its own in a subclass, beside its code."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, field_validator, model_validator
from pydantic import NonNegativeFloat as Weight
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Positive
from pydantic import PositiveInt as Steps

from tacitflow.config.augmentation import AppearanceConfig, GeometryConfig
from tacitflow.config.schedules import SchedulerConfig
from tacitflow.config.section import Decay, Section, Shape, Share
from tacitflow.utils.errors import suggest
from tacitflow.utils.ranks import Ranks

# What a stage may ask of the data beside the frames: segment ids, object masks, uncropped frames, pseudo-labels
# and ground truth.
Need = Literal["segments", "objects", "uncropped", "labels", "truth"]

Factor = Annotated[int, Field(gt=0, le=10**9)]  # of the count of steps, which must fit in 64 bits
Seconds = Annotated[float, Field(gt=0, le=1e9)]

STAGE_KEY = re.compile(r"stage\d+")

CLASSICAL, SAM = "classical", "sam"  # the kinds of segmenter

# LBFGS needs the loss again within a step, and SparseAdam sparse gradients.
TORCH_OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam")
}


class ModelConfig(Section):
    type: str

    free_keys: ClassVar[tuple[str, ...]] = ()  # those that may differ from the ones that weights were made with
    inherited_keys: ClassVar[tuple[str, ...]] = ()  # those that a run takes over from the weights that it starts with
    optional_parts: ClassVar[Mapping[str, str]] = {}  # the key that switches each on, and the prefix of its tensors
    pyramid: ClassVar[bool] = False  # its further estimates are coarser levels, which a loss may leave out

    @property
    def needs_segments(self) -> bool:
        """If so, the model's `forward` is also given `segments`: N x 2 x H x W ids, of frame 1 and frame 2."""
        return False


class LossConfig(Section):
    type: str

    takes_known: ClassVar[bool] = False  # it is given a context whenever the batch has pixels with no data

    @property
    def needs(self) -> set[Need]:
        return set()

    @property
    def weighted_estimates(self) -> int | None:
        """How many of a network's estimates it has weights for, unless it takes any number."""
        return None

    def debug_keys(self) -> dict[str, Any]:
        """What `--DEBUG` must set for every term to fire within a few steps."""
        return {}


class MethodConfig(Section):
    always: ClassVar[bool] = False  # every stage has the method, even if its config does not name it
    weights_keys: ClassVar[tuple[str, ...]] = ()  # those that name weights, whose paths are made absolute


class DataConfig(Section):
    type: str
    root: str = "data"
    segments: str | None = None
    train_shape: Shape | None = None
    test_shape: Shape | None = None
    data_aug: GeometryConfig = GeometryConfig()
    run_at: bool = True
    at_cfg: AppearanceConfig = AppearanceConfig()
    cache_gb: Weight = 10.0  # of files from a store
    cache_dir: str | None = None

    @property
    def crop(self) -> tuple[int, int] | None:
        return self.data_aug.para_crop if self.data_aug.crop else None

    def epoch_counts(self) -> dict[str, int]:
        """For each train set in order, the key that holds its count of epochs, and that count.

        Empty if one train set serves the whole run.
        """
        return {}

    def absolute_paths(self) -> dict[str, Any]:
        """Its own keys that name files, with values that do not depend on the working folder."""
        return {}


class TrainConfig(Section):
    epoch_num: Factor = 200
    epoch_size: Factor = 1000
    minutes: Positive | None = None  # of training, in place of a count of steps
    batch_size: Annotated[int, Field(gt=0, le=2**16)] = 8
    workers: Count | None = None  # of all ranks together, in place of the next two
    cpu_workers: Count = 8  # of each rank
    gpu_workers: Count = 8
    n_gpu: int | None = None  # accepted for upstream's files; the command line sets the processes
    pretrained_model: str | None = None
    plain_ops: bool = False
    compile: Literal["off", "on", "cuda_graphs"] = "off"
    accumulate: Steps | None = None
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    activation_checkpointing: bool = False
    freeze_batch_norm: bool = False
    tf32: Literal["off", "convolutions", "all"] = "convolutions"  # on CUDA; this is torch's default
    cudnn_benchmark: bool = True

    optim: str = "adam"
    optim_params: dict[str, Any] = Field(default_factory=dict)
    lr: Positive = 2e-4
    lr_scheduler: SchedulerConfig | None = None
    part_rates: dict[str, Weight] = Field(default_factory=dict)  # factors, by the network's parts; 0 freezes one
    schedule_every_set: bool = False
    momentum: Decay = 0.9
    beta: Decay = 0.999
    weight_decay: Weight = 1e-6
    bias_decay: Weight = 0.0
    max_grad_norm: Positive = 10.0
    ema: Decay = 0.0

    val_epoch_size: Steps = 5
    valid_size: Count = 0
    validate_first: bool = False
    print_freq: Steps = 100
    record_freq: Steps = 500
    save_iter: Steps = 10000
    save_minutes: Positive = 30.0
    keep_checkpoints: Steps = 3
    max_bad_steps: Steps = 20
    max_unreadable: Share = 0.1
    store_timeout: Seconds = 600.0
    loader_timeout: Seconds | None = None  # by default, a minute more than store_timeout

    def idle_keys(self) -> dict[str, str]:
        return {"epoch_size": "train.minutes sets the length of the run"} if self.minutes else {}

    def workers_of(self, ranks: Ranks) -> int:
        """This rank's loader workers, up to its part of the cores."""
        each = self.cpu_workers if ranks.device.type == "cpu" else self.gpu_workers
        return ranks.share_of_workers(each * ranks.count if self.workers is None else self.workers)

    @field_validator("optim")
    @classmethod
    def _is_an_optimizer(cls, name: str) -> str:
        if name.lower() not in TORCH_OPTIMIZERS:
            raise ValueError(f"'{name}' cannot train here; {suggest(name.lower(), TORCH_OPTIMIZERS).rstrip('.')}")
        return name.lower()

    @field_validator("optim_params")
    @classmethod
    def _leaves_the_rate(cls, params: dict[str, Any]) -> dict[str, Any]:
        if "lr" in params:
            raise ValueError("the rate is train.lr, or the scheduler's")
        return params


class ParallelConfig(Section):
    strategy: Literal["ddp", "zero1", "zero2", "zero3"] = "ddp"
    bucket_mb: Positive = 25.0
    offload: bool = False
    tensor: Steps = 1
    tensor_min_channels: Steps = 32
    timeout: Seconds = 1800.0  # that one rank waits for the others

    @property
    def shards_parameters(self) -> bool:
        """Between steps, at least."""
        return self.strategy in ("zero2", "zero3")

    @model_validator(mode="after")
    def _offloads_shards(self) -> Self:
        if self.offload and not self.shards_parameters:
            raise ValueError(f"offload needs the strategy zero2 or zero3, not {self.strategy}")
        return self
