"""Generated textures, as H x W x 3 uint8."""

import cv2
import numpy as np


def dead_leaves(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Overlapping discs of all sizes, which have the edges and the scale invariance of natural images."""
    count = width * height // 40
    radii = np.sort(np.minimum(2 / np.sqrt(rng.uniform(1e-4, 1, count)), min(width, height) / 2))[::-1]
    centres = rng.uniform(0, (width, height), (count, 2))
    tint = rng.uniform(60, 195, 3)
    colours = (tint + rng.normal(0, 45, (count, 1)) + rng.normal(0, 25, (count, 3))).clip(0, 255)
    canvas = np.full((height, width, 3), tint, np.uint8)
    discs = zip(centres.astype(int).tolist(), radii.astype(int).tolist(), colours.tolist(), strict=True)
    for centre, radius, colour in discs:
        cv2.circle(canvas, centre, radius, colour, cv2.FILLED)
    return cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.6, 1.2))


def mixed_texture(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Regions as real pictures have them: busy or bare, grainy, streaked or striped, with shading and thin lines."""
    canvas = _material(rng, width, height)
    for _ in range(rng.integers(4)):
        region = np.zeros((height, width), np.uint8)
        corners = rng.uniform(-0.3, 1.3, (rng.integers(3, 6), 2)) * (width, height)
        cv2.fillConvexPoly(region, cv2.convexHull(corners.astype(np.int32)), (255,), cv2.LINE_AA)
        canvas += region[..., None] / np.float32(255) * (_material(rng, width, height) - canvas)
    canvas *= np.exp(rng.uniform(0, 0.4) * _blotches(rng, width, height, rng.uniform(25, 100)))[..., None]
    picture = canvas.clip(0, 255).astype(np.uint8)
    for _ in range(rng.integers(6)):
        start, end = (rng.uniform(-0.2, 1.2, (2, 2)) * (width, height)).astype(int).tolist()
        cv2.line(picture, start, end, _colour(rng).tolist(), int(rng.integers(1, 5)), cv2.LINE_AA)
    return cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.4, 0.9))


def specks(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Grey particles, as a microscope or a laser sheet shows them: mostly bright on dark."""
    radius = np.exp(rng.uniform(-0.4, 1))
    lit = rng.random((height, width)) < np.exp(rng.uniform(-4.3, -2.7)) / radius**2
    light = cv2.GaussianBlur(lit * rng.uniform(0.2, 1, lit.shape), (0, 0), radius) * 2 * np.pi * radius**2
    grey = (rng.uniform(80, 220) * (light + rng.uniform(0.02, 0.3))).clip(0, 255).astype(np.uint8)
    return np.dstack([grey if rng.random() < 0.8 else 255 - grey] * 3)


def _material(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """A pattern of any contrast around one colour, as float32."""
    kind = rng.choice(["leaves", "grain", "boxes", "stripes"], p=[0.3, 0.4, 0.22, 0.08])
    if kind == "leaves":
        zoom = rng.uniform(1, 3, 2)
        small = dead_leaves(rng, int(width / zoom[0]), int(height / zoom[1]))
        pattern = cv2.resize(small, (width, height)).astype(np.float32) / 50
    elif kind == "boxes":
        pattern = np.zeros((height, width, 3), np.float32)
        for extent in np.sort(4 / rng.uniform(0.05, 1, rng.integers(10, 150)))[::-1]:
            corner, sides = rng.uniform(-10, (width, height)), extent * np.exp(rng.normal(0, 0.6, 2))
            shade = rng.normal() + rng.normal(0, 0.3, 3)
            cv2.rectangle(pattern, (*map(int, corner), *map(int, sides + 1)), shade.tolist(), cv2.FILLED)
    elif kind == "stripes":
        wave = rng.normal(0, 0.4, 2)
        phase = np.add.outer(wave[0] * np.arange(height), wave[1] * np.arange(width))
        pattern = np.sin(phase + rng.uniform(0, 2) * _blotches(rng, width, height, 40), dtype=np.float32)[..., None]
    else:
        roughness, stretch = rng.uniform(0, 1), np.exp(rng.normal(0, 0.6))
        octaves = (size**roughness * _blotches(rng, width, height, size, stretch) for size in (1.5, 3, 6, 12, 24))
        pattern = (np.sum(list(octaves), axis=0) / 24**roughness)[..., None] * rng.normal(1, 0.2, 3)
    contrast = 60 * rng.uniform(0.1, 1) ** 2
    grain = rng.uniform(0, 3) * _blotches(rng, width, height, rng.uniform(1.5, 5))[..., None]
    return (_colour(rng) + contrast * (pattern - cv2.mean(pattern)[0]) + grain).astype(np.float32)


def _colour(rng: np.random.Generator) -> np.ndarray:
    return (rng.uniform(25, 220) * rng.normal(1, 0.15, 3)).clip(0, 255)


def _blotches(rng: np.random.Generator, width: int, height: int, size: float, stretch: float = 1) -> np.ndarray:
    """H x W smooth noise of about unit deviation, whose bumps are `size` px across."""
    shape = (int(height * min(stretch / size, 1)) + 2, int(width * min(1 / stretch / size, 1)) + 2)
    return cv2.resize(rng.standard_normal(shape, np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
