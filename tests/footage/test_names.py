import random
from datetime import datetime, timedelta

import pytest

from tacitflow.footage.planes import Planes
from tacitflow.footage.search.names import sequences


def clips_named(names, gaps=None):
    urls = [f"/frames/{name}.png" for name in names]
    random.Random(0).shuffle(urls)
    return sequences("frames", urls, Planes(), gaps)


def written(clips):
    """`|` is a gap, `?` a step that is paired with a warning, and `/` parts two clips."""

    def words(clip):
        for place in range(len(clip)):
            yield from ["|"] * (place in clip.timeline.breaks) + ["?"] * (place in clip.timeline.unclear)
            yield clip.frame_name(place)

    return " / ".join(" ".join(words(clip)) for clip in clips)


def names_in(text):
    return [word for word in text.split() if word not in "|?/"]


@pytest.mark.parametrize(
    "text",
    [
        "t_0.0 t_0.5 t_1.0 t_1.5",
        "t_0.25s t_0.5s t_0.75s t_1s",
        "t_0,25 t_0,5 t_0,75 t_1",
        "t0p0 t0p5 t1p0 t1p5",
        "t_9.8 t_9.9 t_10.0 t_10.1",
        "x0.08 x0.09 x0.1 x0.11",
        "10.00 10.50 11.00 11.50",
        "t_-1.0 t_-0.5 t_0 t_0.5",
        "t_-1.0 t_-0.5 t_-0.0 t_0.5",
        "t-2 t-1 t0 t+1 t+2",
        "-3 -2 -1",
        "frame-1 frame-2 frame-3",
        "frame-1 frame-2 frame-3 / frame1 frame2 frame3",
        "t_5e-05 t_0.0001 t_0.00015",
        "t9.0e-04 t1.0e-03 t1.1e-03",
        "v1.8 v1.9 v1.10 v1.11",
        "img.0009 img.0010 | img.0012",
        "cam1.0001 cam1.0002 / cam2.0001 cam2.0002",
        "cam_0900 cam_0930 cam_1000",
        "cam_900 cam_930 cam_1000",
        "cam_0930 cam_1000",
        "cam_09.00 cam_09.30 cam_10.00 cam_10.30",
        "9h00 9h30 10h00 10h30",
        "00d22h00m 00d23h00m 01d00h00m",
        "IMG_20260301_120058 IMG_20260301_120059 IMG_20260301_120100 IMG_20260301_120101",
        "IMG_120059 IMG_120100",
        "120055 120057 120100 120102 120105",
        "2300 2330 0000 0030",
        "20260301_0000 20260301_0100 | 20260301_2200 20260301_2300",
        "2026-2-27 2026-2-28 2026-3-1",
        "202511 202512 202601 202602",
        "20260101 20260201 20260301 20260401",
        "d364 d365 d001 d002",
        "r2045 r2050 r2055 | r2105 r2110",
        "1000 1033 1067 1100",
        "1000 1033 1067 | 1133 1167",
        "1000 1033 ? 1100 1133",
        "1000 1025 1050 | 1100 1125",
        "0 33 67 ? 130 ? 133 167 200",
        "t0 ? t1 t3 ? t7 t9",
        "f1 f2 f3 | f7 f8",
        "f1 f2 | f4",
        "f58 f59 | f100 f101",
        "f0058 f0059 ? f0100 f0101",
        "t_500ms t_1s t_1500ms t_2s",
        "0min 30min 1h 1.5h",
        "DSC09998 DSC09999 DSC00001 DSC00002",
        "cam01_0959 cam01_1000 / cam02_0959 cam02_1000",
        "120059_cam1 120100_cam1 / 120059_cam2 120100_cam2",
        "f10 f20 ? f40",
        "IMG_9998 IMG_9999 IMG_0001 IMG_0002",
        "IMG_9997 IMG_9998 | IMG_0002 IMG_0003",
        "f0001 f0002 | f5000 f5001",
        "01_01 01_02 / 02_01 02_02",
        "20260301_0001 20260301_0002 / 20260302_0001 20260302_0002",
        "20260301_120058_001 20260301_120058_002 / 20260301_130000_001 20260301_130000_002",
        "20260301_120058_001 20260301_120058_002 20260301_120059_003 20260301_120059_004",
        "cam1_01_1000 cam1_02_1033 / cam2_01_1001 cam2_02_1034",
        "s3-009_X0.90 s3-010_X1.00 s3-011_X1.10",
        "id83_t1 id12_t2 id40_t3",
        "t0.5_c1 t1.0_c1 t1.5_c1 / t0.5_c2 t1.0_c2 t1.5_c2",
        "run_0001_A run_0002_A / run_1001_B run_1002_B",
    ],
)
def test_order_and_gaps_follow_from_the_names(text):
    assert sorted(written(clips_named(names_in(text))).split(" / ")) == sorted(text.split(" / "))


@pytest.mark.parametrize(
    ("gaps", "text", "moments"),
    [
        (None, "f1 f2 f3 | f7 f8", [0, 1, 2, 6, 7]),
        (None, "r2050 r2055 | r2105 r2110", [0, 1, 3, 4]),
        (None, "f0049 f0050 | f0131 f0132", [0, 1, 82, 83]),
        ("ignore", "f1 f2 f3 ? f7 f8", [0, 1, 2, 3, 4]),
        ("ignore", "IMG_9998 IMG_9999 IMG_0001 IMG_0002", [0, 1, 2, 3]),
        ("split", "f10 f20 | f40", [0, 1, 3]),
        ("split", "cam_0900 cam_0930 cam_1000", [0, 1, 2]),
    ],
)
def test_moments_count_the_missing_frames_and_the_flag_overrides(gaps, text, moments):
    (clip,) = clips_named(names_in(text), gaps)
    assert written([clip]) == text
    assert [clip.moment(place) for place in range(len(clip))] == moments


def stamped(layout, cut=0):
    return lambda time: time.strftime(layout)[: -cut or None]


def since(layout, unit):
    return lambda time: layout.format((time - datetime(1970, 1, 1)) / timedelta(seconds=unit))


SECONDS, MINUTES, HOURS, DAYS = [1, 2, 5, 10, 15, 30], [60, 120, 300, 600, 900, 1800], [3600, 10800], [86400, 604800]
FAST = [1 / 30, 0.04, 0.1, 0.25]
KINDS = {
    "HHMM": (stamped("cam_%H%M"), MINUTES),
    "HHMMSS": (stamped("IMG_%H%M%S"), SECONDS + MINUTES),
    "HH-MM-SS": (stamped("%H-%M-%S"), SECONDS + MINUTES),
    "HHMMSSmmm": (stamped("c2_%H%M%S%f", 3), FAST),
    "HHMMSS_mmm": (stamped("%H%M%S_%f", 3), FAST),
    "HH-MM-SS.mmm": (stamped("%H-%M-%S.%f", 3), FAST),
    "YYYYMMDD": (stamped("ndvi_%Y%m%d"), DAYS),
    "YYYY-MM-DD": (stamped("%Y-%m-%d"), DAYS),
    "DD.MM.YYYY": (stamped("%d.%m.%Y"), DAYS),
    "MODIS": (stamped("MOD09.A%Y%j.h18v04"), DAYS),
    "YYYYMMDDHH": (stamped("era5_%Y%m%d%H"), HOURS),
    "YYYYMMDDHHMM": (stamped("%Y%m%d%H%M_fmi"), MINUTES + HOURS),
    "YYMMDDHHMM": (stamped("raa01-ry_10000-%y%m%d%H%M-dwd"), MINUTES),
    "MeteoSwiss": (stamped("AQC%y%j%H%MV_00005.801"), MINUTES),
    "GOES": (stamped("OR_ABI-L1b_G16_s%Y%j%H%M%S%f", 5), MINUTES),
    "phone": (stamped("IMG_%Y%m%d_%H%M%S"), SECONDS + MINUTES + HOURS),
    "ISO": (stamped("%Y-%m-%dT%H-%M-%SZ"), SECONDS + MINUTES + HOURS),
    "screenshot": (stamped("Shot %Y-%m-%d at %H.%M.%S"), SECONDS + MINUTES),
    "microseconds": (stamped("%Y%m%d-%H%M%S.%f"), FAST),
    "epoch": (since("{:.0f}", 1), SECONDS + MINUTES),
    "epoch ms": (since("{:.0f}", 1e-3), FAST),
    "epoch decimal": (since("{:.6f}", 1), FAST),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_carry_is_no_gap_and_a_missing_time_is_one(kind):
    name, intervals = KINDS[kind]
    rng = random.Random(kind)
    carries = [(2026, 3, 1, 12, 1), (2026, 3, 1, 13), (2026, 7, 15), (2026, 3, 1), (2024, 3, 1), (2027, 1, 1)]
    for _ in range(20):
        interval, count = rng.choice(intervals), rng.randint(7, 14)
        start = datetime(*rng.choice(carries)) - timedelta(seconds=interval * rng.randint(1, count - 1))
        missing = rng.choice([None, rng.randint(1, count - 2)])
        moments = [moment for moment in range(count) if moment != missing]
        jitter = 0.05 * (interval < 1)
        names = [name(start + timedelta(seconds=interval * (at + rng.uniform(0, jitter)))) for at in moments]
        (clip,) = clips_named(names)
        assert [clip.frame_name(place) for place in range(len(clip))] == names
        assert (clip.timeline.moments, clip.timeline.unclear) == (moments, []), names
        assert clip.timeline.breaks == ([missing] if missing else [])


@pytest.mark.parametrize(
    ("layout", "steps"),
    [
        ("f{}", [1, 2, 5]),
        ("frame-{:04d}", [1]),
        ("run2_{:06d}_cam1", [1]),
        ("t_{:g}s", [0.1, 0.25, 0.5, 0.002]),
        ("x={:.3f}", [0.001, 0.125, 0.5, 2.5]),
        ("t_{:.2e}", [0.001, 0.25]),
    ],
)
def test_a_number_missing_from_an_even_series_is_a_gap(layout, steps):
    rng = random.Random(layout)
    for _ in range(25):
        step, count = rng.choice(steps), rng.randint(7, 30)
        first = rng.choice([0, 1, 95]) if step in (1, 2, 5) else rng.choice([0, 1, -4]) * (layout != "t_{:.2e}")
        missing = rng.choice([None, rng.randint(1, count - 2)])
        moments = [moment for moment in range(count) if moment != missing]
        names = [layout.format((first + moment) * step) for moment in moments]
        (clip,) = clips_named(names)
        assert [clip.frame_name(place) for place in range(len(clip))] == names
        assert (clip.timeline.moments, clip.timeline.unclear) == (moments, []), names
