"""Search for a nearby similarity transform that fits the evidence clearly better than the identity."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial import KDTree
from torch import Tensor

# Points [..., 3], and a differentiable function from their transformed positions to scores [N] of at most 1.
Level = tuple[Tensor, Callable[[Tensor], Tensor]]

_MAX_PARAMETER = 0.4  # radians, log scale, and translation as a fraction of the distance to the cameras
_PARAMETER_UNIT = 0.05  # L-BFGS's first step has length 1
_OPTIMIZER_OPTIONS = {"maxiter": 20, "ftol": 1e-4}
_MIN_GAIN = 0.05  # in the mean score
_MAX_LOSS_RATIO = 0.25  # of the summed decreases of the scores to their summed increases


@dataclass(frozen=True)
class Refinement:
    """The effect of the best transform that was found.

    Attributes:
        displacement: The points' median displacement, as a fraction of their distance to the nearest camera.
        gain: The increase in the mean score.
        is_significant: Whether overfitting cannot explain the gain, and few scores decrease. Moving a correct but
            partial model can improve the mean, but only at the expense of the parts that fitted.
    """

    displacement: float
    gain: float
    is_significant: bool


@torch.enable_grad()
def refine_transform(levels: list[Level], camera_tree: KDTree, overfitting_gain: float) -> Refinement:
    """Maximize the mean score over similarity transforms by L-BFGS, from the coarsest level to the finest.

    Args:
        levels: In float64. The last one judges the result.
        camera_tree: A k-d tree of the cameras' centres.
        overfitting_gain: A bound on the gain of a correct model with N scores, multiplied by sqrt(N).
    """
    points, compute_scores = levels[-1]
    pivot = points.reshape(-1, 3).median(dim=0).values
    distances = np.maximum(camera_tree.query(points.numpy())[0], np.finfo(np.float32).tiny)
    translation_unit = float(np.median(distances))
    identity = torch.eye(3, dtype=torch.float64)

    def transform_points(positions: Tensor, parameters: Tensor) -> Tensor:
        rotation_vector, log_scale, translation = (_PARAMETER_UNIT * parameters).split([3, 1, 3])
        generator = torch.linalg.cross(identity, rotation_vector[None]) + log_scale * identity
        return (positions - pivot) @ generator.matrix_exp().T + pivot + translation_unit * translation

    def compute_loss(values: np.ndarray, level: Level) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        loss = -level[1](transform_points(level[0], parameters)).mean()
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    best = np.zeros(7)
    bounds = [(-_MAX_PARAMETER / _PARAMETER_UNIT, _MAX_PARAMETER / _PARAMETER_UNIT)] * len(best)
    for level in levels:
        if compute_loss(0 * best, level)[0] < compute_loss(best, level)[0]:  # the coarser level misled the search
            best = 0 * best
        best = minimize(compute_loss, best, (level,), "L-BFGS-B", True, bounds=bounds, options=_OPTIMIZER_OPTIONS).x

    transformed = transform_points(points, torch.tensor(best))
    gains = (compute_scores(transformed) - compute_scores(points)).numpy()
    is_large = gains.mean() >= max(_MIN_GAIN, overfitting_gain / np.sqrt(len(gains)))
    is_consistent = -gains[gains < 0].sum() <= _MAX_LOSS_RATIO * gains[gains > 0].sum()
    displacement = np.median((transformed - points).norm(dim=-1).numpy() / distances)
    return Refinement(float(displacement), float(gains.mean()), bool(is_large and is_consistent))
