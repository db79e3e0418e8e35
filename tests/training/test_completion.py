"""Colours for unseen Gaussians, on a wall that is red on the left, blue on the right, and wider than the view."""

from dataclasses import replace

import numpy as np
import pytest
import synthetic
import torch

from stereosplat.gaussians import SH_C0, Gaussians
from stereosplat.render import render_pixels
from stereosplat.scene import PointCloud
from stereosplat.training.completion import color_unseen_gaussians
from stereosplat.training.views import TrainingView

CAMERA = synthetic.make_camera(60, 40, eye=(0, -3, 0))  # sees the wall for |x| < 1.6
VIEW = TrainingView(CAMERA, torch.zeros(40, 60, 3, dtype=torch.uint8))
RED, GREEN, BLUE = np.eye(3)


def make_wall():
    x, z = (axis.ravel() for axis in np.meshgrid(np.linspace(-4, 4, 161), np.linspace(-0.5, 0.5, 21)))
    colors = np.select([np.abs(x[:, None]) > 2.2, x[:, None] < 0], [GREEN, RED], BLUE)
    points = PointCloud(np.column_stack([x, np.zeros_like(x), z]), (255 * colors).astype(np.uint8))
    return replace(Gaussians.from_points(points, 0.5), sh_rest=torch.full((len(x), 3, 3), 0.01)), x


def get_colors(gaussians):
    return gaussians.sh_dc.cpu().numpy() * SH_C0 + 0.5


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_unseen_gaussians_take_the_nearest_seen_colour_and_the_view_is_unchanged(device):
    wall, x = make_wall()
    wall = wall.to(device)
    expected = render_pixels(wall, CAMERA)
    color_unseen_gaussians(wall, [VIEW], np.random.default_rng(0))
    assert np.abs(get_colors(wall)[x < -2.2] - RED).max() < 0.01
    assert np.abs(get_colors(wall)[x > 2.2] - BLUE).max() < 0.01
    assert not wall.sh_rest[np.abs(x) > 2.2].any()
    assert wall.sh_rest[np.abs(x) < 1.5].all()
    np.testing.assert_allclose(render_pixels(wall, CAMERA), expected, atol=1)


def test_masked_gaussians_are_unseen():
    wall, x = make_wall()
    mask = (torch.arange(60) < 20).expand(40, 60)
    color_unseen_gaussians(wall, [replace(VIEW, mask=mask)], np.random.default_rng(0))
    assert np.abs(get_colors(wall)[x > 0] - RED).max() < 0.01


def test_model_without_seen_gaussians_is_unchanged():
    wall, _ = make_wall()
    color_unseen_gaussians(wall, [replace(VIEW, mask=torch.zeros(40, 60, dtype=torch.bool))], np.random.default_rng(0))
    torch.testing.assert_close(wall.tensors, make_wall()[0].tensors, rtol=0, atol=0)
