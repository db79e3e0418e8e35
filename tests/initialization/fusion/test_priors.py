"""The priors in a world of axis-aligned rectangles, whose depths are exact."""

from types import SimpleNamespace

import numpy as np
import pytest
from initialization_helpers import make_gray_points
from scipy.ndimage import maximum_filter, minimum_filter

from stereosplat.geometry import Camera
from stereosplat.initialization.fusion.fuse import fuse_depth_maps
from stereosplat.initialization.fusion.planes import fit_plane_depths
from stereosplat.initialization.fusion.status import DepthStatus

BLUE, GREEN, BEIGE = (150, 190, 240), (60, 120, 100), (200, 180, 140)
TEXTURED = None
CAMERAS = [
    Camera.from_look_at(np.array([x, 0, z]), np.array([0, 4, 0]), (160, 120), 60)
    for x, z in [(0, 0), (-0.5, 0.1), (0.5, -0.1), (-0.25, -0.3), (0.25, 0.3)]
]
# Each is (y, x range, z range, colour). The cameras look along y.
WALL = (4, (-9, 9), (-9, 9), GREEN)
POSTERS = [(3.99, (x, x + 0.4), (z, z + 0.4), TEXTURED) for x in (-1.8, -1, 0.8, 1.6) for z in (-1.2, -0.2, 0.8)]
PANEL = (2, (-0.2, 0.2), (-0.2, 0.2), TEXTURED)
FENCE = (3, (-9, 9), (-9, -0.1), TEXTURED)
TOWER = (2.9, (-1.2, -0.7), (-9, 9), TEXTURED)
HILL = (30, (-90, 90), (-90, 2), TEXTURED)


def render_view(camera, rectangles):
    """Return the image and true depth, and the depth of an ideal window matcher: the nearest edge's within reach."""
    rays = camera.unproject_depth(np.ones((120, 160))) - camera.centre
    image = np.full((120, 160, 3), BLUE, np.uint8)
    depth = np.full((120, 160), np.inf)
    is_textured = np.zeros((120, 160), bool)
    for y, x_range, z_range, color in rectangles:
        distance = (y - camera.centre[1]) / rays[..., 1]
        x, _, z = np.moveaxis(camera.centre + rays * distance[..., None], -1, 0)
        is_hit = (distance < depth) & (x > x_range[0]) & (x < x_range[1]) & (z > z_range[0]) & (z < z_range[1])
        depth[is_hit] = distance[is_hit]
        image[is_hit] = color or np.random.default_rng(0).integers(0, 120, (is_hit.sum(), 3))
        is_textured[is_hit] = color is TEXTURED
    is_silhouette = maximum_filter(depth, 3) > 1.1 * depth
    nearest = minimum_filter(np.where(is_textured | is_silhouette, depth, np.inf), 13)
    stereo = np.where(is_textured, depth, np.where(np.isfinite(nearest), np.minimum(nearest, depth), np.nan))
    return image, depth, stereo.astype(np.float32), ~maximum_filter(is_textured, 7)


def fuse_world(rectangles, *, use_priors=True, mask=True, is_exact=False, hole=np.s_[:0]):
    images, depths, stereo_depths, is_plain = zip(*(render_view(camera, rectangles) for camera in CAMERAS))
    if is_exact:
        stereo_depths = [np.where(np.isfinite(depth), depth, np.nan).astype(np.float32) for depth in depths]
    stereo_depths[0][hole] = np.nan
    points = CAMERAS[0].unproject_depth(stereo_depths[0])[::9, ::9].reshape(-1, 3)
    sfm_points = make_gray_points(points[np.isfinite(points).all(axis=1)])
    masks = [np.broadcast_to(mask, (120, 160)).copy() for _ in CAMERAS]
    result = fuse_depth_maps(CAMERAS, images, masks, sfm_points, stereo_depths, {}, 20_000, use_priors=use_priors)
    return SimpleNamespace(
        fused=result.depths[0],
        true=depths[0],
        stereo=stereo_depths[0],
        is_plain=is_plain[0],
        is_measured=result.verdicts["stereo"][0] == DepthStatus.KEPT,
    )


def compute_accuracy(view, pixels):
    assert pixels.sum() > 100
    return np.mean(np.abs(view.fused[pixels] / view.true[pixels] - 1) < 0.03)


@pytest.mark.parametrize("use_priors", [False, True])
def test_plain_wall_beside_a_foreground_object_is_moved_back_only_by_the_priors(use_priors):
    view = fuse_world([WALL, *POSTERS, PANEL], use_priors=use_priors)
    is_fattened = view.is_plain & (view.stereo < 3)
    accuracy = compute_accuracy(view, is_fattened)
    assert accuracy > 0.8 if use_priors else accuracy < 0.3
    assert compute_accuracy(view, view.true < 3) > 0.9
    if use_priors:
        assert compute_accuracy(view, view.is_plain) > 0.95
        assert view.is_measured[is_fattened].mean() < 0.2


def test_plane_of_one_view_does_not_replace_a_depth_that_the_others_measured(monkeypatch):
    world = [WALL, *POSTERS, (2, (-0.3, 0.3), (-0.3, 0.3), BEIGE)]
    true_depth = render_view(CAMERAS[0], world)[1]

    def fit_wall_in_first_view(colors, labels, depth, is_requested, config):
        if np.nanmax(np.abs(depth - true_depth)) < 1e-3:
            return np.where(is_requested, np.float32(4), np.nan)
        return fit_plane_depths(colors, labels, depth, is_requested, config)

    monkeypatch.setattr("stereosplat.initialization.fusion.priors.fit_plane_depths", fit_wall_in_first_view)
    view = fuse_world(world, is_exact=True)
    assert compute_accuracy(view, view.is_measured & (view.true < 3)) == 1
    assert view.is_measured[view.true < 3].mean() > 0.8


def test_textured_hole_continues_the_plane_around_it():
    slanted = [(3 + step / 40, (step / 10 - 2, step / 10 - 1.8), (-9, 9), TEXTURED) for step in range(40)]
    hole = np.s_[40:80, 50:110]
    with_priors, without_priors = (
        fuse_world([HILL, *slanted], use_priors=flag, is_exact=True, hole=hole) for flag in (True, False)
    )
    errors = [np.abs(view.fused / view.true - 1)[hole].mean() for view in (with_priors, without_priors)]
    assert errors[0] < 0.01
    assert errors[0] < 0.5 * errors[1]


def test_sky_beside_a_near_tower_is_put_beyond_the_hills():
    with_priors, without_priors = (fuse_world([FENCE, TOWER, HILL], use_priors=flag) for flag in (True, False))
    is_sky = np.isinf(with_priors.true) & with_priors.is_plain
    assert np.mean(with_priors.fused[is_sky] > 50) > 0.95
    assert np.mean(without_priors.fused[is_sky] > 50) < 0.1


@pytest.mark.parametrize(
    "world",
    [
        pytest.param([FENCE, TOWER, HILL, (2.8, (0.2, 1.2), (-1, 0.1), BLUE)], id="wall below the horizon"),
        pytest.param([FENCE, TOWER, HILL, (2.8, (0.2, 1.2), (0.3, 0.8), (40, 90, 200))], id="sign of another blue"),
        pytest.param([FENCE, TOWER, (3.1, (-9, 9), (-9, 9), BEIGE), (2.8, (0.2, 1.2), (0.3, 0.8), BLUE)], id="indoors"),
    ],
)
def test_blue_surface_is_not_taken_for_sky(world):
    view = fuse_world(world)
    is_blue = view.is_plain & (view.true < 2.85)
    assert is_blue.sum() > 100
    assert np.median(view.fused[is_blue]) < 4


def test_masked_pixels_get_no_prior():
    mask = np.arange(160) < 120
    view = fuse_world([WALL, *POSTERS, PANEL], mask=mask)
    np.testing.assert_array_equal(np.isfinite(view.fused), np.broadcast_to(mask, (120, 160)))
