"""The built-in model's error near the edge of a disc of data, for images that are moved by 4 px."""

import argparse

import cv2
import numpy as np

import tacitflow

SIDE, RADIUS, SHIFT, DEPTH = 160, 60, 4, 8  # px


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", help=f"files of at least {SIDE + SHIFT} px a side")
    parser.add_argument("--blur", type=float, default=0, metavar="PX", help="for smooth fields, such as radar maps")
    options = parser.parse_args()
    estimate, depth = tacitflow.load(), RADIUS - np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2))
    ring, inside = np.abs(depth - DEPTH) <= 0.5, depth[..., None] > 0
    print(f"End-point error at {DEPTH} px from the edge, as a share of the true flow")
    print(f"{'whole':>8}{'no data':>9}{'black':>8}")
    for path in options.images:
        image: np.ndarray = np.asarray(cv2.imread(path, cv2.IMREAD_COLOR_RGB), np.float32) / 255
        image = cv2.GaussianBlur(image, (0, 0), options.blur) if options.blur else image
        top, left = ((side - SIDE - SHIFT) // 2 for side in image.shape[:2])
        pair = np.stack([image[top : top + SIDE, x : x + SIDE] for x in (left + SHIFT, left)])
        flows = (estimate(*np.where(inside, pair, outside)) for outside in (pair, np.nan, 0))
        errors = [np.linalg.norm(flow[ring] - (SHIFT, 0), axis=-1).mean() / SHIFT for flow in flows]
        print("{:8.1%}{:9.1%}{:8.1%}".format(*errors), path)


if __name__ == "__main__":
    main()
