"""Measure whether two point sets sample the same surfaces, and so are in the same frame."""

from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from stereosplat.geometry import FloatArray
from stereosplat.registration.refinement import Refinement, refine_transform

MIN_FIT = 0.4
MIN_POINTS = 100  # for a reliable fit
MAX_QUERY_POINTS = 1000
_MAX_TREE_POINTS = 200_000
_POINT_OFFSET_FRACTION = 0.1  # of the distance to the nearest camera
_KERNEL_WIDTHS = 0.2, 0.07, 0.025  # of the levels, as fractions of that distance
_OVERFITTING_GAIN = 0.8
_SEARCH_ERROR = 0.5  # relative, in the distance to the nearest neighbour


def measure_point_fit(first: FloatArray, second: FloatArray, camera_tree: KDTree) -> float:
    """Return the fit in [0, 1] of `first` [N, 3] and `second` [M, 3], given a k-d tree of the cameras' centres.

    Either set may be the sparser, or cover only part of the other.
    """
    return max(_measure_directed_fit(first, second, camera_tree), _measure_directed_fit(second, first, camera_tree))


def refine_point_transform(first: FloatArray, second: FloatArray, camera_tree: KDTree) -> Refinement:
    """Search for the transform that moves the smaller set closest to the other: ICP with a Geman-McClure loss."""
    queries, targets = sorted((first, second), key=len)
    points = torch.tensor(sample_points(queries, MAX_QUERY_POINTS), dtype=torch.float64)
    camera_distances = torch.tensor(camera_tree.query(points.numpy())[0])
    tree = _build_tree(targets)

    def compute_scores(width: float, positions: Tensor) -> Tensor:
        # An exact search far from a dense surface would visit most of the tree.
        indices = tree.query(positions.detach().numpy(), eps=_SEARCH_ERROR)[1]
        squared_widths = (width * camera_distances).square().clamp(min=torch.finfo(torch.float32).tiny)
        return squared_widths / (squared_widths + (positions - torch.tensor(tree.data[indices])).square().sum(dim=1))

    return refine_transform(
        [(points, partial(compute_scores, width)) for width in _KERNEL_WIDTHS], camera_tree, _OVERFITTING_GAIN
    )


def sample_points(points: np.ndarray, max_count: int) -> np.ndarray:
    return points[np.random.default_rng(0).choice(len(points), min(len(points), max_count), replace=False)]


def _measure_directed_fit(queries: FloatArray, targets: FloatArray, camera_tree: KDTree) -> float:
    """Return the fraction of `queries` that are nearer to `targets` than both of two opposite displaced copies."""
    queries = sample_points(queries, MAX_QUERY_POINTS)
    directions = np.random.default_rng(0).normal(size=queries.shape)
    lengths = _POINT_OFFSET_FRACTION * camera_tree.query(queries)[0]
    offsets = directions * (lengths / np.linalg.norm(directions, axis=1))[:, None]
    distances, _ = _build_tree(targets).query([queries, queries + offsets, queries - offsets])
    return float(np.mean(distances[0] < distances[1:].min(axis=0)))


def _build_tree(points: FloatArray) -> KDTree:
    return KDTree(sample_points(points, _MAX_TREE_POINTS), balanced_tree=False)
