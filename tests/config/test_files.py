import json

import pytest

from tacitflow.config.checking import check_config
from tacitflow.config.layers import SHIPPED, Layer, option_layer
from tacitflow.utils.errors import InputError
from tests.support import config_of


@pytest.fixture
def child(tmp_path):
    def write(**keys):
        (tmp_path / "child.json").write_text(json.dumps({"base_configs": "base_kitti.json", **keys}, indent=1))
        return tmp_path / "child.json"

    return write


def test_objects_merge_and_all_else_is_replaced(child):
    config = config_of(child(loss={"w_ph_scales": [1]}, train={"stage1": {"epoch": 7}}), "train.lr=1e-3")
    assert (config.loss.w_ph_scales, config.loss.w_ssim, config.train.lr) == ((1,), 0.85, 1e-3)
    assert (config.stages[0].epoch, config.stages[0].methods["transforms"].crop_size, config.stages[0].train.lr) == (
        7,
        (192, 640),
        1e-3,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_crlf_change_nothing(child, encoding):
    path = child(seed=5)
    clean = config_of(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert config_of(path) == clean


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"train": {"batchsize": 2}}, "train.batchsize: .*did you mean 'batch_size'"),
        ({"train": {"stge1": {}}}, "did you mean 'stage1'"),
        ({"base_config": "x"}, "did you mean 'base_configs'"),
        ({"train": {"stage2": {"epoch": 9, "loss": {"w_smm": 1}}}}, "train.stage2.loss.w_smm: .*did you mean 'w_sm'"),
        ({"train": {"lr_scheduler": {"params": {"maxlr": 1}}}}, "did you mean 'max_lr'"),
        ({"data": {"type": "sets", "train": [{"set": ["chairs"]}]}}, "data.train.0.set: .*did you mean 'sets'"),
        ({"train": {"lr": "0.1"}}, 'train.lr: it should be a valid number, but is "0.1"'),
        ({"train": {"lr": float("nan")}}, "train.lr: it should be a finite number"),
        ({"train": {"batch_size": True}}, "train.batch_size: it should be a valid integer"),
        ({"data": {"train_shape": [256]}}, "data.train_shape"),
        ({"train": {"stage2": {}}}, "train.stage2.epoch: a value is required"),
        ({"train": {"stage1": {"train": {"batch_size": 2}}}}, "a stage cannot change this"),
        ({"train": {"run_ot": True}}, "ot_size must give"),
        ({"model": {"type": "pwc_lite"}}, "model.type: .*did you mean 'pwclite'"),
        ({"model": 3}, "model: it should be an object"),
        ({"trainer": "os.system"}, "no trainer is named"),
        ({"base_configs": "child.json"}, "its own parent"),
        ({"base_configs": "absent.json"}, "absent.json, which is not beside it"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(child, keys, complaint):
    with pytest.raises(InputError, match=f"child.json: .*{complaint}"):
        config_of(child(**keys))


def test_the_file_that_made_the_mistake_is_blamed(child, tmp_path):
    (tmp_path / "parent.json").write_text('{"base_configs": "base_kitti", "train": {"lrr": 1}}')
    with pytest.raises(InputError, match=r"parent\.json: train\.lrr"):
        config_of(child(base_configs="parent.json", train={"lr": 1}))
    with pytest.raises(InputError, match=r"^--set train\.lr: "):
        config_of(child(train={"lr": 1}), "train.lr=fast")


def test_a_parent_that_names_its_child_is_refused(child, tmp_path):
    (tmp_path / "parent.json").write_text('{"base_configs": "./child.json"}')
    with pytest.raises(InputError, match=r"parent\.json: base_configs names \./child\.json"):
        config_of(child(base_configs="parent.json"))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"seed": 1,\n}', "line 2"),
        (b'{"seed": 1, "seed": 2}', "'seed' stands twice"),
        (b'{"trainer": "\xe9"}', "not UTF-8"),
        (b"[]", "one JSON object"),
        (b"[" * 17 + b"]" * 17, "nested deeper"),
        (b"[" * 100_000, "nested deeper"),
        (b" " * (2 << 20), "larger than"),
        (b'{"seed": ' + b"9" * 5000 + b"}", "more than 40 digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_configs_are_refused(tmp_path, content, complaint):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.json.*{complaint}"):
        config_of(tmp_path / "bad.json")


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.json")), ids=lambda path: path.stem)
def test_shipped_configs_are_found_by_name_and_survive_being_saved(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    footage = ['data.footage=["clip.mp4"]'] * path.stem.startswith("fit")  # which the command supplies
    config = config_of(path, *footage)
    assert config_of(path.stem, *footage) == config_of(f"configs/{path.name}", *footage) == config
    assert check_config([Layer("saved", json.loads(json.dumps(config.to_dict())))]) == config


def test_a_count_may_be_written_with_a_point_or_an_exponent():
    train = config_of("base_kitti", "train.batch_size=4.0", "train.save_iter=2e3").train
    assert (train.batch_size, train.save_iter) == (4, 2000)
    with pytest.raises(InputError, match="valid integer"):
        config_of("base_kitti", "train.batch_size=4.5")


def test_a_new_type_drops_the_inherited_keys_that_it_lacks():
    config = config_of("base_kitti", "model.reduce_dense=false", "model.type=tiny")
    assert config.model.model_dump() == {"type": "tiny", "dropout": 0, "offset": 0}


def test_all_eight_upstream_configs_load(upstream_configs):
    configs = {path.stem: config_of(path) for path in upstream_configs.glob("*.json")}
    last = configs["kitti_aug+hg+mf"].stages[-1]
    assert len(configs) == 8
    assert (last.epoch, last.loss.smooth_type, last.loss.w_ternary, last.methods["transforms"].weight) == (
        150,
        "homography",
        1,
        0.1,
    )


@pytest.mark.parametrize("name", ["kitti", "sintel"])
def test_our_base_configs_are_the_published_recipes(upstream_configs, name):
    def recipe(config):
        sections = [config.data, config.model, config.loss, config.train, config.stages[0].loss, config.stages[0].train]
        machine = ("n_gpu", "workers")  # ours are counted for each rank
        kept = [{key: value for key, value in each if "root" not in key and key not in machine} for each in sections]
        return config.seed, config.stages[0].epoch, kept, config.methods, config.stages[0].methods

    theirs = config_of(upstream_configs / f"{name}_base.json")
    assert recipe(config_of(f"base_{name}", "loss.min_visibility=0")) == recipe(theirs)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *{
            ".001": 0.001,
            "5.": 5,
            "False": False,
            "None": None,
            "(.5, True)": [0.5, True],
            "{'a': 1}": {"a": 1},
        }.items(),
        *((text, text) for text in ("2011_09_26", "007", "0x10", "1-2", "e", "..", "[a]", "(a", "{1}")),
    ],
)
def test_a_setting_may_be_written_as_in_python(text, value):
    assert option_layer(f"key={text}").values == {"key": value}


@pytest.mark.parametrize("key", ["train.epoch_num", "train.epoch_size", "train.batch_size", "parallel.timeout"])
def test_a_number_past_all_use_is_refused(key):
    with pytest.raises(InputError, match=f"{key}: it should be less than"):
        config_of("base_kitti", f"{key}={10**20}")
