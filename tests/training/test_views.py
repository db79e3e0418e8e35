"""The resampled copies of a training view."""

from dataclasses import replace

import numpy as np
import pytest
import synthetic
import torch
from PIL import Image

from stereosplat.scene import View
from stereosplat.training.views import TrainingView

SMALL = (90, 60), (301, 200)  # the sizes of the camera and the file
LARGE = (1200, 90), (1200, 90)


def load_view(directory, size, pixels, mask=None):
    file_size = pixels.shape[1::-1]
    view = View("a.png", synthetic.make_camera(*file_size).resize(*size), directory / "a.png", file_size)
    Image.fromarray(pixels).save(view.path)
    if mask is not None:
        view = replace(view, mask_path=directory / "mask.png")
        Image.fromarray(mask).save(view.mask_path)
    return TrainingView.from_view(view, "cpu", None, downscale=True, shift=True)


def make_black_image(size):
    return np.zeros((*size[::-1], 3), np.uint8)


@pytest.mark.parametrize(("size", "file_size"), [SMALL, LARGE])
def test_each_copy_shows_a_point_where_its_camera_projects_it(tmp_path, size, file_size):
    centre = np.array([0.7, 0.45]) * file_size
    y, x = np.indices(file_size[::-1]) + 0.5
    blob = np.round(255 * np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / 128)).astype(np.uint8)
    view = load_view(tmp_path, size, np.dstack([blob] * 3))
    camera = synthetic.make_camera(*file_size)
    point = camera.centre + camera.compute_rays(centre) @ camera.rotation
    copies = view.shifted + view.downscaled
    assert len(copies) == 3
    for copy in copies:
        weights = copy.image[..., 0].numpy()
        assert weights.shape == copy.camera.size[::-1]
        centroid = [np.average(axis + 0.5, weights=weights) for axis in np.indices(weights.shape)[::-1]]
        np.testing.assert_allclose(centroid, copy.camera.project_points(point)[0], atol=0.03)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("size", "file_size"), [SMALL, LARGE])
def test_masked_values_reach_no_valid_pixel(tmp_path, size, file_size, seed):
    mask = np.random.default_rng(seed).random(file_size[::-1]) > 0.0005
    pixels = make_black_image(file_size)
    pixels[~mask] = 255
    view = load_view(tmp_path, size, pixels, mask)
    for copy in view.shifted + view.downscaled:
        assert copy.image.any() and copy.mask.any()
        assert not copy.image[copy.mask].any()


def test_image_at_its_files_resolution_is_not_shifted(tmp_path):
    view = load_view(tmp_path, (90, 60), make_black_image((100, 67)))
    assert view.select_shift(1) is view


def test_shifts_cycle_through_four_pixel_grids(tmp_path):
    view = load_view(tmp_path, SMALL[0], make_black_image(SMALL[1]))
    cameras = [view.select_shift(epoch).camera for epoch in range(5)]
    assert len({(camera.cx, camera.cy) for camera in cameras[:4]}) == 4
    assert cameras[0] is cameras[4] is view.camera


def test_resolution_rises_to_the_full_size(tmp_path):
    view = load_view(tmp_path, LARGE[0], make_black_image(LARGE[1]))
    widths = [view.select_resolution(progress).camera.width for progress in (0, 0.5, 0.999, 1, 1.6)]
    assert widths == [424, 600, 849, 1200, 1200]


@pytest.mark.parametrize(("size", "file_size"), [SMALL, LARGE])
def test_gains_are_removed_from_every_copy(tmp_path, size, file_size):
    view = load_view(tmp_path, size, make_black_image(file_size) + 255).remove_gains(np.full(3, 2.0))
    for copy in (view, *view.shifted, *view.downscaled):
        assert torch.all(copy.image == 188)  # the sRGB code of half the light
        assert copy.is_clipped.all()
