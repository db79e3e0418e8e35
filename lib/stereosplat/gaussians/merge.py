"""Merge Gaussians into their nearest neighbours by moment matching."""

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from stereosplat.gaussians import Gaussians, compute_rotation_matrices

_MIN_VARIANCE_RATIO = 1e-6  # of a Gaussian's smallest axis to its largest; float32 resolves no less
_MAX_OPTICAL_DEPTH = 10
_SEARCH_TOLERANCE = 1.0  # a neighbour may be twice as far as the nearest; an exact search is slow for outliers


def merge_into_neighbors(gaussians: Gaussians, kept_indices: Tensor, weights: Tensor) -> Gaussians:
    """Merge each Gaussian that is not kept into the nearest one that is.

    A cluster's mean, covariance and SH coefficients are weighted means of its members'. Its opacity conserves the sum
    of optical depth times area.

    Args:
        gaussians: N Gaussians on the CPU.
        kept_indices: [K], without repeats.
        weights: [N], not negative.

    Returns:
        K Gaussians, in the order of `kept_indices`.
    """
    cluster_indices = torch.full((len(gaussians),), -1)
    cluster_indices[kept_indices] = torch.arange(len(kept_indices))
    is_removed = cluster_indices < 0
    tree = KDTree(gaussians.means[kept_indices].numpy(), balanced_tree=False)
    _, neighbors = tree.query(gaussians.means[is_removed].numpy(), eps=_SEARCH_TOLERANCE, workers=-1)
    cluster_indices[is_removed] = torch.from_numpy(neighbors)

    def sum_clusters(values: Tensor) -> Tensor:
        return torch.bincount(cluster_indices, values)

    weights = weights.double() + 1e-30 * ~is_removed  # so that no cluster's total is 0
    fractions = (weights / sum_clusters(weights)[cluster_indices]).float()
    averaging = sparse.csc_array((fractions.numpy(), cluster_indices.numpy(), np.arange(len(gaussians) + 1)))

    def average_clusters(values: Tensor) -> Tensor:
        return torch.from_numpy(averaging @ values.flatten(1).numpy()).view(len(kept_indices), *values.shape[1:])

    means = average_clusters(gaussians.means)
    axes = compute_rotation_matrices(gaussians.quaternions) * gaussians.log_scales.exp()[:, None]
    factors = torch.cat([axes, (gaussians.means - means[cluster_indices])[..., None]], dim=2)
    variances, eigenvectors = torch.linalg.eigh(average_clusters(factors @ factors.mT))
    log_scales = variances.maximum(_MIN_VARIANCE_RATIO * variances[:, 2:]).clamp(min=1e-30).log() / 2
    rotations = Rotation.from_matrix(
        (eigenvectors * eigenvectors.det().sign()[:, None, None]).numpy(), assume_valid=True
    )

    optical_depths = torch.nn.functional.softplus(gaussians.opacity_logits)  # -log(1 - opacity)
    merged_depths = sum_clusters(optical_depths * _compute_areas(gaussians.log_scales)) / _compute_areas(log_scales)
    return Gaussians(
        means=means,
        log_scales=log_scales,
        quaternions=torch.from_numpy(rotations.as_quat(scalar_first=True)).float(),
        opacity_logits=merged_depths.clamp(1e-6, _MAX_OPTICAL_DEPTH).expm1().log(),
        sh_dc=average_clusters(gaussians.sh_dc),
        sh_rest=average_clusters(gaussians.sh_rest),
    )


def _compute_areas(log_scales: Tensor) -> Tensor:
    """Return the product [N] of the two largest scales."""
    return (log_scales.sum(dim=1) - log_scales.amin(dim=1)).exp()
