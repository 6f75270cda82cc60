"""What `docs/python.md` promises."""

import itertools
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tacitflow
from tacitflow.inference.motion.batches import refusing_bytes
from tacitflow.inference.motion.pairs import Motion
from tests.clips import panning, write_frames

FRAMES = panning(3)
SMALL = {"data.data_aug.para_crop": [32, 32]}


@pytest.fixture(scope="module")
def estimator():
    return tacitflow.load(device="cpu")


@pytest.fixture(scope="module")
def motions(estimator):
    return [estimator(*FRAMES[at : at + 2], backward=True, occlusion=True) for at in (0, 1)]


def test_more_than_the_flow_comes_on_request(estimator, motions):
    flow, backward, occlusion, uncertainty, valid = motions[0]
    assert np.median(flow, axis=(0, 1)) == pytest.approx((2, 1), abs=0.05)
    assert np.median(backward, axis=(0, 1)) == pytest.approx((-2, -1), abs=0.05)
    assert occlusion[:, -1].all()
    assert occlusion[:-2, :-3].mean() < 0.01
    assert (uncertainty, valid) == (None, None)
    assert estimator(*FRAMES[:2], uncertainty=True).uncertainty.shape == occlusion.shape
    with pytest.raises(ValueError, match="gives no uncertainty"):
        tacitflow.load("builtin-2")(*FRAMES[:2], uncertainty=True)


def test_batches_tensors_and_sequences_give_each_pairs_own_results(estimator, motions, tmp_path):
    wanted = [np.stack(each) for each in list(zip(*motions, strict=True))[:3]]
    asked, tensors = {"backward": True, "occlusion": True}, torch.from_numpy(FRAMES)
    first = tensors.permute(0, 3, 1, 2)
    flow, backward, occlusion, *_ = estimator(first[:-1] / 255, first[1:] / 255, **asked)
    found = [
        estimator(FRAMES[:-1], FRAMES[1:], **asked),
        estimator(tensors[:-1], tensors[1:], **asked),
        (flow.permute(0, 2, 3, 1), backward.permute(0, 2, 3, 1), occlusion),
        *(
            list(zip(*estimator.sequence(each, **asked), strict=True))
            for each in (FRAMES, write_frames(tmp_path, FRAMES))
        ),
    ]
    for fields in found:
        for own, expected in zip(fields, wanted, strict=False):
            np.testing.assert_allclose(np.asarray(own), expected, atol=1e-3)
    assert torch.is_tensor(found[1].flow)
    assert estimator(first[0], first[1]).shape == (2, 48, 64)
    assert estimator(tensors[0, ..., 0], tensors[1, ..., 0]).shape == (48, 64, 2)


def test_tensors_with_no_data_give_no_flow_there(estimator):
    frames = torch.from_numpy(FRAMES).permute(0, 3, 1, 2) / 255
    frames[..., :4] = torch.nan
    flow = estimator(frames[:1], frames[1:2])
    assert torch.equal(flow.isnan(), frames[:1, :2].isnan())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.half, torch.double])
def test_the_module_takes_other_types(estimator, motions, dtype):
    frames = torch.from_numpy(FRAMES).permute(0, 3, 1, 2)
    frames = frames if dtype == torch.uint8 else (frames / 255).to(dtype).requires_grad_()
    flow = estimator.module(frames[:1], frames[1:2])
    assert flow.dtype == torch.promote_types(dtype, torch.float)
    assert np.abs(flow[0].permute(1, 2, 0).detach().numpy() - motions[0].flow).mean() < 0.01
    assert dtype == torch.uint8 or torch.autograd.grad(flow.sum(), frames)[0].any()


def test_the_module_gives_both_flows_with_gradients_and_the_occlusion(estimator, motions):
    frames = (torch.from_numpy(FRAMES).permute(0, 3, 1, 2) / 255).requires_grad_()
    motion = estimator.module(frames[:1], frames[1:2], backward=True, occlusion=True)
    for name in ("flow", "backward"):
        flow = getattr(motion, name)
        assert np.abs(flow[0].permute(1, 2, 0).detach().numpy() - getattr(motions[0], name)).mean() < 0.01
        assert torch.autograd.grad(flow.sum(), frames, retain_graph=True)[0][:2].flatten(1).any(dim=1).all()
    assert (motion.occlusion[0].numpy() == motions[0].occlusion).mean() > 0.99


def test_where_the_host_may_not_wait_frames_of_0_to_255_give_nan():
    def refused(frames):
        return refusing_bytes(Motion(frames[:, :2]), [frames]).flow

    assert refused(torch.empty(1, 3, 8, 8, device="meta")).is_meta  # to read a value from such a tensor raises
    compiled = torch.compile(refused, backend="eager", fullgraph=True)
    assert compiled(torch.full((1, 3, 8, 8), 200.0)).isnan().all()
    assert compiled(torch.full((1, 3, 8, 8), 1.5)).isfinite().all()


def test_what_a_masked_array_hides_has_no_data(estimator):
    hidden = np.zeros(FRAMES.shape[:3], bool)
    hidden[..., :6] = True
    grey = np.ma.array(np.where(hidden, -9999, FRAMES[..., 0].astype(np.int16)), mask=hidden)
    flows = [estimator(grey[0], grey[1]), estimator(grey[:2, ..., None], grey[1:, ..., None])[0]]
    for flow in (
        *flows,
        next(estimator.sequence(grey)),
        next(estimator.sequence(list(grey))),
        next(estimator.sequence(iter(grey))),
    ):
        assert np.array_equal(np.isnan(flow[..., 0]), hidden[0])
        assert np.nanmedian(flow, axis=(0, 1)) == pytest.approx((2, 1), abs=0.05)


def test_a_generator_is_read_even_if_it_never_ends(estimator, tmp_path):
    def endless():
        buffer = np.empty_like(FRAMES[0])
        for frame in itertools.cycle(FRAMES):
            buffer[:] = frame
            yield buffer

    frames = np.concatenate([FRAMES] * 4)[:10]
    for flags in ({"stride": 2}, {"reference": 1}):
        wanted = list(estimator.sequence(frames, **flags))
        assert np.array_equal(list(estimator.sequence(iter(frames), **flags)), wanted)
        assert np.array_equal(next(estimator.sequence(endless(), **flags)), wanted[0])
    assert next(itertools.islice(estimator.track(endless(), [[20, 20]]), 10, None)).points[0] == pytest.approx(
        (22, 21), abs=0.1
    )
    assert len(list(estimator.sequence(write_frames(tmp_path, FRAMES).glob("f[01].png")))) == 1


def test_a_folder_does_not_replace_the_built_in_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "builtin").mkdir()
    assert (tacitflow.load().run_folder, tacitflow.load("builtin").run_folder) == (None, None)
    with pytest.raises(ValueError, match="folder without best"):
        tacitflow.load("./builtin")


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda own: own.module(*torch.zeros(2, 1, 3, 32, 32, dtype=torch.long)), "uint8, uint16, or floats"),
        (lambda own: own.module(*torch.full((2, 1, 3, 32, 32), 200.0)), "divide 0 to 255 by 255"),
        (lambda own: own.sequence(iter(FRAMES[:1])), "generator gave fewer"),
        (lambda own: own.sequence(FRAMES[:2], background="median"), "needs 3 frames"),
        (lambda own: own(*torch.full((2, 3, 32, 32), 200.0)), r"floats in \[0, 1\]"),
        (lambda own: own(*torch.zeros(2, 9, 32, 32)), "C x H x W"),
        (lambda own: own(*np.zeros((2, 3, 32, 32))), "channels last"),
        (lambda own: own(FRAMES[:2], FRAMES), "must be alike"),
        (lambda own: own.sequence(FRAMES[0]), "T x H x W"),
        (lambda own: own.sequence(FRAMES[..., :2]), "channel="),
        (lambda own: own.sequence(FRAMES, stride=0), "stride= is wrong"),
        (lambda own: own.sequence(FRAMES, z=0), "applies to files"),
        (lambda own: own.track(FRAMES, [[10, 60]]), "64 px wide and 48 high"),
        (lambda own: tacitflow.fit(FRAMES, minutes=0), "above 0"),
        (lambda own: tacitflow.fit(FRAMES[:1]), "T above 1"),
    ],
)
def test_bad_input_says_what_is_needed(estimator, call, complaint):
    with pytest.raises(ValueError, match=complaint):
        call(estimator)


def test_fit_takes_an_array_and_leaves_the_caller_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logger, frames = logging.getLogger("tacitflow"), FRAMES[..., :2].astype(np.uint16) * 4
    before = list(logger.handlers), torch.get_rng_state()
    with torch.no_grad():
        fitted = tacitflow.fit(frames, steps=2, channel=1, settings=SMALL, device="cpu", quiet=True)
    assert logger.handlers == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])
    assert (Path(fitted.run_folder) / "report.html").is_file()
    assert np.array_equal(fitted(*FRAMES[:2]), tacitflow.load(fitted.run_folder)(*FRAMES[:2]))
    (saved,) = tmp_path.glob("results/fit/arrays/*.npy")
    flows = [next(fitted.sequence(frames, channel=1)), next(fitted.sequence(saved, channel=1))]
    assert np.array_equal(*flows)


@pytest.mark.slow
def test_fit_runs_in_a_script_without_a_main_guard(tmp_path):
    write_frames(tmp_path / "clip", FRAMES[:2])
    settings = SMALL | {"train.cpu_workers": 2}
    (tmp_path / "script.py").write_text(
        "import multiprocessing, tacitflow\n"
        "multiprocessing.set_start_method('spawn')\n"
        f"print(tacitflow.fit('clip', steps=1, settings={settings}, device='cpu').run_folder)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert (Path(done.stdout.splitlines()[-1]) / "best.safetensors").is_file()
