"""The README's picture: a row for each video, with one frame and its flow from the built-in model and from DIS."""

import argparse

from tacitflow import load
from tacitflow.footage.dis import dis_flow
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.video import Video
from tacitflow.formats.colour_wheel import colour_flow, colour_scale
from tacitflow.formats.frames import write_picture
from tacitflow.inference.pictures import contact_sheet, to_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", nargs="+", metavar="VIDEO:FRAME")
    parser.add_argument("-o", "--out", default="example.jpg")
    options = parser.parse_args()

    rows, estimate = [], load()
    for url, _, place in (each.rpartition(":") for each in options.frames):
        first, second = next(Video(url, Planes()).pairs([int(place)], 1))
        flows = {"tacitflow": estimate(first, second), "OpenCV DIS": dis_flow(first, second)}
        scale = colour_scale(flows["tacitflow"])
        rows.append({"frame": to_bytes(first)} | {name: colour_flow(flow, scale) for name, flow in flows.items()})
    write_picture(options.out, contact_sheet(rows))


if __name__ == "__main__":
    main()
