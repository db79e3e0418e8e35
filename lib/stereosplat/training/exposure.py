"""Per-image exposure and white-balance compensation: one gain for each training view and channel, in linear light.

The gains are measured where two views see the same surface, and training fits the images divided by them. A gain that
was optimized with the Gaussians would compete with their SH coefficients for every view-dependent brightness.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from stereosplat.geometry import Camera, FloatArray, find_nearest_cameras
from stereosplat.io.images import limit_longest_side
from stereosplat.scene import PointCloud

_SAMPLE_SIDE = 160  # the longest side at which views are compared
_CELL_SIDE_PX = 10  # colours are averaged over cells, so that a small misalignment changes none
_MIN_CELL_PIXELS = 50
_MIN_PAIR_CELLS = 10
_NEIGHBOR_COUNT = 6
_DEPTH_TOLERANCE = 0.05  # relative; beyond it a point is occluded
_MIN_LINEAR_VALUE = 0.003
_CLIPPED_LEVEL = 250
_MIN_SPREAD_STOPS = 0.1  # a pair whose ratios have this interquartile range, and which overlaps fully, has weight 1
# Weights of the prior that all gains are 1. The strong one suppresses what view-dependent reflectance explains.
_DETECTION_DAMPING = 0.17
_FIT_DAMPING = 0.03
_MIN_DRIFT_STOPS = 0.3
_MAX_GAUGE_STOPS = 1.0  # a view further from the geometric mean counts as this far in the typical exposure


@dataclass(frozen=True, eq=False)
class ColorSamples:
    """One view at a low resolution.

    Attributes:
        camera: The camera at that resolution.
        colors: Linear colours [h, w, 3]. NaN where masked, clipped or too dark.
        depth: Depths [h, w] in scene units, NaN where masked. None if the view has no depth map.
    """

    camera: Camera
    colors: FloatArray
    depth: FloatArray | None

    @classmethod
    def from_view(cls, camera: Camera, image: Tensor, mask: Tensor | None, depth: FloatArray | None) -> ColorSamples:
        """Downscale the uint8 `image` [H, W, 3], its `mask` [H, W] and its `depth` map of any resolution."""
        camera = camera.resize(*limit_longest_side(camera.size, _SAMPLE_SIDE))
        shape = (camera.height, camera.width)
        validity = torch.ones_like(image[..., :1]) if mask is None else torch.where(mask[..., None], 1, torch.nan)
        linear = torch.where(image < _CLIPPED_LEVEL, decode_srgb(image), torch.nan)
        planes = (torch.cat([linear, torch.ones_like(linear[..., :1])], dim=2) * validity).permute(2, 0, 1)
        planes = functional.adaptive_avg_pool2d(planes, shape).permute(1, 2, 0).cpu()
        colors = planes[..., :3]
        if depth is not None:
            resized = functional.interpolate(torch.tensor(depth)[None, None], shape, mode="nearest-exact")
            depth = (resized[0, 0] * planes[..., 3]).numpy()
        return cls(camera, torch.where(colors > _MIN_LINEAR_VALUE, colors, torch.nan).numpy(), depth)

    def find_visible(self, points: FloatArray) -> tuple[np.ndarray, FloatArray]:
        """Return the indices [M] of the `points` [N, 3] that this view sees, and its `colors` [M, 3] there."""
        indices, pixels = self.camera.find_surface_points(points, self.depth, _DEPTH_TOLERANCE)
        return indices, self.colors[pixels]


def estimate_gains(views: list[ColorSamples]) -> FloatArray | None:
    """Return each view's linear gains [V, 3], or None if the views have one exposure and white balance.

    The gauge: each channel's gains average 1, outliers aside, so the model has the capture's mean exposure.
    """
    incidence, differences = _measure_differences(views)
    if np.abs(_fit_stops(incidence, differences, _DETECTION_DAMPING)).max() < _MIN_DRIFT_STOPS:
        return None
    stops = _fit_stops(incidence, differences, _FIT_DAMPING)
    return np.exp2(stops) / np.exp2(stops.clip(-_MAX_GAUGE_STOPS, _MAX_GAUGE_STOPS)).mean(axis=0)


def _fit_stops(incidence: sparse.csr_array, differences: FloatArray, damping: float) -> FloatArray:
    """Return the log2 gains [V, 3] of the damped least-squares fit. They have mean 0."""
    return np.column_stack([lsqr(incidence, column, damp=damping)[0] for column in differences.T])


def _measure_differences(views: list[ColorSamples]) -> tuple[sparse.csr_array, FloatArray]:
    """Return the weighted incidence matrix [P, V] of P pairs of neighbours, and their weighted log2 ratios [P, 3].

    Exposure scales all surfaces alike, and reflectance does not. So a pair's weight falls with its ratios' spread.
    """
    incidence = sparse.lil_array((len(views) * _NEIGHBOR_COUNT, len(views)))
    differences = np.zeros((incidence.shape[0], 3))
    for index, neighbors in enumerate(find_nearest_cameras([view.camera for view in views], len(views))):
        references = [other for other in neighbors if views[other].depth is not None][:_NEIGHBOR_COUNT]
        for row, reference in enumerate(references, index * _NEIGHBOR_COUNT):
            ratios = _compute_cell_ratios(views[index], views[reference])
            if len(ratios) >= _MIN_PAIR_CELLS:
                lower, median, upper = np.percentile(ratios, [25, 50, 75], axis=0)
                overlap = len(ratios) * _CELL_SIDE_PX**2 / math.prod(views[reference].camera.size)
                weight = math.sqrt(overlap) * (_MIN_SPREAD_STOPS / max((upper - lower).mean(), _MIN_SPREAD_STOPS)) ** 2
                incidence[row, [index, reference]] = weight, -weight
                differences[row] = weight * median
    return incidence.tocsr(), differences


def _compute_cell_ratios(view: ColorSamples, reference: ColorSamples) -> FloatArray:
    """Return log2 of `view`'s colour over `reference`'s, [C, 3], in those cells of `reference` that `view` sees."""
    assert reference.depth is not None
    indices, colors = view.find_visible(reference.camera.unproject_depth(reference.depth).reshape(-1, 3))
    colors = np.c_[colors, reference.colors.reshape(-1, 3)[indices]]
    is_valid = np.isfinite(colors).all(axis=1)
    y, x = np.divmod(indices[is_valid], reference.camera.width)
    cells = y // _CELL_SIDE_PX * reference.camera.width + x // _CELL_SIDE_PX
    sums = np.column_stack([np.bincount(cells, column) for column in colors[is_valid].T])
    sums = sums[np.bincount(cells) >= _MIN_CELL_PIXELS]
    return np.log2(sums[:, :3] / sums[:, 3:])


def compensate_points(points: PointCloud, views: list[ColorSamples], gains: FloatArray) -> PointCloud:
    """Divide each point's colour by the geometric mean of the `gains` [V, 3] of the views that see it.

    A point that no view sees, such as a background point, takes the gain of the nearest one that is seen.
    """
    stop_sums = np.zeros((len(points), 3))
    view_counts = np.zeros(len(points))
    for view, view_gains in zip(views, gains):
        if view.depth is not None:
            indices, _ = view.find_visible(points.positions)
            stop_sums[indices] += np.log2(view_gains)
            view_counts[indices] += 1
    is_seen = view_counts > 0
    if not is_seen.any():
        return points
    sources = np.arange(len(points))
    sources[~is_seen] = sources[is_seen][KDTree(points.positions[is_seen]).query(points.positions[~is_seen])[1]]
    point_gains = np.exp2(stop_sums[sources] / view_counts[sources, None])
    return PointCloud(points.positions, remove_gains(torch.tensor(points.colors), point_gains).numpy())


def remove_gains(pixels: Tensor, gains: FloatArray) -> Tensor:
    """Divide uint8 sRGB `pixels` [..., 3] by `gains`, which broadcast to them, in linear light."""
    linear = decode_srgb(pixels)
    linear = (linear / linear.new_tensor(gains)).clamp(max=1)
    signal = torch.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * signal).round().byte()


def find_clipped_values(image: Tensor, gains: FloatArray) -> Tensor:
    """Return where `remove_gains` of `image` [H, W, 3] is only a lower bound, because overexposure clipped it."""
    return (image >= _CLIPPED_LEVEL) & torch.tensor(gains > 1, device=image.device)


def decode_srgb(pixels: Tensor) -> Tensor:
    """Convert uint8 sRGB values to linear light in [0, 1] (IEC 61966-2-1)."""
    signal = pixels / 255
    return torch.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
