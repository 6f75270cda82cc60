"""Scenes from the laboratory and the weather, whose motion is known. Each gives T x H x W uint8 frames."""

import cv2
import numpy as np


def spots(places, heights, side, sigma):
    across, down = (np.exp(-((np.arange(side) - places[:, [axis]]) ** 2) / (2 * sigma**2)) for axis in (0, 1))
    return (down * np.reshape(heights, (-1, 1))).T @ across


def recorded(light, noise=0.01, seed=0):
    light = np.asarray(light)
    return np.rint(255 * (light + np.random.default_rng(seed).normal(0, noise, light.shape)).clip(0, 1)).astype(
        np.uint8
    )


def smooth_noise(side, sigma, seed=0):
    """With a mean of 0 and a deviation of 1."""
    field = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(side, side)), (0, 0), sigma)
    return (field - field.mean()) / field.std()


def particles(shifts, side=96, seed=0, density=0.04, sigma=1.0):
    """Their light, at these shifts to the right."""
    rng, extent = np.random.default_rng(seed), side + 2 * (margin := max(map(abs, shifts)) + 4)
    places = rng.uniform(-margin, side + margin, (int(density * extent**2), 2))
    heights = rng.uniform(0.3, 0.8, len(places))
    return np.stack([spots(places + np.array([shift, 0]), heights, side, sigma) for shift in shifts])


def rain(shifts, side=160):
    """Three cells on an empty map."""
    places = np.array([[0.2, 0.25], [0.7, 0.35], [0.4, 0.75]]) * side
    return recorded([spots(places + np.array([shift, 0]), [0.9, 0.6, 0.7], side, 7) for shift in shifts], noise=0)


def cell(shifts, side=128):
    """A textured disc of 28 px on an empty field, and where it is."""
    y, x = np.indices((side, side))
    disc = np.hypot(x - side / 3, y - side / 2) < 14
    light = [np.roll(disc * (0.5 + 0.15 * smooth_noise(side, 1.5)), shift, axis=1) for shift in shifts]
    return recorded(np.add(light, 0.05), 0.004), np.stack([np.roll(disc, shift, axis=1) for shift in shifts])


def beads(count, seed=0):
    """25 of them in random steps of 2.5 px, and their T x 25 x 2 places."""
    steps = np.random.default_rng(seed).normal(0, 2.5, (count, 25, 2))
    places = np.mgrid[40:220:36, 40:220:36].reshape(2, -1).T + steps.cumsum(axis=0)
    return recorded([0.05 + spots(each, np.full(25, 0.7), 224, 2) for each in places]), places


def dim_stack(count, photons, sigma=3, side=128, seed=0):
    """Counts of photons from a scene that jitters rigidly by about 1 px, and its T x 2 displacements."""
    rng = np.random.default_rng(seed)
    places, shifts = rng.uniform(-8, side + 8, (side**2 // 150, 2)), rng.normal(0, 1, (count, 2))
    light = np.stack([0.3 + spots(places + shift, np.ones(len(places)), side, sigma) for shift in shifts])
    return rng.poisson(photons * light / light.mean()).astype(np.uint8), shifts - shifts[0]
