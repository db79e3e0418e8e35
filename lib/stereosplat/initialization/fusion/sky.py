"""Detection of blue sky, which stereo would put at the depth of the roof or window frame beside it."""

import numpy as np
from scipy.spatial import KDTree

from stereosplat.capture.scale import estimate_up_direction
from stereosplat.geometry import Camera, FloatArray
from stereosplat.initialization.fusion.textureless import TexturelessRegions
from stereosplat.io.images import Mask

# Colours are those of `TexturelessRegions`.
_MIN_BLUE = 11.0
_MIN_BLUE_TO_RED = 1.04
_MIN_BLUE_FRACTION = 0.5  # of a region
_MIN_ELEVATION_SINE = -0.05
_MAX_LOW_FRACTION = 0.05  # of a region. A wall extends below the horizon, and the sky does not
_MIN_EVIDENCE_DEPTH = 3.0  # in median depths
_MIN_EVIDENCE_FRACTION = 1e-4  # of all pixels
_MIN_CEILING_COSINE = 0.9  # between a plane's normal and the vertical
_MAX_CEILING_FRACTION = 0.5  # of the evidence
_MAX_EVIDENCE_COLORS = 1000
_MAX_COLOR_DISTANCE = 1.0
_MIN_MATCHING_FRACTION = 0.3  # of a region
_SKY_DISTANCE = 30.0  # in median depths, unless a measured depth is larger


def estimate_sky_depths(
    cameras: list[Camera], regions: list[TexturelessRegions], depths: list[FloatArray], plane_depths: list[FloatArray]
) -> list[FloatArray]:
    """Return for each view a map [H, W] of the depth of a distant sphere where it shows sky, and NaN elsewhere.

    A candidate is a bright, blue, textureless region above the horizon. It is sky only if candidates of its colour
    have a large measured depth somewhere in `depths`, as along a skyline, and if those do not mostly lie on horizontal
    planes in `plane_depths`, as on a corridor's ceiling.
    """
    sky_depths = [np.full(depth.shape, np.nan, np.float32) for depth in depths]
    measured = np.concatenate([depth[np.isfinite(depth)][::16] for depth in depths])
    if not len(measured):
        return sky_depths
    median_depth = np.median(measured)
    up = estimate_up_direction(cameras)
    candidates = [_find_candidates(camera, view, up) for camera, view in zip(cameras, regions)]
    is_evidence = [mask & (depth > _MIN_EVIDENCE_DEPTH * median_depth) for mask, depth in zip(candidates, depths)]
    evidence = np.concatenate([view.colors[mask] for view, mask in zip(regions, is_evidence)])
    if len(evidence) < _MIN_EVIDENCE_FRACTION * sum(depth.size for depth in depths):
        return sky_depths
    normals = np.concatenate(list(map(_compute_normals, cameras, plane_depths, is_evidence)))
    cosines = np.abs(normals @ up)
    if np.sum(cosines > _MIN_CEILING_COSINE) > _MAX_CEILING_FRACTION * np.isfinite(cosines).sum():
        return sky_depths
    tree = KDTree(evidence[:: 1 + len(evidence) // _MAX_EVIDENCE_COLORS])
    distance = max(_SKY_DISTANCE * median_depth, measured.max())
    for camera, view, is_candidate, sky_depth in zip(cameras, regions, candidates, sky_depths):
        is_matching = is_candidate.copy()
        color_distances, _ = tree.query(view.colors[is_candidate], distance_upper_bound=_MAX_COLOR_DISTANCE)
        is_matching[is_candidate] = np.isfinite(color_distances)
        is_sky = view.compute_fractions(is_matching) > _MIN_MATCHING_FRACTION
        sky_depth[is_sky] = distance / np.linalg.norm(_compute_rays(camera)[is_sky], axis=1)
    return sky_depths


def _find_candidates(camera: Camera, regions: TexturelessRegions, up: FloatArray) -> Mask:
    rays = _compute_rays(camera)
    is_low = rays @ up < _MIN_ELEVATION_SINE * np.linalg.norm(rays, axis=-1)
    red, green, blue = np.moveaxis(regions.colors, -1, 0)
    is_blue = (blue > _MIN_BLUE_TO_RED * red) & (blue > green) & (blue > _MIN_BLUE)
    is_high = regions.compute_fractions(is_low) < _MAX_LOW_FRACTION
    return is_high & (regions.compute_fractions(is_blue) > _MIN_BLUE_FRACTION)


def _compute_normals(camera: Camera, depth: FloatArray, is_selected: Mask) -> FloatArray:
    """Return the unit normals [N, 3] of the selected pixels of `depth` [H, W], NaN beside an unknown depth."""
    down, right = np.asarray(np.gradient(camera.unproject_depth(depth), axis=(0, 1)))[:, is_selected]
    normals = np.cross(down, right)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _compute_rays(camera: Camera) -> FloatArray:
    """Return each pixel's world direction [H, W, 3], scaled to depth 1."""
    return camera.unproject_depth(np.ones(camera.size[::-1])) - camera.centre
