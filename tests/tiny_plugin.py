"""A plug-in with a network that trains in milliseconds, and with trainers and data that misbehave on request."""

import os
import resource
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from tacitflow import plugins
from tacitflow.datasets.synthetic.scenes import Scene, ScenesConfig
from tacitflow.models.raft import Raft, RaftConfig
from tacitflow.ops.reference import batched_on_cpu


class TinyConfig(plugins.ModelConfig):
    dropout: float = 0.0
    offset: float = 0.0


@plugins.register_model("tiny", TinyConfig)
class Tiny(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.offset = config.offset
        self.layers = nn.Sequential(
            nn.Conv2d(6, 8, 3, padding=1), nn.Tanh(), nn.Dropout(config.dropout), nn.Conv2d(8, 2, 3, padding=1)
        )
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, first, second, both_ways=False):
        orders = [(first, second), (second, first)][: 1 + both_ways]
        return plugins.Flows(*([self.layers(torch.cat(order, dim=1)) + self.offset] for order in orders))


@plugins.register_model("normed", TinyConfig)
class Normed(Tiny):
    def __init__(self, config):
        super().__init__(config)
        self.layers.insert(1, nn.BatchNorm2d(8))


class Blurred(nn.Conv2d):
    def forward(self, image):
        kernel = image.new_tensor([0.1, 0.8, 0.1]).repeat(self.out_channels, 1, 1, 1)
        return nn.functional.conv2d(super().forward(image), kernel, padding=(0, 1), groups=self.out_channels)


@plugins.register_model("knotty")
class Knotty(nn.Module):
    """All that makes a model hard to cut: recurrence, tied and scalar parameters, a weight read from outside its
    layer, a layer that convolves twice, a branch that only some stages use, and parameters that none does."""

    def __init__(self, config):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(6, 32, 3, padding=1), nn.Tanh(), nn.Conv2d(32, 15, 1))
        self.cell, self.head = Blurred(17, 32, 1), nn.Conv2d(32, 2, 3, padding=1)
        self.tied, self.twin, self.borrowed = (nn.Conv2d(32, 32, 1) for _ in range(3))
        self.twin.weight = self.tied.weight
        self.student, self.unused = nn.Conv2d(32, 32, 1), nn.Conv2d(32, 32, 1)
        self.gain = nn.Parameter(torch.tensor(0.5))

    def forward(self, first, second, both_ways=False):
        orders = [(first, second), (second, first)][: 1 + both_ways]
        return plugins.Flows(*([self.one_way(torch.cat(order, dim=1), not both_ways)] for order in orders))

    def one_way(self, pair, taught):
        features, flow = self.encoder(pair), torch.zeros_like(pair[:, :2])
        for _ in range(2):
            hidden = self.cell(torch.cat([features, flow], dim=1)).tanh()
            hidden = hidden + self.twin(self.tied(hidden).tanh()) + nn.functional.conv2d(hidden, self.borrowed.weight)
            flow = flow + self.gain * self.head(self.student(hidden) if taught else hidden)
        return flow


@plugins.register_model("smooth_raft", RaftConfig)
class SmoothRaft(Raft):
    """RAFT with SiLU. Rounding tips a few of its ReLUs in every step, and each moves the gradient by thousandths."""

    def __init__(self, config):
        super().__init__(config)
        for name, module in list(self.named_modules()):
            if isinstance(module, nn.ReLU):
                self.set_submodule(name, nn.SiLU())


@plugins.register_method("averaged")
class Averaged(plugins.Method):
    """A teacher that follows the weights, however they are sharded."""

    def start(self, student):
        self.teacher = student.copy()

    def terms(self, step):
        return {
            "averaged": 0.02
            * step.teach(step.view(step.estimate(step.pair, network=self.teacher).forward[0], step.scored))
        }

    def update(self, student, shared):
        weights = student.weights()
        for name, average in self.teacher.named_parameters():
            average.lerp_(weights[name], 0.5)

    def state(self):
        return self.teacher.state_dict()

    def load_state(self, tensors):
        self.teacher.load_state_dict(tensors)


class FaultyConfig(plugins.TrainConfig):
    fault: str = "none"
    fault_steps: tuple[int, ...] = ()
    fault_slot: int = 0


ONCE = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "crash": lambda: {}["a bug"],
    "hang": lambda: time.sleep(600),
    "full": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY)),
    **{name: lambda name=name: os.kill(os.getpid(), signal.Signals[name]) for name in ("SIGTERM", "SIGUSR1", "SIGINT")},
}


@plugins.register_trainer("faulty", FaultyConfig)
class Faulty(plugins.StagedTrainer):
    def losses(self, batch):
        train = self.config.train
        if train.fault.endswith("_flow"):
            self.model.offset = float(train.fault.removesuffix("_flow")) if batch.step + 1 in train.fault_steps else 0
        outcome = super().losses(batch)
        if batch.step + 1 in train.fault_steps and train.fault_slot in batch.slots:
            marker = Path(f"struck_at_{batch.step + 1}")
            if train.fault in ONCE and not marker.exists():
                marker.touch()
                ONCE[train.fault]()
            if train.fault.endswith((" train", " val")) and not marker.exists():  # for `FlakyScene`
                marker.touch()
                Path(train.fault).touch()
            if train.fault == "nan":
                outcome.terms["smoothness"] = outcome.terms["smoothness"] * torch.nan
        return outcome


@plugins.register_trainer("batched", plugins.TrainConfig)
class Batched(plugins.StagedTrainer):
    """On a CPU, its methods take the paths of a GPU."""

    def losses(self, batch):
        with batched_on_cpu():
            return super().losses(batch)


@dataclass(frozen=True)
class SlowScene(Scene):
    def truth(self):
        time.sleep(0.5)
        return super().truth()


@plugins.register_dataset("slow_to_validate")
def slow_to_validate(config):
    scenes = ScenesConfig(size=(32, 48))
    train = plugins.PairSet("quick", [Scene(scenes, "train", 0)])
    return plugins.Data([train], [plugins.PairSet("slow", [SlowScene(scenes, "val", n) for n in range(49)], True)])


@dataclass(frozen=True)
class FlakyScene(Scene):
    def frames(self):
        """A file in the working folder, such as `hang train`, makes one read go wrong."""
        for name, fault in ONCE.items():
            with suppress(FileNotFoundError):
                Path(f"{name} {self.purpose}").unlink()
                fault()
        return super().frames()


@plugins.register_dataset("flaky")
def flaky(config):
    scenes = ScenesConfig(size=(32, 48))
    train, validation = ([FlakyScene(scenes, split, n) for n in range(2)] for split in ("train", "val"))
    return plugins.Data([plugins.PairSet("flaky", train)], [plugins.PairSet("val", validation, True)])
