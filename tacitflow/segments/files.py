"""Segment files: UnSAMFlow's, and our compact ones."""

import io
import zipfile
import zlib
from typing import NamedTuple

import cv2
import numpy as np

from tacitflow import storage
from tacitflow.config.layers import read_layers
from tacitflow.formats.frames import read_image
from tacitflow.segments.masks import Segments, numbered
from tacitflow.storage import read_cache
from tacitflow.utils.errors import InputError

FORMAT_VERSION = 1
FULL_SEG, KEY_OBJECTS, OVERLAYS = FOLDERS = ("full_seg", "key_objects", "overlays")
RECORD = "segments.json"
OBJECT_SUFFIXES = (".npz", ".npy")  # ours, and UnSAMFlow's


class Files(NamedTuple):
    """Where a frame's segments are, less the suffixes; empty if that is not known."""

    ids: str
    objects: str

    @classmethod
    def under(cls, folder: str, name: str) -> "Files":
        return cls(storage.join(folder, FULL_SEG, name), storage.join(folder, KEY_OBJECTS, name))

    @property
    def written(self) -> tuple[str, str]:
        return self.ids + ".png", self.objects + OBJECT_SUFFIXES[0]

    def write(self, segments: Segments) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, bits=np.packbits(segments.objects), shape=segments.objects.shape)
        storage.write(self.objects + OBJECT_SUFFIXES[0], content.getvalue())
        depth = np.uint8 if segments.ids.max() < 256 else np.uint16
        storage.write(self.ids + ".png", cv2.imencode(".png", segments.ids.astype(depth))[1].tobytes())

    def read_ids(self) -> np.ndarray:
        """H x W. In a picture with colours or a palette, each colour is a segment, and black is none."""
        image = read_image(self.ids + ".png", cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        return image.astype(np.int32) if image.ndim == 2 else numbered(image @ (1 << 16) ** np.arange(3))

    def read_objects(self) -> np.ndarray:
        """N x H x W bool."""
        ours, theirs = (self.objects + suffix for suffix in OBJECT_SUFFIXES)
        url = ours if storage.is_file(ours) else theirs
        content = io.BytesIO(read_cache.read(url))
        try:
            if url == theirs:
                masks = np.lib.format.read_array(content, allow_pickle=False)
                return np.atleast_3d(masks).transpose(2, 0, 1) > 0 if masks.size else np.zeros((0, 0, 0), bool)
            with np.load(content, allow_pickle=False) as saved:
                return np.unpackbits(saved["bits"])[: saved["shape"].prod()].reshape(saved["shape"]).view(bool)
        except (ValueError, TypeError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{url} is cut off or does not hold key objects.") from error


def read_record(folder: str) -> dict[str, object]:
    """How `tacitflow segment` made a folder; empty for any other."""
    url = storage.join(folder, RECORD)
    record = read_layers(url)[0].values if storage.is_file(url) else {}
    if record and record.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{url} has format version {record.get('format_version')}; upgrade tacitflow.")
    return record
