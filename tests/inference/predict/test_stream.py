import resource
import tracemalloc

import av
import numpy as np
import pytest
import tifffile

from tacitflow.footage.clip import Clip
from tacitflow.footage.readers import video as video_reader
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.pair_files import Flo
from tacitflow.inference.predict.plan import make_plan
from tacitflow.inference.predict.progress import Progress
from tacitflow.inference.predict.stream import predict
from tests.clips import clips_of, panning, write_frames, write_mp4
from tests.results import contents, rows_of, trust_every_vector
from tests.support import wait_for


def test_memory_does_not_grow_with_the_length(tmp_path, monkeypatch):
    """tracemalloc sees NumPy's arrays, which is what frames and flows are held in."""
    trust_every_vector(monkeypatch)

    def peak(count):
        clips = clips_of(write_mp4(tmp_path / f"{count}.mp4", panning(count, (96, 128), (1, 0))))
        formats, options = ["flo", "video", "tiff", "csv"], Options(stride=2)
        tracemalloc.start()
        plan = make_plan(clips, str(tmp_path / str(count)), formats, options)
        predict(lambda first, _: np.ones_like(first[..., :2]), Progress(plan, {}, resume=False, overwrite=False))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(4)  # imports
    frame_bytes = 96 * 128 * 3
    assert peak(120) - peak(20) < 5 * frame_bytes


def test_a_video_is_read_once_and_written_while_the_network_works(command, model, tmp_path, monkeypatch):
    """Each side waits for the other, so work that is done in turn would never end."""
    count, read, written, begun = 12, [], [], []
    pairs, write = Clip.pairs, Flo.write

    def reading(clip, starts, stride):
        monkeypatch.setattr(video_reader, "upright", lambda pixels, _: read.append(len(starts)) or pixels)
        return pairs(clip, starts, stride)

    def writing(output, result):
        wait_for(lambda: len(begun) >= min(result.index + 2, count), 20)
        written.append(write(output, result))

    def network(*arguments, **keywords):
        begun.append(None)
        wait_for(lambda: read.count(count) >= min(len(begun) + 2, count + 1) and len(written) == len(begun) - 1, 20)
        return model(*arguments, **keywords)

    monkeypatch.setattr(Clip, "pairs", reading)
    monkeypatch.setattr(Flo, "write", writing)
    monkeypatch.setattr("tacitflow.inference.estimator.FlowEstimator._flows", network)
    assert command("predict", write_mp4(tmp_path / "clip.mp4", panning(count + 1)), "-o", "out").code == 0
    assert (read.count(count), len(written)) == (count + 1, count)


@pytest.mark.parametrize("name", ["flow.mp4", "flow.mov", "flow.mkv"])
@pytest.mark.parametrize("pairs", [9, 10])
def test_the_parts_of_a_video_join_in_order_and_at_an_even_pace(command, model, tmp_path, name, pairs):
    levels = 20 * np.arange(pairs + 1, dtype=np.uint8)
    write_frames(tmp_path / "frames", np.ones((1, 16, 16, 3), np.uint8) * levels[:, None, None, None])
    with av.open(str(command("predict", "frames", "-o", name, "--max-speed", 1).folder)) as video:
        shown = [(frame.time, frame.to_ndarray(format="rgb24")[8, 4, 1]) for frame in video.decode(video=0)]
    assert [time for time, _ in shown] == pytest.approx(np.arange(pairs) / 25)
    assert [int(level) for _, level in shown] == pytest.approx(levels[:-1].tolist(), abs=4)


@pytest.mark.parametrize("fault", ["size", "damage"])
def test_a_bad_frame_is_named_and_the_pairs_before_it_are_kept(command, model, frames, tmp_path, fault):
    flags = ("-f", "flo,video,tiff,csv", "--max-speed", 2)
    whole = command("predict", frames, "-o", "whole", *flags).folder
    write_frames(frames, panning(1, (20, 30)), ["f6.png"])
    if fault == "damage":
        (frames / "f6.png").write_bytes(b"\x89PNG")
    for more in (flags[:2], (*flags[:2], "--resume")):
        line = command("predict", frames, "-o", "out", *more).failure()
        assert "f6.png" in line
        assert "the 5 pairs before it are kept" in line
        assert rows_of(tmp_path / "out/speed.csv") == rows_of(whole / "speed.csv")[:5]
        assert np.array_equal(tifffile.imread(tmp_path / "out/flow.tif"), tifffile.imread(whole / "flow.tif")[:5])
        assert len(contents(tmp_path / "out")["flow.mp4"]) == 5


@pytest.mark.parametrize(
    ("form", "name", "room"),
    [("tiff", "flow.tif", 30000), ("video", "flow.mp4", 30000), ("csv", "speed.csv", 1500), ("flo", "out", 9000)],
)
def test_a_full_disk_is_one_sentence_and_spares_the_earlier_file(command, model, tmp_path, form, name, room):
    write_frames(tmp_path / "frames", panning(40 if form == "csv" else 7, (32, 48)))
    line = ("predict", "frames", "-o", "out", "-f", form, "--overwrite")
    earlier, limits = contents(command(*line).folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        result = command(*line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    said = result.refusal() if name == "flow.tif" else result.failure()  # a stack takes its room at the start
    assert f"{name}: File too large; when that is mended, run the same command with --resume" in said
    assert contents(tmp_path / "out").items() >= earlier.items()
    assert contents(command(*line, "--resume").folder) == earlier
