"""Opening a video file, and finding which of its frames are sound."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import av
import av.logging
import numpy as np
from av.codec.context import Flags
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from tacitflow import storage
from tacitflow.formats.frames import Size, check_frame_size
from tacitflow.storage.ranges import RangedFile
from tacitflow.utils.errors import InputError

# In these containers, a packet's time is that of its frame, whatever the order of decoding.
TIMED_FORMATS = {"mov", "matroska", "mpegts", "flv"}
TS_PACKET_SIZES = (188, 192, 204)
PICTURE_CODECS = ("mjpeg", "png", "bmp")
AVI_CHUNK_HEADER = 8  # bytes
GAP = 1.5  # times the steps on both sides
RARE = 0.2  # gaps for each frame
# Decoders that conceal damage and tell of it only in their log, and what they say.
CONCEALING = ("ffv1", "mjpeg")
COMPLAINTS = ("Frame num gap", "slice CRC mismatch", "bytestream end mismatch", "error y=", "error count")
# Cameras write tags that are not UTF-8. PyAV 19 accepts them and has no such argument, but it needs Python 3.12.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


@contextmanager
def open_video(
    url: str, ranged: RangedFile | None = None, read_bytes: int = 32 << 10
) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Through `ranged`, a store sends only the parts that are read."""
    # A playlist under a video's name must not lead to other files or hosts.
    options = {"container_options": {"protocol_whitelist": "none"}, "buffer_size": read_bytes, **ANY_METADATA}
    try:
        with ranged.open() if ranged else storage.reading(url) as file, av.open(file, "r", **options) as container:
            streams = [each for each in container.streams.video if Disposition.attached_pic not in each.disposition]
            if not streams:
                raise InputError(f"{url} holds no video.")
            stream = min(streams, key=_is_a_picture)
            if stream.codec_context is None:
                raise InputError(f"{url} needs a decoder that FFmpeg lacks; export it in another format.")
            check_frame_size((stream.codec_context.height, stream.codec_context.width), url)
            stream.codec_context.flags |= Flags.output_corrupt  # or some decoders drop such frames in silence
            yield container, stream
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{url} is cut off or is not a video.") from error


def _is_a_picture(stream: VideoStream) -> bool:
    """Some programs store a cover as a track of one frame. Not every container counts the frames."""
    codec = stream.codec_context.name if stream.codec_context else ""
    return stream.frames == 1 or (not stream.frames and codec in PICTURE_CODECS)


@contextmanager
def naming_huge_frames(url: str) -> Iterator[None]:
    """FFmpeg refuses them before it allocates anything, but gives the reason only in its log."""
    with _logs(av.logging.ERROR) as logs:
        try:
            yield
        except InputError:
            for width, height in re.findall(r"Picture size (\d+)x(\d+) is invalid", str(logs)):
                check_frame_size((int(height), int(width)), url)
            raise


def is_raw(container: InputContainer) -> bool:
    """A bare stream, such as .h264, has no timestamps, so FFmpeg guesses its rate."""
    return av.format.Flags.no_timestamps in av.format.Flags(container.format.flags)


def is_timed(container: InputContainer, stream: VideoStream) -> bool:
    """Whether a packet's time is that of its frame."""
    kind = container.format.name.split(",")[0]
    return not is_raw(container) and (kind in TIMED_FORMATS or not stream.codec_context.has_b_frames)


def decoded(packet: av.Packet) -> list[av.VideoFrame]:
    """Nothing, if it is damaged."""
    with suppress(av.FFmpegError):
        return packet.decode()
    return []


class Packet(NamedTuple):
    pts: int | None
    dts: int | None
    key: bool
    shown: bool  # not trimmed by an edit list


@dataclass
class Contents:
    """A video's frames, in the order in which the decoder gives them."""

    sound: np.ndarray  # bool
    stamps: np.ndarray | None  # rising; None if the file has no times of its own
    seekable: bool  # the stamps are those that the decoded frames carry
    cut_off: bool
    damaged: bool
    dropped: list[int]  # the frames that follow a gap in time
    checked: bool  # every frame was decoded
    resized: tuple[int, Size, Size] | None = None  # the first frame of another size than the one before it


def scan_video(url: str, check: bool) -> Contents:
    """Without `check`, the frames are decoded only if their packets leave a doubt."""
    with _logs(av.logging.ERROR) as logs, open_video(url) as (container, stream):
        kind, raw = container.format.name.split(",")[0], is_raw(container)
        timed = is_timed(container, stream)
        packets, broken, ends_early = _demux(container, stream, kind)
        careful = raw or stream.codec_context.name in CONCEALING
    # The Matroska demuxer tells of a cut-off or damaged stretch only in its log.
    said = [message for _, name, message in logs if name.startswith("matroska")]
    if not packets:
        raise InputError(f"{url} is cut off before its first frame.")
    stamps = [packet.pts for packet in packets]
    timed = timed and None not in stamps and len(set(stamps)) == len(stamps)
    order = [number for number, packet in enumerate(packets) if packet.shown]
    order.sort(key=lambda number: stamps[number] or 0)
    slots = [packet.pts if timed else packet.dts for packet in packets]
    gaps = _after_gaps(sorted(slot for slot in slots if slot is not None))
    if any("prematurely" not in message for message in said):
        broken |= {number for number, slot in enumerate(slots) if slot in gaps}
    ends_early |= any(not broken or "prematurely" in message for message in said)
    doubt = bool(broken or ends_early or gaps)
    checked, resized = check or doubt or not timed or order[:1] != [0] or not packets[0].key, None
    if checked:
        order, failed, resized = _decode_all(url, careful or doubt)
        if failed and not (careful or doubt):
            order, failed, resized = _decode_all(url, careful=True)
        if resized and kind == "mpegts":  # where two streams were joined, the packets' counter jumps
            broken -= {order[resized[0]] - 2, order[resized[0]] - 1}
        broken |= failed
    sound = _sound(packets, order, broken)
    if not sound.any():
        raise InputError(f"{url} is cut off or damaged, and none of its frames can be decoded.")
    if timed:
        times = np.array([stamps[number] for number in order])
    else:  # an AVI file has a slot for each frame, dropped ones included
        times = np.array(slots if kind == "avi" and None not in slots and len(slots) == len(order) else [])
    usable = len(times) > 0 and bool((np.diff(times) > 0).all())
    dropped = np.flatnonzero(np.isin(times, list(_after_gaps(times.tolist())))).tolist() if usable else []
    if len(dropped) > RARE * len(order):  # it is the camera's rhythm, as with double frames
        dropped = []
    first_key = next((number for number, packet in enumerate(packets) if packet.key), 0)
    last = len(packets) - 1 - (kind == "mpegts")
    damaged = any(first_key <= number < last for number in broken)
    cut_off = ends_early or any(number >= last for number in broken)
    return Contents(sound, times if usable else None, timed and usable, cut_off, damaged, dropped, checked, resized)


def _demux(container: InputContainer, stream: VideoStream, kind: str) -> tuple[list[Packet], set[int], bool]:
    """The packets, the numbers of those that are incomplete, and whether the file ends before its time."""
    packets: list[Packet] = []
    broken, ends_early = set(), False
    indexed = {entry.pos: place for place, entry in enumerate(stream.index_entries)} if kind == "avi" else {}
    skipped = 0
    try:
        for packet in container.demux(stream):
            if packet.size:
                # An AVI file's frames are timed by counting, so only its index shows that one was skipped.
                if (place := indexed.get((packet.pos or 0) - AVI_CHUNK_HEADER, 0)) > len(packets) + skipped:
                    broken.add(len(packets))
                    skipped = place - len(packets)
                if packet.is_corrupt:  # of a transport stream, the parser marks the packet before the damaged one
                    broken |= {len(packets), len(packets) + (kind == "mpegts")}
                packets.append(Packet(packet.pts, packet.dts, packet.is_keyframe, not packet.is_discard))
    except av.InvalidDataError:
        ends_early = True
    if packets and kind == "mpegts" and all((container.size or 0) % size for size in TS_PACKET_SIZES):
        broken.add(len(packets) - 1)
    if packets and kind == "avi":
        slots = [packet.dts or 0 for packet in packets]
        ends_early |= stream.frames > slots[-1] + (2 + skipped) * int(max(np.diff(slots), default=1))
    if kind == "mov":
        ends_early |= sum(entry.size > 0 for entry in stream.index_entries) > len(packets)
    return packets, broken, ends_early


def _after_gaps(stamps: list[int]) -> set[int]:
    """The stamps that follow a step much longer than those beside it."""
    steps = np.pad(np.diff(stamps), 1)
    return {stamps[at + 1] for at in np.flatnonzero(steps[1:-1] > GAP * np.maximum(steps[:-2], steps[2:]))}


def _decode_all(url: str, careful: bool) -> tuple[list[int], set[int], tuple[int, Size, Size] | None]:
    """The packet of each frame, the packets that fail, and the first change of size.

    Threads report an error some packets late, so a careful pass has none.
    """
    order: list[int] = []
    failed, size, resized = set(), None, None
    with _logs(av.logging.DEBUG if careful else None) as logs, open_video(url) as (container, stream):
        use_threads(stream, not careful)
        for number, packet in enumerate(whole_packets(container, stream)):
            packet.pts = number
            logs.clear()
            try:
                frames = packet.decode()
            except av.FFmpegError:
                failed.add(number)
                continue
            complaints = COMPLAINTS[packet.is_keyframe :]  # an H.264 key frame needs none of the frames before it
            if any(message.startswith(complaints) for _, _, message in logs):
                failed.add(number)
            for frame in frames:
                if frame.is_corrupt:
                    failed.add(frame.pts or 0)
                size = size or (frame.height, frame.width)
                if not resized and size != (frame.height, frame.width):
                    resized = len(order), size, (frame.height, frame.width)
                order.append(frame.pts or 0)
    return order, failed, resized


def _sound(packets: list[Packet], order: list[int], broken: set[int]) -> np.ndarray:
    """For each frame, whether it depends on no broken packet."""
    spoilt, mending_keys, state = [], set(), any(packet.key for packet in packets)
    for number, packet in enumerate(packets):
        if packet.key and state:
            mending_keys.add(number)
        state = number in broken or (state and not packet.key)
        spoilt.append(state)
    sound = np.array([number < len(packets) and not spoilt[number] for number in order], bool)
    for place, number in enumerate(order):
        if number in mending_keys:  # frames that are decoded after a key frame but shown before it refer further back
            while (place := place - 1) >= 0 and order[place] > number:
                sound[place] = False
    return sound


def use_threads(stream: VideoStream, threads: bool) -> None:
    stream.codec_context.thread_type = "AUTO" if threads else "NONE"


def whole_packets(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    """As far as the file can be read, and then the empty one that drains the decoder."""
    with suppress(av.InvalidDataError):
        yield from (packet for packet in container.demux(stream) if packet.size)
    drain: av.Packet = av.Packet()
    drain.stream = stream
    yield drain


@contextmanager
def _logs(level: int | None) -> Iterator[list[tuple[int, str, str]]]:
    """What FFmpeg logs on this thread."""
    before, skipped = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(level)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as logs:
            yield logs
    finally:
        av.logging.set_level(before)
        av.logging.set_skip_repeated(skipped)
