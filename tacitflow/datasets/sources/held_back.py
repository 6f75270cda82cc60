"""Which part of a user's footage is trained on, and which is held back for validation."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tacitflow import storage
from tacitflow.datasets.archive import BLOCK, Archive
from tacitflow.datasets.clip_pairs import Chunk, ClipPair
from tacitflow.datasets.sets import PairSet
from tacitflow.datasets.sources.scan import Scan, Shot
from tacitflow.datasets.stretches import FLAWS
from tacitflow.datasets.windows import WHOLE, Window
from tacitflow.footage.clip import Clip
from tacitflow.footage.continuity import thumbnail
from tacitflow.footage.intensity import Scale
from tacitflow.footage.no_data import has_data
from tacitflow.formats.frames import Size
from tacitflow.utils.errors import InputError
from tacitflow.utils.randomness import keyed_rng

CHUNK_PAIRS = 4
HELD_BACK = 8  # pairs, or up to three times as many strips
TRIED_AT = (0.5, 0.25, 0.75, 0.125, 0.875)  # shares of a span of an archive, until one has a usable pair
MOST_SPANS = 100
ENOUGH_PAIRS = 32  # with fewer, a strip of every frame is held back instead of whole pairs
STRIP = 0.2  # of the longer side
LARGEST_HELD = 640  # px on a side, so that validation stays quick
SMALLEST_SIDE = 32
ASPECT = 1.6  # of the part of a large frame that is trained on
FITTED = "fitted"  # the name of a validation set whose pairs are trained on


def hold_back(found: Scan, strips: bool, max_pixels: int | None, wanted: bool) -> tuple[list[list[ClipPair]], PairSet]:
    """The chunks to train on, and the pairs to validate on. Unless that is `wanted`, none is held back."""
    strides = {shot.stride for shot in found.shots}
    if wanted and found.pairs >= len(strides) * (ENOUGH_PAIRS + 2 * HELD_BACK * (max(strides) - 1)):
        parts, held = _hold_back_pairs(found)
    elif wanted and strips:
        parts, held = _hold_back_strips(found)
    else:
        parts, held = [(shot, WHOLE) for shot in found.shots], []
    groups = [
        [_limited(pair, shot, max_pixels) for pair in group]
        for shot, window in parts
        for group in chunks_of(shot, window)
    ]
    return groups, PairSet("held_back", held) if held else PairSet(FITTED, [pair for each in groups for pair in each])


def chunks_of(shot: Shot, window: Window, length: int = CHUNK_PAIRS) -> Iterator[list[ClipPair]]:
    length, stride = length if shot.clip.seeks_slowly else 1, shot.stride
    for at in range(0, len(shot.starts), length):
        starts = shot.starts[at : at + length]
        chunk = Chunk(shot.clip, tuple(sorted({*starts, *(start + stride for start in starts)})))
        yield [ClipPair(chunk, start, start + stride, window) for start in starts]


def spread_over(archive: Archive, count: int) -> list[ClipPair]:
    """A usable pair from each of so many equal spans, as far as one is found. Its window is the part to validate on."""
    flaws: list[str] = []

    def one_in(span: int, spans: int) -> ClipPair | None:
        for share in TRIED_AT:
            stretch, _ = archive.locate(int(len(archive) * (span + share) / spans))
            decoded, usable = stretch.decoded(), stretch.usable()
            flaws.extend(decoded.flaws.values())
            if usable:
                start, clip = usable[len(usable) // 2], stretch.clip
                cover = has_data(np.atleast_3d(thumbnail(frame := clip.masked(start, decoded.frames[start]))))
                shot = Shot(clip, [start], stretch.stride, frame.shape[:2], None if cover.all() else cover)
                return _held(shot, start, WHOLE, decoded.scale)
        return None

    pairs = [pair for span in range(count) if (pair := one_in(span, count))]
    finer = min(MOST_SPANS, len(archive) // (BLOCK * len(TRIED_AT)))  # for footage that is mostly still
    pairs = pairs or list(islice(filter(None, (one_in(span, finer) for span in range(finer))), 1))
    if not pairs:
        why = next((flaw for flaw in flaws if flaw not in FLAWS), "nothing moves in it.")
        raise InputError(f"No pair of {archive.clips[0].url} that was tried is of use: {why}")
    return list({(pair.chunk.clip, pair.first, pair.second): pair for pair in pairs}.values())


def _hold_back_pairs(found: Scan) -> tuple[list[tuple[Shot, Window]], list[ClipPair]]:
    """Pairs spread over the footage. No pair that shares a frame with them is trained on."""
    everything = [(shot, start) for shot in found.shots for start in shot.starts]
    count = min(HELD_BACK, len(everything) // 10)
    chosen = [everything[(2 * place + 1) * len(everything) // (2 * count)] for place in range(count)]
    held = [_held(shot, start, WHOLE) for shot, start in chosen]
    taken = {(pair.chunk.clip, place) for pair in held for place in (pair.first, pair.second)}

    def rest(shot: Shot) -> list[int]:
        return [at for at in shot.starts if taken.isdisjoint([(shot.clip, at), (shot.clip, at + shot.stride)])]

    return [(replace(shot, starts=rest(shot)), WHOLE) for shot in found.shots], held


def _hold_back_strips(found: Scan) -> tuple[list[tuple[Shot, Window]], list[ClipPair]]:
    """One end of the longer side, the same throughout a clip, and the other end in the next clip."""
    parts, held = [], []
    clips: dict[Clip, list[Shot]] = defaultdict(list)
    for shot in found.shots:
        clips[shot.clip].append(shot)
    numbers = {clip: number for number, clip in enumerate(clips)}
    for shot in found.shots:
        length, at_end = max(shot.size), numbers[shot.clip] % 2
        width = _strip_width([each for each in clips[shot.clip] if each.size == shot.size], bool(at_end))
        ends = (slice(width, length), slice(0, width)), (slice(0, length - width), slice(length - width, length))
        train, strip = (_along_longer(part, shot.size) for part in ends[at_end])
        parts.append((shot, train))
        held += [_held(shot, start, strip) for start in shot.starts]
    return parts, list(PairSet("", held).spread(3 * HELD_BACK).pairs)  # type: ignore[arg-type]


def _strip_width(shots: Sequence[Shot], at_end: bool) -> int:
    """So that it holds its share of the pixels with data."""
    size, covers = shots[0].size, [shot.cover for shot in shots if shot.cover is not None]
    if len(covers) < len(shots):
        return max(round(STRIP * max(size)), SMALLEST_SIDE // 2)
    amounts = np.any(covers, axis=0).sum(axis=int(size[0] > size[1]))[:: -1 if at_end else 1].cumsum()
    first, enough = np.searchsorted(amounts, [1, STRIP * amounts[-1]]) * max(size) / len(amounts)
    return min(round(max(enough, first + SMALLEST_SIDE // 2)), max(size) - SMALLEST_SIDE // 2)


def _along_longer(part: slice, size: Size) -> Window:
    return (part, slice(None)) if size[0] > size[1] else (slice(None), part)


def _held(shot: Shot, start: int, window: Window, scale: Scale | None = None) -> ClipPair:
    rng = keyed_rng(0, "held back", start)
    window = _part(shot, window, (LARGEST_HELD, LARGEST_HELD), rng.uniform(0.25, 0.75, 2), rng)
    return ClipPair(Chunk(shot.clip, (start, start + shot.stride), scale), start, start + shot.stride, window)


def _limited(pair: ClipPair, shot: Shot, pixels: int | None) -> ClipPair:
    """With a part of its frames, if they have more pixels than that. Parts at an edge are as likely as others."""
    height, width = (len(range(length)[part]) for part, length in zip(pair.window, shot.size, strict=True))
    if not pixels or height * width <= pixels:
        return pair
    height = min(height, max(math.isqrt(int(pixels / ASPECT)), pixels // width))
    rng = keyed_rng(0, f"part of {storage.name(shot.clip.url)!a}", pair.first)
    places = rng.uniform(-0.25, 1.25, 2).clip(0, 1)
    return replace(pair, window=_part(shot, pair.window, (height, pixels // height), places, rng))


def _part(shot: Shot, window: Window, size: Size, places: np.ndarray, rng: np.random.Generator) -> Window:
    """At most `size` of a window: at those shares of the way along its sides or, if some has no data, where it has."""
    spans = [range(length)[part] for part, length in zip(window, shot.size, strict=True)]
    room = np.maximum(np.array(list(map(len, spans))) - size, 0)
    corner, offset = np.array([span.start for span in spans]), np.rint(places * room)
    if shot.cover is not None:
        points = (np.argwhere(shot.cover) + 0.5) * shot.size / shot.cover.shape - corner
        if len(points := points[((points >= 0) & (points < list(map(len, spans)))).all(axis=1)]):
            offset = np.rint(rng.choice(points) - np.divide(size, 2)).clip(0, room)
    y, x = (span[int(at) :][:side] for span, at, side in zip(spans, offset, size, strict=True))
    return slice(y.start, y.stop), slice(x.start, x.stop)
