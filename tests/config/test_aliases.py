"""UnSAMFlow's flat keys mean what they mean there."""

import json

import pytest

from tacitflow import plugins
from tacitflow.utils.errors import InputError
from tests.support import config_of, options, step_lines

FLAT = {  # each flat key, a value other than its default, and its place among the methods
    "w_ar": (0.5, "transforms.weight"),
    "ar_eps": (0.1, "transforms.eps"),
    "ar_q": (0.4, "transforms.power"),
    "run_atst": (True, "transforms.appearance"),
    "run_st": (True, "transforms.affine"),
    "st_cfg.zoom": ([1, 2, 1, 1], "transforms.affine_ranges.zoom"),
    "mask_st": (False, "transforms.mask_occluded"),
    "run_ot": (True, "transforms.crop"),
    "ot_size": ([20, 30], "transforms.crop_size"),
    "key_obj_aug": (True, "key_objects.paste"),
    "key_obj_count": (5, "key_objects.count"),
}
SMALL_CROP = ("train.stage2.epoch=2", "methods.transforms.crop_size=[16, 16]")


@plugins.register_trainer("mirror")
class Mirror(plugins.StagedTrainer):
    def self_teaching_views(self, batch, flow, visible):
        for name, view in super().self_teaching_views(batch, flow, visible):
            yield name, view
            yield f"{name}_again", view
        yield "off_by_one", plugins.View(batch.first, batch.second, flow + 1, visible)


@plugins.register_trainer("old_hook")
class OldHook(plugins.StagedTrainer):
    lessons = Mirror.self_teaching_views


@plugins.register_trainer("own_w_ar", type("Keys", (plugins.TrainConfig,), {"__annotations__": {"w_ar": float}}))
class OwnWeight(plugins.StagedTrainer):
    pass


@pytest.mark.parametrize("stage", ["", "train.stage2."])
@pytest.mark.parametrize("key", FLAT)
def test_a_flat_key_sets_its_methods_key(key, stage):
    value, place = FLAT[key]
    base = ("base_kitti", "train.stage1=null", *SMALL_CROP)
    flat, today = (
        config_of(*base, f"{stage}{each}={json.dumps(value)}") for each in (f"train.{key}", f"methods.{place}")
    )
    assert flat == today != config_of(*base)


def test_the_later_layer_wins_whichever_name_it_uses(tmp_path):
    for settings in (("train.w_ar=1", "methods.transforms.weight=2"), ("methods.transforms.weight=1", "train.w_ar=2")):
        assert config_of("base_kitti", *settings).methods["transforms"].weight == 2
    (tmp_path / "both.json").write_text('{"train": {"w_ar": 1}, "methods": {"transforms": {"weight": 2}}}')
    with pytest.raises(InputError, match=r"both\.json: train\.w_ar is another name for methods\.transforms\.weight"):
        config_of(tmp_path / "both.json")


def test_a_file_that_mixes_the_names_is_told_the_one_that_it_used(tmp_path):
    (tmp_path / "mixed.json").write_text(
        '{"base_configs": "tacit", "train": {"w_ar": 1}, "methods": {"collage": {"views": 0}}}'
    )
    with pytest.raises(InputError, match=r"mixed\.json: methods\.collage\.views"):
        config_of(tmp_path / "mixed.json")


def test_null_removes_only_the_object_that_it_names():
    assert "collage" not in config_of("tacit", "methods.collage=null").methods
    assert not config_of("base_kitti", "train.stage1.methods=null").stages[0].methods["transforms"].crop
    assert config_of("base_kitti", "train.stage1.train=null").stages[0].methods["transforms"].crop


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("train.w_ar=-1", r"train\.w_ar: it should be greater"),
        ("train.stage1.train.ot_size=3", r"train\.stage1\.train\.ot_size: "),
        ("train.st_cfg.zooom=1", r"train\.st_cfg\.zooom: .*did you mean 'zoom'"),
        ("train.collage={}", r"train\.collage: there is no such key"),
        ("trainer=own_w_ar", r"trainer: its key w_ar stands for methods\.transforms\.weight"),
        ("trainer=old_hook", "trainer: its hook lessons is now named self_teaching_views"),
        ("train.w_arr=1", r"train\.w_arr: .*did you mean 'w_ar'"),
        ("methods.transforms.weight=-1", r"methods\.transforms\.weight: it should be greater"),
        ("methods.transforms.crop=true", r"methods\.transforms: .*transforms\.crop_size must give"),
        ("methods.colage={}", r"methods\.colage: no method is named .*--plugin.*did you mean 'collage'"),
        ("methods.photometric=null", r"methods\.photometric: it should be an object"),
        ("methods=3", "methods: it should be an object"),
    ],
)
def test_a_mistake_is_told_in_the_names_that_the_user_wrote(setting, complaint):
    with pytest.raises(InputError, match=rf"^--set \S+: {complaint}"):
        config_of("base_kitti", setting)


def test_a_trainers_own_views_cost_what_those_of_transforms_do(tiny):
    settings = options("trainer=mirror", "train.w_ar=0.25", "train.stage1.train.w_ar=0.5", "train.epoch_num=2")
    lines = step_lines(tiny(*settings).folder)
    assert [lines[step]["loss/off_by_one"] for step in (1, 4)] == pytest.approx([0.25, 0.5], rel=1e-3)
    assert lines[4]["loss/crop_again"] == lines[4]["loss/crop"] > 0
