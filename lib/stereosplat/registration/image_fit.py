"""Measure whether a model's renders line up with posed images.

Each view is rendered once, with depth. The rendered surface points are then projected into the image under other
transforms, and the band-pass colours are correlated (direct image alignment).
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.ply import SH_C0
from stereosplat.geometry import Camera, FloatArray
from stereosplat.registration.point_fit import MAX_QUERY_POINTS, sample_points
from stereosplat.registration.refinement import Refinement, refine_transform
from stereosplat.render import compute_ray_sums
from stereosplat.render.image_formation import NEAR_PLANE
from stereosplat.stereo.rendering import scale_to_metres

IMAGE_SIDE_PX = 96  # every image is resampled to a square
_SIGMAS_PX = 6, 3, 1.5, 0.75  # of the levels
_BAND_RATIO = 3  # a band is the difference of the blurs by sigma and by this multiple of it
_SHIFT_SIGMA_PX = 1.5
_SHIFT_PX = 6
_MIN_CORRELATION = 0.1  # unrelated images rarely reach it
_OVERFITTING_GAIN = 0.2
_MEDIAN_DISTANCE_M = 2.0  # keeps the model beyond the near plane, whatever its units
_EPSILON = 1e-6


class ImageFit:
    """A model's renders from `cameras`, and their `images` [V, 3, S, S] in [0, 1], with S = IMAGE_SIDE_PX."""

    def __init__(self, gaussians: Gaussians, cameras: list[Camera], images: FloatArray, camera_tree: KDTree) -> None:
        median_distance = np.median(camera_tree.query(sample_points(gaussians.means.numpy(), MAX_QUERY_POINTS))[0])
        metres_per_unit = _MEDIAN_DISTANCE_M / (float(median_distance) or 1)
        renders = [_render_surface(gaussians, camera, metres_per_unit) for camera in cameras]
        self._colors, self._points = map(np.array, zip(*renders))
        self._projections = torch.tensor(np.array([each.intrinsics @ each.cam_from_world[:3] for each in cameras]))
        self._images = images
        self._camera_tree = camera_tree

    def measure_fit(self) -> float:
        """Return the fraction of renders that correlate better with their image than with eight shifted copies."""
        points, correlate = self._build_level(_SHIFT_SIGMA_PX)
        shifts = product((0, -_SHIFT_PX, _SHIFT_PX), repeat=2)
        unshifted, *shifted = (correlate(points, shift) for shift in shifts)
        return (unshifted > torch.stack(shifted).amax(dim=0).clamp(min=_MIN_CORRELATION)).double().mean().item()

    def refine_transform(self) -> Refinement:
        """Search for the transform that maximizes the mean correlation."""
        return refine_transform(list(map(self._build_level, _SIGMAS_PX)), self._camera_tree, _OVERFITTING_GAIN)

    def _build_level(self, sigma_px: float) -> tuple[Tensor, Callable[..., Tensor]]:
        """Return the sampled surface points [V, P, 3], and the function from them to each view's correlation [V]."""
        stride = max(2, int(sigma_px))
        samples = slice(stride // 2, None, stride)
        images = _apply_band_pass(self._images, sigma_px)
        colors = functional.normalize(_apply_band_pass(self._colors, sigma_px)[..., samples, samples].flatten(1))

        def correlate(points: Tensor, shift_px: tuple[int, ...] = (0, 0)) -> Tensor:
            projected = points @ self._projections[..., :3].mT + self._projections[:, None, :, 3]
            pixels = projected[..., :2] / projected[..., 2:].clamp(min=_EPSILON) + torch.tensor(shift_px)
            sampled = functional.grid_sample(images, 2 * pixels[:, None] / IMAGE_SIDE_PX - 1, align_corners=False)
            return (functional.normalize(sampled.flatten(1)) * colors).sum(dim=1)

        return torch.tensor(self._points[:, samples, samples]).flatten(1, 2), correlate


def _render_surface(gaussians: Gaussians, camera: Camera, metres_per_unit: float) -> tuple[FloatArray, FloatArray]:
    """Return the diffuse colour [3, H, W] and the world position [H, W, 3] of each pixel."""
    gaussians, metric_camera = scale_to_metres(gaussians, camera, metres_per_unit)
    depth_row = torch.tensor(metric_camera.cam_from_world[2], dtype=torch.float32)
    inverse_depths = 1 / (gaussians.means @ depth_row[:3] + depth_row[3]).clamp(min=NEAR_PLANE)
    colors = (gaussians.sh_dc * SH_C0 + 0.5).clamp(min=0)
    values = torch.column_stack([colors, inverse_depths, torch.ones_like(inverse_depths)])
    sums = compute_ray_sums(gaussians, metric_camera, values)[0].double().numpy()
    alpha = sums[4]
    # Compositing over the means keeps the holes of a sparse model from dominating the correlation.
    filled = sums[:4] + (1 - alpha) * sums[:4].sum(axis=(1, 2), keepdims=True) / (alpha.sum() + _EPSILON)
    return filled[:3], camera.unproject_depth(1 / np.maximum(filled[3], _EPSILON) / metres_per_unit)


def _apply_band_pass(images: FloatArray, sigma_px: float) -> Tensor:
    blur = partial(gaussian_filter, images, axes=(-2, -1))
    return torch.tensor(blur(sigma_px) - blur(_BAND_RATIO * sigma_px))
