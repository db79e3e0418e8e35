"""The relative exposure of posed views, from the brightness of the SfM points that neighbouring views share."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.ndimage import map_coordinates
from scipy.sparse.linalg import lsqr

from stereosplat.geometry import Camera, FloatArray, find_nearest_cameras
from stereosplat.io import images
from stereosplat.io.images import Mask, Uint8Image

IMAGE_SIDE = 320  # the longest side at which views should be passed
_NEIGHBOUR_COUNT = 6
_MAX_POINTS = 20_000
_MAX_PAIR_POINTS = 200
_MIN_PAIR_POINTS = 10
_MAX_PARALLAX_DEG = 25  # beyond it, view-dependent reflectance would be measured as exposure
_MIN_CORRELATION = 0.8
_SIGN_PERCENTILE = 10
_MIN_LEVEL = 15
_MAX_LEVEL = 250
_PATCH_OFFSETS = np.mgrid[-2:3, -2:3].reshape(2, -1).T * 1.5  # in pixels, [25, 2]
_PRIOR_WEIGHT = 0.2  # of zero exposure, relative to one pair; keeps errors from accumulating along a chain of views
_MIN_EQUALIZED_STOPS = 0.5
_GAMMA = 2.2  # approximates sRGB


def estimate_exposures(
    cameras: list[Camera], grayscales: list[NDArray[np.uint8]], masks: list[Mask | None], points: FloatArray
) -> FloatArray:
    """Return each view's exposure in stops, relative to the mean; NaN for a view that shares too few points.

    The exposures are the least-squares fit to the differences between each view and its nearest ones.

    Args:
        cameras: The views' cameras, at the size of `grayscales`.
        grayscales: Their sRGB luma, each [H, W].
        masks: Their masks, or None.
        points: World positions [N, 3], with no record of which views see them.
    """
    points = points[:: len(points) // _MAX_POINTS + 1]
    neighbours = find_nearest_cameras(cameras, _NEIGHBOUR_COUNT)
    pairs = sorted({(min(i, j), max(i, j)) for i, others in enumerate(neighbours) for j in others})

    def sample_patches(index: int, patches: FloatArray) -> FloatArray:
        levels = grayscales[index].astype(np.float32)
        if (mask := masks[index]) is not None:
            levels[~mask] = np.nan
        pixels, _ = cameras[index].project_points(patches)
        return map_coordinates(levels, np.moveaxis(pixels[..., ::-1] - 0.5, -1, 0), order=1, cval=np.nan)

    differences = {}
    for i, j in pairs:
        patches = _build_patches(cameras[i], cameras[j], points)
        ratios = _compute_log_ratios(sample_patches(i, patches), sample_patches(j, patches))
        if len(ratios) >= _MIN_PAIR_POINTS:
            # Exposure scales every point. A difference on whose sign the points disagree is due to reflectance.
            lower, median, upper = np.percentile(ratios, [_SIGN_PERCENTILE, 50, 100 - _SIGN_PERCENTILE])
            differences[i, j] = median if lower * upper > 0 else 0

    exposures = np.full(len(cameras), np.nan)
    if differences:
        columns = np.ravel(list(differences))
        rows = np.arange(len(columns)) // 2
        incidence = sparse.coo_array((np.tile([1.0, -1.0], len(differences)), (rows, columns)))
        exposures[columns] = lsqr(incidence, np.array(list(differences.values())), damp=_PRIOR_WEIGHT)[0][columns]
    return exposures


def equalize_exposures(
    cameras: list[Camera], rgb_images: list[Uint8Image], masks: list[Mask], points: FloatArray
) -> list[Uint8Image]:
    """Return `rgb_images` at about their mean exposure, or unchanged if all are within _MIN_EQUALIZED_STOPS of it."""
    grayscales = [images.convert_to_grayscale(image) for image in rgb_images]
    stops = np.nan_to_num(estimate_exposures(cameras, grayscales, list(masks), points))
    if np.abs(stops).max() < _MIN_EQUALIZED_STOPS:
        return rgb_images
    tables = np.outer(np.exp2(-stops / _GAMMA), np.arange(256)).round().clip(max=255).astype(np.uint8)
    return [table[image] for table, image in zip(tables, rgb_images)]


def _build_patches(first: Camera, second: Camera, points: FloatArray) -> FloatArray:
    """Return a grid of world positions parallel to `first`'s image around each point in both frustums, [N, 25, 3]."""
    for camera in (first, second):
        points = points[camera.is_in_frustum(*camera.project_points(points))]
    first_rays = points - first.centre
    second_rays = points - second.centre
    norms = np.linalg.norm(first_rays, axis=1) * np.linalg.norm(second_rays, axis=1)
    points = points[np.vecdot(first_rays, second_rays) > np.cos(np.radians(_MAX_PARALLAX_DEG)) * norms]
    points = points[:: len(points) // _MAX_PAIR_POINTS + 1]
    _, depths = first.project_points(points)
    return points[:, None] + depths[:, None, None] / first.fx * (_PATCH_OFFSETS @ first.rotation[:2])


def _compute_log_ratios(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return log2 of the linear brightness ratio of the patches [N, 25] that are unclipped and correlate.

    A point that is occluded in either view does not correlate.
    """
    levels = np.stack([first, second])
    levels = levels[:, ((levels.mean(axis=2) > _MIN_LEVEL) & (levels.max(axis=2) < _MAX_LEVEL)).all(axis=0)]
    centred = levels - levels.mean(axis=2, keepdims=True)
    is_visible = np.vecdot(*centred) > _MIN_CORRELATION * np.linalg.norm(centred, axis=2).prod(axis=0)
    brightness = (((levels[:, is_visible] / 255 + 0.055) / 1.055) ** 2.4).mean(axis=2)  # sRGB above its linear toe
    return np.log2(brightness[0] / brightness[1])
