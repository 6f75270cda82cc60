"""The built-in model's error near the edge of a disc of data, for images that are moved by 4 px; and its time."""

import argparse
import time

import cv2
import numpy as np

import tacitflow

SHIFT, DEPTH = 4, 8  # px


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", help=f"files of at least --side + {SHIFT} px a side")
    parser.add_argument("--side", type=int, default=160, help="of the frames, in px; the disc takes three quarters")
    parser.add_argument("--blur", type=float, default=0, metavar="PX", help="for smooth fields, such as radar maps")
    options = parser.parse_args()
    side = options.side
    estimate, depth = tacitflow.load(), 3 / 8 * side - np.hypot(*(np.indices((side, side)) - side / 2))
    ring, inside = np.abs(depth - DEPTH) <= 0.5, depth[..., None] > 0
    print(f"End-point error at {DEPTH} px from the edge, as a share of the true flow")
    print(f"{'whole':>8}{'no data':>9}{'black':>8}{'time':>6}")
    for path in options.images:
        image: np.ndarray = np.asarray(cv2.imread(path, cv2.IMREAD_COLOR_RGB), np.float32) / 255
        image = cv2.GaussianBlur(image, (0, 0), options.blur) if options.blur else image
        top, left = ((length - side - SHIFT) // 2 for length in image.shape[:2])
        pair = np.stack([image[top : top + side, x : x + side] for x in (left + SHIFT, left)])
        errors, seconds = [], []
        for outside in (pair, np.nan, 0):
            start, flow = time.process_time(), estimate(*np.where(inside, pair, outside))
            seconds.append(time.process_time() - start)
            errors.append(np.linalg.norm(flow[ring] - (SHIFT, 0), axis=-1).mean() / SHIFT)
        print("{:8.1%}{:9.1%}{:8.1%}".format(*errors), f"{seconds[1] / seconds[2]:5.1f}", path)


if __name__ == "__main__":
    main()
