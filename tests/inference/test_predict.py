import tracemalloc

import numpy as np

from tacitflow.inference.outputs import Options
from tacitflow.inference.predict import plan, predict
from tests.clips import clips_of, panning, write_mp4


def test_memory_does_not_grow_with_the_length(tmp_path):
    """tracemalloc sees NumPy's arrays, which is what frames and flows are held in."""

    def peak(count):
        clips = clips_of(write_mp4(tmp_path / f"{count}.mp4", panning(count, (96, 128), (1, 0))))
        formats, options = ["flo", "video", "tiff", "csv"], Options(stride=2)
        tracemalloc.start()
        (task,) = plan(clips, str(tmp_path / str(count)), formats, options, overwrite=False)
        predict(lambda first, _: np.ones_like(first[..., :2]), task)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(4)  # imports
    frame_bytes = 96 * 128 * 3
    assert peak(120) - peak(20) < 5 * frame_bytes
