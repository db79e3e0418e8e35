"""The Gaussian budget, `TrainConfig.max_gaussians`: how much of it the initial points and each densification get."""

import logging
import math

import numpy as np
import torch

from stereosplat.gaussians import compute_morton_order
from stereosplat.scene import PointCloud
from stereosplat.training.config import TrainConfig

_MAX_INITIAL_FRACTION = 0.8  # of the budget. The rest is left to densification

log = logging.getLogger(__name__)


def limit_initial_points(points: PointCloud, max_gaussians: int | None) -> PointCloud:
    """Subsample `points` to their share of `max_gaussians`, evenly along a Morton curve so that no region is lost."""
    if max_gaussians is None or len(points) <= (point_count := int(_MAX_INITIAL_FRACTION * max_gaussians)):
        return points
    log.info("Keeping %d of %d initial points, for a budget of %d Gaussians", point_count, len(points), max_gaussians)
    order = compute_morton_order(torch.tensor(points.positions)).numpy()
    return points[order[np.linspace(0, len(points) - 1, point_count, dtype=int)]]


def compute_growth_limit(gaussian_count: int, budget: int | None, step: int, config: TrainConfig) -> int | None:
    """Return how many Gaussians the densification at `step` may add to `gaussian_count`; None if `budget` is.

    The limits fall linearly over the remaining densifications, and sum to the unused budget. The first densification
    would otherwise use all of it, before the gradients show where detail is missing.
    """
    if budget is None:
        return None
    remaining_steps = config.densify_until_fraction * config.steps - step
    remaining_count = max(math.ceil(remaining_steps / config.densify_interval), 1)  # including this one
    return max(budget - gaussian_count, 0) * 2 // (remaining_count + 1)
