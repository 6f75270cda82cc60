import numpy as np
import pytest
import torch

from tacitflow.augment.motions import (
    Motion,
    mapped,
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


@pytest.mark.parametrize("seed", range(20))
def test_a_motion_is_undone_exactly(seed):
    rng = np.random.default_rng(seed)
    creases = tuple(random_crease(SIZE, 0.7, rng) for _ in range(seed % 3))
    motion = Motion(random_homography(SIZE / 2, 10, 1, 80, rng), random_waves(80, 0.3, rng), creases)
    moved = motion.move(GRID)
    assert (moved - GRID).norm(dim=1).mean() > 1
    torch.testing.assert_close(motion.undo(moved), GRID)


@pytest.mark.parametrize("seed", range(20))
def test_travel_spreads_the_view_about_its_middle(seed):
    motion = random_travel(SIZE, 0, np.random.default_rng(seed))
    moved = motion.move(GRID)
    torch.testing.assert_close(motion.undo(moved), GRID)
    torch.testing.assert_close(moved[..., 30, 40], GRID[..., 30, 40])
    assert 1 < moved.std(dim=(2, 3)).prod() / GRID.std(dim=(2, 3)).prod() < 3


@pytest.mark.parametrize("seed", range(10))
def test_eddies_keep_areas_and_are_undone_exactly(seed):
    motion = random_eddies(SIZE, np.random.default_rng(seed))._replace(homography=np.eye(3))
    moved = motion.move(GRID)
    torch.testing.assert_close(motion.undo(moved), GRID)
    assert (moved - GRID).std(dim=(2, 3)).sum() > 0.01
    steps = 1e-6 * torch.eye(2, dtype=GRID.dtype)[..., None, None]
    jacobian = (motion.move(GRID + steps) - moved).permute(2, 3, 0, 1) / 1e-6
    assert (jacobian.det() - 1).abs().max() < 1e-5


def test_a_homography_moves_its_centre_by_the_shift():
    homography = random_homography(np.array([30, 20]), 7, 1, 80, np.random.default_rng(0))
    assert (mapped(homography, GRID) - GRID)[0, :, 20, 30].norm() == pytest.approx(7)


def test_outlines_are_not_empty_and_keep_off_the_border():
    for seed in range(60):
        opacity = outline(48, np.random.default_rng(seed))
        assert opacity.min() == 0
        assert 0.5 < opacity.max() <= 1
        assert opacity[1:-1, 1:-1].sum() == pytest.approx(opacity.sum())
