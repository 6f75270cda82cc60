import pytest

from tacitflow.config.checking import check_config
from tacitflow.config.layers import Layer
from tacitflow.config.stages import plan_phases
from tacitflow.trainer.jobs.debug import debug_layer
from tacitflow.utils.errors import InputError
from tests.support import config_of

MORE_STAGES = ('train.stage10={"epoch": 180, "loss": {"w_sm": 2}}', 'train.stage2={"epoch": 150, "train": {"w_ar": 1}}')


def outline(config):
    size = config.train.epoch_size
    return [(phase.steps.start // size, phase.stage, phase.train_set, phase.scheduled) for phase in plan_phases(config)]


def debugged(config, device):
    return check_config([Layer("config", config.to_dict()), debug_layer(config, device)])


def test_any_number_of_stages_build_on_each_other():
    config = config_of("base_kitti", *MORE_STAGES)
    assert outline(config) == [
        (0, "base", 0, False),
        (50, "stage1", 0, False),
        (100, "stage1", 1, True),
        (150, "stage2", 1, True),
        (180, "stage10", 1, True),
    ]
    last = plan_phases(config)[-1]
    assert (last.config.loss.w_ternary, last.config.methods["transforms"].weight, last.config.loss.w_sm) == (1, 1, 2)
    assert last.set_steps == range(100_000, 200_000)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["data.epoches_raw=0"], [(0, "base", 1, True), (50, "stage1", 1, True)]),
        (["data.epoches_raw=-1"], [(0, "base", 0, True), (50, "stage1", 0, True)]),
        (["train.epoch_num=20"], [(0, "base", 0, False)]),
        (["train.stage1=null"], [(0, "base", 0, False), (100, "base", 1, True)]),
    ],
)
def test_sets_and_stages_can_be_skipped(settings, expected):
    assert outline(config_of("base_kitti", *settings)) == expected


def test_epochs_without_a_train_set_are_refused():
    with pytest.raises(InputError, match=r"100 of the 200 epochs.*--set data\.epoches_raw=-1"):
        plan_phases(config_of("base_kitti", "data.epoches_mv=0"))


@pytest.mark.parametrize("name", ["base_kitti", "base_sintel"])
def test_debug_keeps_every_phase_and_shrinks_frames_on_a_cpu_only(name):
    config = config_of(name, *MORE_STAGES)
    on_cpu, on_gpu = debugged(config, "cpu"), debugged(config, "cuda")
    assert outline(on_cpu) == outline(on_gpu) == [(n, *phase[1:]) for n, phase in enumerate(outline(config))]
    assert on_cpu.total_steps <= 20
    assert (on_gpu.data.crop, on_gpu.data.train_shape) == (config.data.crop, config.data.train_shape)
    assert (on_cpu.data.crop or on_cpu.data.train_shape) == (64, 192)
    assert on_cpu.stages[-1].methods["transforms"].crop_size == (32, 96)
