"""A checked job: all that the ranks need to train. Nothing is written until every check has passed."""

import shlex
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from tacitflow import storage
from tacitflow.config.checking import check_config
from tacitflow.config.layers import keyed_layer
from tacitflow.config.stages import Config, Phase, plan_phases, skipping_set
from tacitflow.datasets.loading.batches import Draws
from tacitflow.datasets.sets import Data, PairSet, get_dataset, segmenter_kind, with_segments
from tacitflow.formats.frames import Size
from tacitflow.methods.method import Method
from tacitflow.methods.selection import StageMethods
from tacitflow.models.network import get_model
from tacitflow.models.weights import Weights, read_weights
from tacitflow.storage.lock import locked
from tacitflow.storage.read_cache import ReadCache
from tacitflow.storage.uploads import UploadQueue
from tacitflow.trainer.jobs import preflight
from tacitflow.trainer.jobs.request import Origin, Request, check_same_run, find_origin
from tacitflow.trainer.parallel.checks import checked_trace, count_processes
from tacitflow.trainer.parallel.trace import ModuleTrace
from tacitflow.trainer.run.checkpoints import Checkpoint, RunState
from tacitflow.trainer.run.folder import FIRST, LABELS, RunFolder
from tacitflow.trainer.run.saving import Saver
from tacitflow.utils.errors import InputError
from tacitflow.utils.randomness import keyed_rng


@dataclass(frozen=True)
class Job:
    config: Config
    start: Checkpoint
    phases: list[Phase]  # those with steps left
    train_sets: dict[int, PairSet]  # by place
    frame_sizes: dict[int, Size]
    validation: list[PairSet]
    trace: ModuleTrace
    processes: int
    warnings: list[str]
    untrained_debug: bool  # --DEBUG from random weights, so that later stages begin before anything is learnt
    folder: RunFolder = RunFolder("")  # noqa: RUF009 (it is frozen)
    started: str = ""  # when the folder was made
    how_to_go_on: str = ""

    @property
    def dry(self) -> bool:
        return not self.folder.url

    @property
    def read_cache(self) -> ReadCache:
        data, run = self.config.data, f"{self.folder.url} {self.started}"
        return ReadCache(data.cache_dir, int(data.cache_gb * 1e9), run, self.config.train.store_timeout)

    @property
    def judge(self) -> Method | None:
        """The method whose labels pick the best weights, for want of ground truth. It needs trained weights."""
        if self.validation[0].labelled or not self.config.train.pretrained_model:
            return None
        labellers = StageMethods(plan_phases(self.config)[0].config).labellers
        return next((method for method in labellers if method.judges), None)

    def draws(self, phase: Phase) -> Draws:
        each, size = self.train_sets[phase.train_set], self.frame_sizes[phase.train_set]
        assert each.segments
        # Labels go by a pair's place, so they hold only for a set of that size.
        labels = self.folder.path(f"{LABELS}/step_{phase.steps.start:08d}_of_{len(each.pairs)}_pairs")
        methods = StageMethods(phase.config)
        return Draws(each.pairs, phase, size, each.chunks, each.segments, labels, methods.needs, methods.loaders)


def prepare_job(
    request: Request, device: torch.device, processes: int | None, held: ExitStack, spawns: bool = True
) -> Job:
    """The run folder stays locked until `held` closes."""
    origin = find_origin(request, device.type)
    if origin.folder and not request.dry_run:
        held.enter_context(locked(origin.folder.url))
    job = _checked_job(origin, device, processes)
    if request.dry_run:
        return job
    if origin.folder:
        origin.folder.write_config(job.config)
    folder = origin.folder or _new_folder(request, origin, job, held)
    advice = f"Go on with: {_resume_command(request, folder, processes if spawns else None)}"
    return replace(job, folder=folder, started=folder.record().get("started", ""), how_to_go_on=advice)


def _checked_job(origin: Origin, device: torch.device, processes: int | None) -> Job:
    config, data, warnings = _with_data(origin)
    processes = count_processes(processes, device, config)
    if origin.folder:
        check_same_run(origin.folder, config)

    model, start = _starting_point(config, origin)
    phases = _phases_left(config, origin)
    if not phases and not origin.folder:
        if config.train.minutes:
            raise InputError(f"The checkpoint has had {start.state.seconds / 60:.1f} minutes; raise train.minutes.")
        raise InputError(
            f"The checkpoint is at step {start.state.step} and the config ends at {config.total_steps}; "
            "raise train.epoch_num, or pick an earlier one with --checkpoint."
        )
    train_sets = {phase.train_set: data.train[phase.train_set] for phase in phases}
    sizes = {place: preflight.frame_size(each, config.data) for place, each in train_sets.items()}
    preflight.check_stages(model, phases, sizes)
    trace = checked_trace(model, config, min(sizes.values())) if phases else ModuleTrace()
    validation, doubts = preflight.usable_validation(data, list(train_sets.values())) if phases else ([], [])
    doubts += preflight.check_segments(phases, train_sets, validation) + preflight.method_warnings(config)
    if phases and config.model.needs_segments:
        start = replace(
            start, weights=replace(start.weights, segmenter=segmenter_kind(config.data, [*train_sets.values()]))
        )
    if (current := train_sets.get(start.state.train_set)) and len(current.pairs) != start.state.train_pairs:
        doubts.append(f"{current.name} had {start.state.train_pairs:,} pairs at the checkpoint, so its order changes.")
    untrained = origin.debug and not config.train.pretrained_model
    return Job(config, start, phases, train_sets, sizes, validation, trace, processes, warnings + doubts, untrained)


def _phases_left(config: Config, origin: Origin) -> list[Phase]:
    state = origin.checkpoint.state if origin.checkpoint else RunState()
    done = config.position(state.step, state.seconds)
    return [phase for phase in plan_phases(config) if phase.steps.stop > done]


def _with_data(origin: Origin) -> tuple[Config, Data, list[str]]:
    """The config and its data. An absent train set is an error, except that --DEBUG skips it."""
    layers, warnings = list(origin.layers), []
    config = check_config(layers)
    data = with_segments(get_dataset(config.data), config.data)
    if len(data.train) != (expected := len(config.data.epoch_counts()) or 1):
        raise InputError(f"{config.data.type} gives {len(data.train)} train sets, but has epochs for {expected}.")
    # --DEBUG looks at the whole run, so that the same command gives the same config when it is repeated to resume.
    while absent := preflight.absent_sets(data, plan_phases(config) if origin.debug else _phases_left(config, origin)):
        complaint = preflight.absence(data, config, absent)
        if not (origin.debug and any(each.pairs for each in data.train)):
            raise InputError(complaint)
        warnings.append(f"{complaint} --DEBUG skips it.")
        layers.append(keyed_layer("--DEBUG", skipping_set(config.data, absent[0])))
        config = check_config(layers)
    return config, data, warnings


def _starting_point(config: Config, origin: Origin) -> tuple[nn.Module, Checkpoint]:
    torch.manual_seed(int(keyed_rng(config.seed, "weights").integers(2**63)))
    model = get_model(config.model)
    if start := origin.checkpoint:
        start.weights.load_into(model, config.model)
        same = origin.optimizer in (None, (config.train.optim, config.train.optim_params))
        weights = replace(start.weights, config=config.model, tensors=model.state_dict())  # a free key may differ
        averaged = weights.tensors if start.average and config.train.ema else {}
        average = {name: start.average.get(name, tensor) for name, tensor in averaged.items()}
        return model, replace(start, weights=weights, optimizer=start.optimizer if same else {}, average=average)
    if config.train.pretrained_model:
        read_weights(config.train.pretrained_model).load_into(model, config.model)
    state = RunState(validation_due=config.train.validate_first or bool(config.train.pretrained_model))
    return model, Checkpoint(Weights(config.model, model.state_dict(), config.data.test_shape), {}, state)


def _new_folder(request: Request, origin: Origin, job: Job, held: ExitStack) -> RunFolder:
    if request.run_dir:
        folder = RunFolder(storage.absolute(request.run_dir))
        folder.check_free()
    else:
        group = storage.absolute(storage.join(request.out, request.exp_folder))
        folder = RunFolder.claim(group, origin.name, origin.debug)
    held.enter_context(locked(folder.url))
    folder.write_record(request.command, origin.debug, origin.checkpoint.weights.source if origin.checkpoint else None)
    storage.write(folder.path(FIRST), job.start.result.encode(step=job.start.state.step))
    if origin.checkpoint:
        Saver(UploadQueue(folder.url)).save(job.start, recent=1)
    folder.write_config(job.config)  # from here on, the folder holds a run
    return folder


def _resume_command(request: Request, folder: RunFolder, processes: int | None) -> str:
    script, *arguments = request.command or ["tacitflow"]
    programs = {"main.py": ["python", script], "__main__.py": ["python", "-m", "tacitflow"]}
    words = [*programs.get(Path(script).name, ["tacitflow"]), *["fit"] * (arguments[:1] == ["fit"])]
    words += ["--resume", folder.url, *["--nproc", str(processes)] * bool(processes)]
    words += ["--device", request.device] if request.device else []
    return shlex.join(words + [word for plugin in request.plugin for word in ("--plugin", plugin)])
