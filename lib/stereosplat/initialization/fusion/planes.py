"""Planes through the measured depths of nearby pixels of a similar colour, by RANSAC.

A matching window that reaches across a silhouette takes the depth of the nearer surface. So a measurement in front of a
plane is no evidence against it, but one behind it is. A plane (a, b, c) has the inverse depth a x + b y + c, with x and
y in units of the image's longest side.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from stereosplat.geometry import FloatArray
from stereosplat.io.images import Mask
from stereosplat.kernels.float32 import f32
from stereosplat.kernels.jit import kernel

_TILE_COUNT = 33  # along the longest side. A cell is the part of a region in one tile, and gets one plane
_MIN_CELL_PIXELS = 8
_MAX_SAMPLES = 3000  # measured pixels of one view
_SUPPORT_COUNT = 128  # samples drawn for each cell
_SUPPORT_RADIUS = 0.15  # a sample at this distance has a quarter of the weight
_COLOR_SIGMA_IN_REGION = f32(1.5)
_COLOR_SIGMA_ACROSS_REGIONS = f32(0.5)
_ADJACENT_COUNT = 16
_ADJACENT_TOLERANCE = 0.05  # relative
_HYPOTHESIS_COUNT = 64
_FRONTO_PARALLEL_COUNT = 8  # of the hypotheses
_PROPAGATION_COUNT = 3
_PROPAGATION_NEIGHBORS = 12
_PROPAGATION_COLOR_SCALE = 0.1  # of colour distances, relative to distances in the image
_INLIER_TOLERANCE = f32(0.025)  # relative
_MIN_SCORE = 0.1  # the mean over a cell's samples
_MAX_SLOPE = 5.0  # relative to the inverse depth
_MAX_EXTRAPOLATION = 2.0  # relative to the depth of the farthest sample
_RIDGE = 1e-4  # keeps a plane's slope where its inliers are collinear


class PlaneFitConfig(NamedTuple):
    """The parameters that differ between textureless regions and textured holes."""

    occlusion_penalty: float  # for a sample behind the plane, where an exact inlier scores 1
    min_adjacent_inliers: int = 0  # of the samples nearest to a cell, so that no plane extends across another surface


def fit_plane_depths(
    colors: FloatArray, region_labels: np.ndarray, depth: FloatArray, is_requested: Mask, config: PlaneFitConfig
) -> FloatArray:
    """Return the depth [H, W] of each requested pixel's plane, or NaN if the measurements support none.

    Args:
        colors: The square roots [H, W, 3] of 8-bit colours.
        region_labels: Each pixel's region [H, W]. A pixel with label 0 neither gets a plane nor supports one.
        depth: The measured depths [H, W], NaN where unknown.
        is_requested: The pixels [H, W] that need a plane.
        config: The parameters.
    """
    plane_depth = np.full(depth.shape, np.nan, np.float32)
    rows, columns = np.nonzero(region_labels)
    labels = region_labels[rows, columns]
    features = np.column_stack([np.c_[columns, rows] / max(depth.shape), colors[rows, columns]]).astype(f32)
    tile_x, tile_y = (features[:, :2] * _TILE_COUNT).astype(int).T
    keys = (labels * _TILE_COUNT + tile_y) * _TILE_COUNT + tile_x
    cell_keys, cells, pixel_counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_large = pixel_counts >= _MIN_CELL_PIXELS
    inverse_depths = 1 / depth[rows, columns]
    rng = np.random.default_rng(0)
    samples = rng.permutation(np.flatnonzero(is_large[cells] & np.isfinite(inverse_depths)))[:_MAX_SAMPLES]
    is_fitted = is_large & (np.bincount(cells, is_requested[rows, columns]) > 0)
    if len(samples) < _ADJACENT_COUNT or not is_fitted.any():
        return plane_depth

    cell_features = np.column_stack([np.bincount(cells, column) / pixel_counts for column in features.T])
    cell_features = cell_features[is_fitted].astype(f32)
    cell_labels = (cell_keys[is_fitted] // _TILE_COUNT**2).astype(labels.dtype)
    sample_features = features[samples].T.copy()
    drawn = samples[_draw_samples(cell_features, cell_labels, sample_features, labels[samples])]
    support = np.stack([features[drawn, 0], features[drawn, 1], inverse_depths[drawn]], axis=1, dtype=f32)
    fitted = _search_planes(cell_features, support, rng, config)
    if config.min_adjacent_inliers:
        adjacent = samples[KDTree(features[samples, :2]).query(cell_features[:, :2], _ADJACENT_COUNT)[1]]
        predicted = _evaluate_planes(fitted.T[..., None], features[adjacent, 0], features[adjacent, 1])
        inlier_counts = np.sum(np.abs(predicted / inverse_depths[adjacent] - 1) < _ADJACENT_TOLERANCE, axis=1)
        fitted[inlier_counts < config.min_adjacent_inliers] = np.nan
    planes = np.full((len(cell_keys), 3), np.nan)
    planes[is_fitted] = fitted
    predicted = _evaluate_planes(planes[cells].T, *features.T[:2])
    plane_depth[rows, columns] = 1 / np.where(predicted > 0, predicted, np.nan)
    return np.where(is_requested, plane_depth, np.nan)


def _evaluate_planes(planes: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
    """Return the inverse depths of `planes` [3, ...] at (`x`, `y`), which broadcast to them."""
    return planes[0] * x + planes[1] * y + planes[2]


def _search_planes(
    cell_features: FloatArray, support: FloatArray, rng: np.random.Generator, config: PlaneFitConfig
) -> FloatArray:
    """Return the plane [C, 3] of each cell, or NaN, from the x, y and inverse depth [C, 3, S] of its support."""
    cell_indices = np.arange(len(support))
    x, y = cell_features.T[:2, :, None]
    min_inverse_depths = support[:, 2].min(axis=1, keepdims=True) / _MAX_EXTRAPOLATION

    def select_best(hypotheses: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the best of each cell's `hypotheses` [3, C, K], as [3, C], and its score [C]."""
        at_cell = _evaluate_planes(hypotheses, x, y)
        is_valid = (at_cell > min_inverse_depths) & (np.hypot(*hypotheses[:2]) < _MAX_SLOPE * at_cell)
        scores = _score_planes(np.ascontiguousarray(hypotheses, f32), support, config.occlusion_penalty)
        scores[~is_valid] = -np.inf
        best = scores.argmax(axis=1)
        return hypotheses[:, cell_indices, best], scores[cell_indices, best]

    positions = cell_features * (1, 1, *[_PROPAGATION_COLOR_SCALE] * 3)
    _, neighbors = KDTree(positions).query(positions, range(1, min(_PROPAGATION_NEIGHBORS, len(positions)) + 1))
    planes, scores = select_best(_sample_hypotheses(support, rng))
    for _ in range(_PROPAGATION_COUNT):
        planes, scores = select_best(np.dstack([_refit_planes(planes, support), planes[:, neighbors]]))
    return np.where(scores >= _MIN_SCORE, planes, np.nan).T


def _sample_hypotheses(support: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return planes [3, C, K] through random triples of each cell's `support`. Collinear triples give no slope."""
    triples = rng.integers(_SUPPORT_COUNT, size=(3, _HYPOTHESIS_COUNT))
    first, second, third = (support[..., indices].swapaxes(0, 1) for indices in triples)
    normals = np.cross(second - first, third - first, axis=0)
    slopes = np.divide(-normals[:2], normals[2], out=np.zeros_like(normals[:2]), where=normals[2] != 0)
    slopes[..., :_FRONTO_PARALLEL_COUNT] = 0
    return np.stack([*slopes, first[2] - (slopes * first[:2]).sum(axis=0)])


def _refit_planes(planes: FloatArray, support: FloatArray) -> FloatArray:
    """Fit `planes` [3, C] to their inliers in `support` by weighted least squares."""
    x, y, inverse_depths = support.swapaxes(0, 1)
    errors = _evaluate_planes(planes[..., None], x, y) / inverse_depths - 1
    weights = (1 - np.square(errors / _INLIER_TOLERANCE)).clip(min=0)
    design = np.stack([x, y, np.ones_like(x)], axis=1, dtype=float)
    weighted = design * weights[:, None]
    matrices = weighted @ design.mT + _RIDGE * np.eye(3)
    solutions = np.linalg.solve(matrices, weighted @ inverse_depths[..., None] + _RIDGE * planes.T[..., None])
    return solutions[..., 0].T.astype(f32)


@kernel
def _draw_samples(
    cell_features: FloatArray, cell_labels: np.ndarray, sample_features: FloatArray, sample_labels: np.ndarray
) -> np.ndarray:
    """Return _SUPPORT_COUNT sample indices for each cell, by systematic resampling with bilateral weights.

    The features are x, y and the colour: [C, 5] for the cells, and [5, S] for the samples, which are in random order.
    """
    drawn = np.empty((len(cell_labels), _SUPPORT_COUNT), np.int32)
    weights = np.empty(len(sample_labels), np.float32)
    for cell in range(len(cell_labels)):
        x, y, red, green, blue = cell_features[cell]
        total = f32(0)
        for i in range(len(weights)):
            distance = ((sample_features[0, i] - x) ** 2 + (sample_features[1, i] - y) ** 2) / f32(_SUPPORT_RADIUS**2)
            difference = (sample_features[2, i] - red) ** 2 + (sample_features[3, i] - green) ** 2
            difference += (sample_features[4, i] - blue) ** 2
            sigma = _COLOR_SIGMA_IN_REGION if sample_labels[i] == cell_labels[cell] else _COLOR_SIGMA_ACROSS_REGIONS
            # (1 + t / 8) ** -8 approximates exp(-t), and vectorizes.
            weights[i] = f32(1) / ((f32(1) + difference / (f32(8) * sigma**2)) ** 4 * (f32(1) + distance)) ** 2
            total += weights[i]
        index = 0
        cumulative = weights[0]
        for slot in range(_SUPPORT_COUNT):
            while cumulative < (slot + 0.5) / _SUPPORT_COUNT * total and index + 1 < len(weights):
                index += 1
                cumulative += weights[index]
            drawn[cell, slot] = index
    return drawn


@kernel
def _score_planes(planes: FloatArray, support: FloatArray, occlusion_penalty: float) -> FloatArray:
    """Return the mean score [C, K] of `planes` [3, C, K] over their cell's `support` [C, 3, S]."""
    scores = np.empty(planes.shape[1:], np.float32)
    for cell in range(planes.shape[1]):
        for hypothesis in range(planes.shape[2]):
            a, b, c = planes[:, cell, hypothesis]
            total = f32(0)
            for i in range(_SUPPORT_COUNT):
                ratio = (a * support[cell, 0, i] + b * support[cell, 1, i] + c) / support[cell, 2, i]
                error = (ratio - f32(1)) / _INLIER_TOLERANCE  # positive if the sample is behind the plane
                occlusion = min(max((error - f32(1)) / f32(2), f32(0)), f32(1))
                total += max(f32(1) - error * error, f32(0)) - f32(occlusion_penalty) * occlusion
            scores[cell, hypothesis] = total / _SUPPORT_COUNT
    return scores
