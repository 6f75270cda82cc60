import json
import shutil
import signal

import pytest

from tests.support import (
    ADDITIONS,
    PLUGIN,
    SMURF,
    TINY,
    TINY_CONFIG,
    assert_identical,
    assert_same_run,
    checkpoint,
    checkpoint_steps,
    curve_steps,
    metrics,
    options,
    step_lines,
    write_drive,
    write_frame,
)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_resuming_from_any_step_gives_the_unbroken_run(tiny, command, tmp_path):
    whole = tiny("--set", "model.dropout=0.2").folder
    for step in range(12):
        cut = shutil.copytree(whole, tmp_path / f"cut{step}")
        for later in range(step + 1, 13):
            (cut / f"checkpoints/step_{later:08d}.safetensors").unlink()
        for name in () if step else ("last", "best"):  # they are written after their checkpoint
            (cut / f"{name}.safetensors").unlink()
        with (cut / "metrics.jsonl").open("a") as file:
            file.write('{"step": 13, "lo')
        assert command(*PLUGIN, "--resume", cut).folder == cut
        assert_same_run(cut, whole)
        assert (curve_steps(cut, "loss"), curve_steps(cut, "val/scenes/epe")) == (list(range(1, 13)), [3, 6, 9, 12])
        assert_identical(checkpoint(cut, 12), checkpoint(whole, 12))


GENTLY = ("train.lr=2e-5", "train.lr_scheduler.params.max_lr=4e-5")  # RAFT runs away at the tiny config's rates


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "term"),
    [
        ((*ADDITIONS, "model.type=pwclite", "model.add_mask_corr=true"), "count/objects"),
        ((*SMURF, *GENTLY, 'model={"type": "raft", "size": "small", "iterations": 2}'), "loss/labels"),
    ],
    ids=["unsamflow", "smurf"],
)
def test_the_object_cache_and_the_labels_resume_too(tiny, command, tmp_path, settings, term):
    whole = tiny(*options(*settings, "train.epoch_size=2", "train.batch_size=2", "data.scenes.val_count=1")).folder
    assert step_lines(whole)[8][term] > 0
    for step in (6, 7):
        cut = shutil.copytree(whole, tmp_path / f"cut{step}")
        for later in range(step + 1, 9):
            (cut / f"checkpoints/step_{later:08d}.safetensors").unlink()
        for label in sorted(cut.glob("labels/*/*"))[1:] if step == 6 else ():  # stopped while labelling
            label.unlink()
        assert_same_run(command(*PLUGIN, "--resume", cut).folder, whole)


def test_pwclite_killed_twice_ends_with_the_weights_of_a_run_never_stopped(command, process, tmp_path):
    settings = options(
        "model.type=pwclite", "trainer=faulty", "train.batch_size=1", "train.save_iter=2", "train.workers=1"
    )
    settings += options("train.epoch_num=3", "train.keep_checkpoints=1", "train.fault_steps=[3, 6]")
    whole = command(*TINY, *settings).folder
    start = (*TINY, *settings, "--set", "train.fault=kill", "--run-dir", "run")
    assert process(*start).code == -signal.SIGKILL
    assert checkpoint_steps(tmp_path / "run") == [2]
    assert process(*start).code == -signal.SIGKILL
    assert_same_run(process(*PLUGIN, "--resume", "run").folder, whole)


def test_a_finished_run_is_left_as_it_is(tiny, command, tmp_path):
    folder = tiny().folder
    before = contents(folder)
    (folder / "last.safetensors").unlink()
    result = command(*PLUGIN, "-r", folder.relative_to(tmp_path / "results"))
    assert (result.folder, contents(folder)) == (folder, before)
    assert "complete" in result.out


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["stage1", "3", "file"])
def test_an_ablation_forked_before_a_stage_equals_one_trained_from_the_start(tiny, command, choice):
    change = ("--set", "train.stage1.train.w_ar=0.5")
    parent, direct = tiny().folder, tiny(*change).folder
    before = contents(parent)
    where = [parent / "checkpoints/step_00000003.safetensors"] if choice == "file" else [parent, "--checkpoint", choice]
    fork = command(*PLUGIN, "--resume", *where, *change).folder
    assert contents(parent) == before
    assert fork.name.endswith("_tiny")
    assert min(step_lines(fork)) == 4
    assert step_lines(fork)[12] != step_lines(parent)[12]
    assert_identical(checkpoint(fork, 12), checkpoint(direct, 12))
    assert json.loads((fork / "run.json").read_text())["forked_from"].endswith("step_00000003.safetensors")


def test_a_run_is_extended_by_another_config(tiny, command):
    short, whole = tiny("--set", "train.epoch_num=1").folder, tiny().folder
    extended = command(*PLUGIN, "--resume", short, "-c", TINY_CONFIG).folder
    assert extended != short
    assert_identical(checkpoint(extended, 12), checkpoint(whole, 12))


def test_a_run_resumes_from_elsewhere_and_follows_its_data(tiny, command, tmp_path, monkeypatch):
    write_drive(tmp_path / "here")
    folder = tiny("--set", 'data.train=[{"sets": ["kitti_raw"]}]', "--data", "here").folder
    expected = metrics(folder)
    monkeypatch.chdir(folder)
    for arguments in ([], ["--data", tmp_path / "there"]):
        if arguments:
            (tmp_path / "here").rename(tmp_path / "there")
        (folder / "checkpoints/step_00000012.safetensors").unlink()
        assert metrics(command(*PLUGIN, "--resume", folder, *arguments).folder) == expected


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--resume", "absent"], "no run folder absent"),
        (["--resume", "run", "--checkpoint", "99"], "no checkpoint '99'; it has last, best, stage1, 1, 2"),
        (["--resume", "run", "--set", "train.lr=1"], "raise train.epoch_num"),
        (["--resume", "run", "--checkpoint", "3", "--set", "model.type=pwclite"], "another architecture"),
        (["--resume", "run", "-m", "run"], "cannot be combined with -m"),
        (["--resume", "run", "--DEBUG"], "not a --DEBUG run"),
        (["--checkpoint", "3"], "add --resume"),
        (["--run-dir", "run", "--set", "train.lr=1"], "whose train.lr is 0.001, not 1.0"),
    ],
)
def test_what_cannot_go_on_is_refused_and_nothing_is_written(tiny, command, tmp_path, arguments, complaint):
    tiny("--run-dir", "run")
    before = contents(tmp_path)
    assert complaint in command(*PLUGIN, *arguments).refusal()
    assert contents(tmp_path) == before


def test_a_new_run_replaces_nobodys_files(tiny, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    assert "holds config.json" in tiny("--run-dir", ".").refusal()
    assert (tmp_path / "config.json").read_text() == "mine"


def test_a_folder_from_a_later_release_is_refused(tiny, command):
    folder = tiny().folder
    (folder / "run.json").write_text('{"format_version": 3}')
    assert "upgrade tacitflow" in command(*PLUGIN, "--resume", folder).refusal()


def test_every_root_may_move_and_replaced_frames_are_noticed(tiny, command, tmp_path):
    frames = write_drive(tmp_path / "here")
    folder = tiny(*options('data.train=[{"sets": ["kitti_raw"]}]', "data.root_raw=here", "train.print_freq=99")).folder
    (tmp_path / "here").rename(tmp_path / "there")
    for replaced in (False, True):
        (folder / "checkpoints/step_00000012.safetensors").unlink()
        (folder / "checkpoints/step_00000011.safetensors").unlink()
        if replaced:
            write_frame(tmp_path / "there" / frames[2].relative_to(tmp_path / "here"), seed=1)
        result = command(*PLUGIN, "--resume", folder, "--set", "data.root_raw=there")
        assert (result.folder, "its frames have changed" in result.err) == (folder, replaced)
        assert "step 11/12" in result.out  # the first after a resume
