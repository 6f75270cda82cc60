"""What self-teaching, pasted objects and homographies each do for `fit`, on real frames whose flow it never sees."""

import argparse
import io
import json
import statistics
from contextlib import redirect_stdout
from pathlib import Path

from fitting_cases import write_clips
from scoring import real_pairs, show_score

from tacitflow import load
from tacitflow.cli import main as tacitflow

PLAIN = ["methods.collage=null"]
TAUGHT = ['methods.transforms={"appearance": true, "affine": true, "crop": true, "crop_size": [144, 192]}']
OBJECTS = [*TAUGHT, 'methods.key_objects={"paste": true, "cache_size": 10}']
HOMOGRAPHY = ["loss.w_homography=0.1", "loss.ransac_threshold=0.5"]
VARIANTS = {
    "photometric": PLAIN,
    "self-teaching": PLAIN + TAUGHT,
    "objects": PLAIN + OBJECTS,
    "homography": PLAIN + HOMOGRAPHY,
    "collages": [],
    "collages+objects": OBJECTS,
    "collages+homography": HOMOGRAPHY,
    "collages+smoother": ["model.smoother=true"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --segmenter, go to segment.")
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("--out", type=Path, default=Path("results/ablation"), help="work that is found here goes on")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options, rest = parser.parse_known_args()

    groups, frames, segments = real_pairs(options.data), options.out / "frames", options.out / "segments"
    if not frames.exists():
        write_clips(frames, groups)
    tacitflow(["segment", str(frames), "-o", str(segments), "--segmenter", "classical", *rest])
    config = ["-c", "fit", "-m", "builtin", "--segments", str(segments)]
    shared = [f"data.footage={json.dumps([str(frames)])}", "train.minutes=null", "train.epoch_num=1"]
    shared += [f"train.epoch_size={options.steps}", "loss.w_sm=30", "loss.w_homography=0"]
    for name in options.variants:
        scores = []
        for seed in options.seeds:
            run = options.out / f"{name}_{options.steps}_{seed}"
            settings = [word for setting in shared + VARIANTS[name] for word in ("--set", setting)]
            with redirect_stdout(io.StringIO()):
                tacitflow([*config, "--seed", str(seed), "--run-dir", str(run), *settings])
            scores.append(show_score(f"{name}, seed {seed}", load(run / "last.safetensors"), groups))
        print(f"{name}: {statistics.mean(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f}", flush=True)


if __name__ == "__main__":
    main()
