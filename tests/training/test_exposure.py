"""Exposure compensation, on ray-traced images with known gains."""

import numpy as np
import pytest
import torch

from stereosplat.datasets.synthetic import generate_cameras
from stereosplat.scene import PointCloud
from stereosplat.training import exposure
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.loss import resolve_target
from stereosplat.training.trainer import Trainer
from stereosplat.training.views import TrainingView
from stereosplat.training.vr import VrConfig

CAMERAS = generate_cameras(8, (120, 80))
# A warm cast grows along the capture, while the exposure alternates.
GAINS = np.exp2(np.resize([0.6, -0.6], 8)[:, None] + np.outer(np.linspace(-1, 1, 8), [0.3, 0, -0.3]))
GAINS /= GAINS.mean(axis=0)


@pytest.fixture(scope="module")
def images(tracer):
    return [torch.tensor(tracer.render_image(camera)) for camera in CAMERAS]


@pytest.fixture(scope="module")
def depths(tracer):
    return [tracer.render_depth(camera).clip(max=50) for camera in CAMERAS]


def apply_gains(images, gains):
    return [exposure.remove_gains(image, 1 / view_gains) for image, view_gains in zip(images, gains)]


def estimate_gains(images, depths, mask=None):
    views = zip(CAMERAS, images, [mask] * len(images), depths)
    return exposure.estimate_gains([exposure.ColorSamples.from_view(*view) for view in views])


def test_gain_is_applied_in_linear_light():
    pixels = torch.tensor([[255, 188, 10]], dtype=torch.uint8)
    assert exposure.remove_gains(pixels, np.array([2, 0.25, 2])).tolist() == [[188, 255, 5]]


def test_constant_exposure_is_not_compensated(images, depths):
    assert estimate_gains(images, depths) is None


def test_views_without_any_depth_are_not_compensated(images):
    assert estimate_gains(apply_gains(images, GAINS), [None] * len(images)) is None


@pytest.mark.parametrize("depth_stride", [1, 3])
def test_gains_are_recovered_with_mean_one(images, depths, depth_stride):
    depths = [None if index % depth_stride else depth for index, depth in enumerate(depths)]
    np.testing.assert_allclose(estimate_gains(apply_gains(images, GAINS), depths), GAINS, rtol=0.04)


def test_one_dark_image_barely_moves_the_gauge(images, depths):
    gains = np.ones((8, 3))
    gains[3] = 1 / 8
    np.testing.assert_allclose(estimate_gains(apply_gains(images, gains), depths), gains, rtol=0.1)


def test_masked_pixels_do_not_change_the_gains(images, depths):
    mask = (torch.arange(120) > 30).expand(80, 120)
    drifting_images = apply_gains(images, GAINS)
    expected = estimate_gains(drifting_images, depths, mask)
    masked_images = [image * mask[..., None] for image in drifting_images]
    masked_depths = [np.where(mask, depth, 1) for depth in depths]
    assert expected is not None
    np.testing.assert_array_equal(estimate_gains(masked_images, masked_depths, mask), expected)


def test_trainer_restores_images_and_point_colors(images, depths):
    drifting_images = apply_gains(images, GAINS)
    views = [
        TrainingView(camera, image, None, DepthSupervision(depth, np.ones(depth.shape, bool)))
        for camera, image, depth in zip(CAMERAS, drifting_images, depths)
    ]
    trainer, _ = Trainer(views, 1.0, VrConfig()).compensate_exposure(PointCloud(np.zeros((0, 3)), np.zeros((0, 3))))
    for view, expected in zip(trainer.views, images):
        assert (view.image.float() - expected)[~view.is_clipped].abs().mean() < 2

    # The second point is behind the camera.
    positions = np.array([CAMERAS[0].unproject_depth(depths[0])[40, 60], CAMERAS[0].centre - CAMERAS[0].rotation[2]])
    samples = [exposure.ColorSamples.from_view(CAMERAS[0], images[0], None, depths[0])]
    points = PointCloud(positions, np.full((2, 3), 255, np.uint8))
    assert exposure.compensate_points(points, samples, np.array([[2, 1, 2]])).colors.tolist() == [[188, 255, 188]] * 2


def test_clipped_value_is_a_lower_bound():
    image = torch.tensor([[[255, 255, 100]] * 2], dtype=torch.uint8)
    gains = np.array([2, 1, 2])
    view = TrainingView(
        CAMERAS[0], exposure.remove_gains(image, gains), None, None, exposure.find_clipped_values(image, gains)
    )
    target = resolve_target(view.get_target(), torch.tensor([[[0.9] * 3, [0.1] * 3]]))
    expected = view.image / 255
    expected[0, 0, 0] = 0.9
    torch.testing.assert_close(target, expected)
