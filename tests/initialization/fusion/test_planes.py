import numpy as np
import pytest

from stereosplat.initialization.fusion import planes
from stereosplat.initialization.fusion.planes import PlaneFitConfig, fit_plane_depths

CONFIG = PlaneFitConfig(occlusion_penalty=2.0)
Y, X = np.mgrid[:130, :200]
EVERYWHERE = np.ones(X.shape, bool)
GRAY = np.full((*X.shape, 3), 10, np.float32)


def make_plane_depth(seed):
    slope_x, slope_y = np.random.default_rng(seed).uniform(-0.4, 0.4, 2) / 200
    return (4 / (1 + slope_x * X + slope_y * Y)).astype(np.float32)


def sample_sparsely(depth, fraction):
    return np.where(np.random.default_rng(0).random(depth.shape) < fraction, depth, np.nan)


@pytest.mark.parametrize("seed", range(4))
def test_slanted_plane_is_recovered_behind_a_larger_number_of_fattened_samples(seed):
    truth = make_plane_depth(seed)
    radius = np.hypot(X - 100, Y - 65)
    depth = sample_sparsely(truth * np.random.default_rng(seed).normal(1, 0.003, X.shape), 0.1)
    depth[radius < 24] = 2  # an object, and a ring of the wall at its depth
    is_wall = radius > 18
    fitted = fit_plane_depths(GRAY, is_wall.astype(int), depth, EVERYWHERE, CONFIG)
    assert np.isnan(fitted[~is_wall]).all()
    assert np.mean(np.abs(fitted / truth - 1)[is_wall & (radius < 24)] < 0.01) > 0.9
    assert np.mean(np.abs(fitted / truth - 1)[is_wall] < 0.01) > 0.95


def test_regions_of_different_colors_keep_their_own_planes():
    is_left = X < 100
    truth = np.where(is_left, make_plane_depth(0) / 2, make_plane_depth(1))
    colors = GRAY + 3 * is_left[..., None]
    fitted = fit_plane_depths(colors, 1 + is_left, sample_sparsely(truth, 0.05), EVERYWHERE, CONFIG)
    assert np.mean(np.abs(fitted / truth - 1) < 0.01) > 0.98


@pytest.mark.parametrize(("min_adjacent_inliers", "expected"), [(0, True), (4, False)])
def test_plane_extends_across_another_surface_only_without_the_adjacency_check(min_adjacent_inliers, expected):
    is_between = (Y >= 50) & (Y < 90)
    depth = np.where(Y < 50, np.nan, np.where(is_between, 10, 2))
    config = PlaneFitConfig(0.5, min_adjacent_inliers)
    fitted = fit_plane_depths(GRAY + 5 * is_between[..., None], EVERYWHERE.astype(int), depth, Y < 40, config)
    assert (fitted < 3).any() == expected


def test_only_requested_pixels_get_a_depth():
    depth = sample_sparsely(make_plane_depth(0), 0.05)
    is_requested = np.hypot(X - 50, Y - 50) < 20
    fitted = fit_plane_depths(GRAY, EVERYWHERE.astype(int), depth, is_requested, CONFIG)
    np.testing.assert_array_equal(np.isfinite(fitted), is_requested)


@pytest.mark.parametrize("case", ["no samples", "no regions", "no requests", "random depths"])
def test_no_plane_without_support(case):
    depth = make_plane_depth(0) * (np.nan if case == "no samples" else 1)
    if case == "random depths":
        depth = np.exp(np.random.default_rng(0).uniform(0, 4, X.shape))
    labels = np.full(X.shape, int(case != "no regions"))
    fitted = fit_plane_depths(GRAY, labels, depth, EVERYWHERE & (case != "no requests"), CONFIG)
    assert np.isfinite(fitted).mean() < 0.01


def test_samples_are_drawn_in_proportion_to_their_bilateral_weights():
    cell = np.array([[0.5, 0.5, 10, 10, 10]], np.float32)
    # At the cell; at the support radius; one sigma away in colour, in the region and outside it; far away in colour.
    offsets = [[0, 0, 0, 0, 0], [0.15, 0, 0, 0, 0], [0, 0, 1.5, 0, 0], [0, 0, 0, 0.5, 0], [0, 0, 0, 0, 9]]
    samples = (cell + offsets).astype(np.float32).T.copy()
    [drawn] = planes._draw_samples(cell, np.array([1]), samples, np.array([1, 1, 1, 2, 1]))
    expected = np.array([1, 0.25, np.exp(-1), np.exp(-1), 0])
    np.testing.assert_allclose(np.bincount(drawn, minlength=5) / len(drawn), expected / expected.sum(), atol=0.02)
