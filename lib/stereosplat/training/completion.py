"""Colours for the Gaussians that no training view sees. They fill the regions that only other viewpoints show."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from stereosplat.capture.scale import estimate_up_direction
from stereosplat.gaussians import Gaussians
from stereosplat.geometry import Camera
from stereosplat.render import render
from stereosplat.render.image_formation import DILATION_PX2, NEAR_PLANE
from stereosplat.training.views import TrainingView

_MAX_UNSEEN_FRACTION = 0.01  # of a Gaussian's footprint, summed over the views
_SAMPLE_COUNT = 4000  # of the seen surface. Few samples give smooth colours, which is all that can be predicted
_NEIGHBOR_COUNT = 48
_DISTANCE_EXPONENT = 8
_VERTICAL_STRETCH = 2.0  # colours vary more with height than horizontally


def color_unseen_gaussians(gaussians: Gaussians, views: list[TrainingView], rng: np.random.Generator) -> None:
    """Give each unseen Gaussian the inverse-distance weighted colour of the seen surface, in place.

    Training cannot correct its initial colour, and only its faint edge can have had a gradient.
    """
    gaussians = gaussians.map(torch.Tensor.detach)
    cameras = [view.camera for view in views]
    total_areas, max_areas = _measure_visible_areas(gaussians, views)
    positions = gaussians.means.cpu().numpy().astype(float)
    is_unseen = total_areas < _MAX_UNSEEN_FRACTION * _estimate_footprints(gaussians, cameras)
    sample_weights = np.where(is_unseen, 0, max_areas).astype(float)
    if not (is_unseen.any() and sample_weights.any() and np.isfinite(positions).all()):
        return
    samples = rng.choice(len(positions), _SAMPLE_COUNT, p=sample_weights / sample_weights.sum())
    up = estimate_up_direction(cameras)
    positions += (_VERTICAL_STRETCH - 1) * np.outer(positions @ up, up)
    distances, neighbors = KDTree(positions[samples]).query(positions[is_unseen], _NEIGHBOR_COUNT, workers=-1)
    distances += np.finfo(np.float32).tiny
    weights = (distances[:, :1] / distances) ** _DISTANCE_EXPONENT
    sample_colors = gaussians.sh_dc.cpu().numpy()[samples]
    colors = np.einsum("nk,nkc->nc", weights / weights.sum(axis=1, keepdims=True), sample_colors[neighbors])
    indices = torch.from_numpy(np.flatnonzero(is_unseen)).to(gaussians.means.device)
    gaussians.sh_dc[indices] = gaussians.sh_dc.new_tensor(colors)
    gaussians.sh_rest[indices] = 0


@torch.enable_grad()
def _measure_visible_areas(gaussians: Gaussians, views: list[TrainingView]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the maximum [N] over `views` of each Gaussian's compositing weights in unmasked pixels."""
    without_sh = gaussians.with_sh_degree(0)
    colors = torch.ones_like(gaussians.means, requires_grad=True)
    total_areas = max_areas = torch.zeros_like(gaussians.opacity_logits)
    for view in views:
        coverage: Tensor = render(without_sh, view.camera, colors).image[..., 0]
        areas = torch.autograd.grad((coverage if view.mask is None else coverage * view.mask).sum(), colors)[0][:, 0]
        total_areas = total_areas + areas
        max_areas = max_areas.maximum(areas)
    return total_areas.cpu().numpy(), max_areas.cpu().numpy()


def _estimate_footprints(gaussians: Gaussians, cameras: list[Camera]) -> np.ndarray:
    """Return each Gaussian's alpha summed over pixels [N], if it faced the nearest camera unoccluded."""
    means = gaussians.means.nan_to_num().cpu().numpy()
    distances, indices = KDTree([camera.centre for camera in cameras]).query(means, workers=-1)
    pixels_per_unit = np.array([camera.fx for camera in cameras])[indices] / distances.clip(min=NEAR_PLANE)
    scales_px = gaussians.log_scales.topk(2).values.exp().cpu().numpy() * pixels_per_unit[:, None]
    opacities = gaussians.opacity_logits.sigmoid().cpu().numpy()
    return 2 * math.pi * opacities * np.sqrt(scales_px**2 + DILATION_PX2).prod(axis=1)
