"""Particle images in a known vortex flow, drawn by other code than the specks that training sees."""

import numpy as np

SIDE = 256
DENSITY = 0.03  # particles a pixel
RADIUS = 0.9  # px; the deviation of a particle's spot
MARGIN = 48  # px round the frame, from which particles drift in
VORTICES = ((80, 90, 36, 5.0), (180, 160, 44, -6.0), (70, 200, 24, 3.0))  # x, y, core radius, peak speed
DRIFT = np.array([0.7, -0.3])
PHOTONS = 30  # at the peak of a bright particle, in the first noisy frame
BLEACHING = 0.97  # what is left of the brightness after each frame


def velocity(points: np.ndarray) -> np.ndarray:
    """In px a frame, at ... x 2 points."""
    total = np.zeros_like(points) + DRIFT
    for x, y, core, peak in VORTICES:
        offset = (points - (x, y)) / core
        total += peak * np.exp((1 - np.square(offset).sum(-1, keepdims=True)) / 2) * offset[..., ::-1] * (-1, 1)
    return total


def advance(points: np.ndarray, substeps: int = 8) -> np.ndarray:
    for _ in range(substeps):
        points = points + velocity(points + velocity(points) / (2 * substeps)) / substeps
    return points


def true_flow() -> np.ndarray:
    grid = np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE)), axis=-1).astype(float)
    return advance(grid) - grid


def frames(count: int, noisy: bool, seed: int) -> np.ndarray:
    """T x H x W uint16, of which 12 bits are used."""
    rng, extent = np.random.default_rng(seed), SIDE + 2 * MARGIN
    points = rng.uniform(-MARGIN, SIDE + MARGIN, (int(DENSITY * extent**2), 2))
    brightness, images = rng.uniform(0.3, 1, len(points)), []
    for number in range(count):
        along_x, along_y = np.exp(-0.5 * ((np.arange(SIDE) - points.T[..., None]) / RADIUS).clip(-9, 9) ** 2)
        image = (brightness[:, None] * along_y).T @ along_x
        if noisy:
            image = rng.poisson(PHOTONS * (BLEACHING**number * image + 0.1)) / PHOTONS
        images.append((100 + 1200 * image).clip(0, 4095).astype(np.uint16))
        points = (advance(points) + MARGIN) % extent - MARGIN
    return np.stack(images)
