import numpy as np
import pytest
import torch

from tacitflow.augment.draws import uploaded
from tacitflow.augment.motions import (
    Motion,
    moved,
    moved_on_host,
    random_crease,
    random_eddies,
    random_homography,
    random_travel,
    random_waves,
)
from tacitflow.augment.outlines import outline
from tacitflow.ops.image.warp import pixel_grid

SIZE = np.array([80, 60])
GRID = pixel_grid(torch.empty(60, 80, dtype=torch.float64))


def move(motion, points):
    return moved(uploaded([motion.maps()], points)[0], points)


def undo(motion, points):
    return moved(uploaded([motion.maps()], points)[1], points)


@pytest.mark.parametrize("seed", range(20))
def test_a_motion_is_undone_exactly(seed):
    rng = np.random.default_rng(seed)
    creases = tuple(random_crease(SIZE, 0.7, rng) for _ in range(seed % 3))
    motion = Motion(random_homography(SIZE / 2, 10, 1, 80, rng), random_waves(80, 0.3, rng), creases)
    later = move(motion, GRID)
    assert (later - GRID).norm(dim=1).mean() > 1
    torch.testing.assert_close(undo(motion, later), GRID)


@pytest.mark.parametrize("seed", range(20))
def test_travel_spreads_the_view_about_its_middle(seed):
    motion = random_travel(SIZE, 0, np.random.default_rng(seed))
    later = move(motion, GRID)
    torch.testing.assert_close(undo(motion, later), GRID)
    torch.testing.assert_close(later[..., 30, 40], GRID[..., 30, 40])
    assert 1 < later.std(dim=(2, 3)).prod() / GRID.std(dim=(2, 3)).prod() < 3


@pytest.mark.parametrize("seed", range(10))
def test_eddies_keep_areas_and_are_undone_exactly(seed):
    motion = random_eddies(SIZE, np.random.default_rng(seed))._replace(homography=np.eye(3))
    later = move(motion, GRID)
    torch.testing.assert_close(undo(motion, later), GRID)
    assert (later - GRID).std(dim=(2, 3)).sum() > 0.01
    steps = 1e-6 * torch.eye(2, dtype=GRID.dtype)[..., None, None]
    jacobian = (move(motion, GRID + steps) - later).permute(2, 3, 0, 1) / 1e-6
    assert (jacobian.det() - 1).abs().max() < 1e-5


def test_a_homography_moves_its_centre_by_the_shift():
    homography = random_homography(np.array([30, 20]), 7, 1, 80, np.random.default_rng(0))
    assert (move(Motion(homography), GRID) - GRID)[0, :, 20, 30].norm() == pytest.approx(7)


def test_a_motion_is_the_same_on_the_host_and_when_it_is_padded():
    rng = np.random.default_rng(0)
    motion = Motion(random_homography(SIZE / 2, 10, 1, 80, rng), random_waves(80, 0.3, rng))
    np.testing.assert_allclose(moved_on_host(motion, GRID[0, :, 7].numpy()), move(motion, GRID)[0, :, 7])
    torch.testing.assert_close(move(motion.padded(2, 6), GRID), move(motion, GRID))


def test_outlines_are_not_empty_and_keep_off_the_border():
    for seed in range(60):
        opacity = outline(48, np.random.default_rng(seed)) / 255
        assert opacity.min() == 0
        assert 0.5 < opacity.max() <= 1
        assert opacity[1:-1, 1:-1].sum() == pytest.approx(opacity.sum())
