"""The vr recipe: its schedule, initial Gaussians and regularizers. Its runs are not comparable with the paper's."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from stereosplat.gaussians import Gaussians
from stereosplat.geometry import Camera
from stereosplat.render.image_formation import NEAR_PLANE
from stereosplat.scene import PointCloud
from stereosplat.training.config import TrainConfig

_PLANE_NEIGHBOR_COUNT = 12
_MAX_DECAY_LOGIT = 3.0  # above it, the first-order step of `decay_opacities` would overshoot


@dataclass(frozen=True)
class VrConfig(TrainConfig):
    """It has no opacity reset and no pruning by scale, since either would erase surfaces that few images observe."""

    steps: int = 7_000
    max_gaussians: int | None = 500_000  # what a Quest renders at its frame rate
    max_gaussians_per_pixel: float = 2.5  # of one image. It lowers the budget of a preview, where more only take time

    # The surfels of measured points.
    initial_opacity: float = 0.3
    initial_scale_factor: float = 0.7  # times the RMS distance to the 3 nearest points
    initial_thickness: float = 0.3  # along the surface normal, relative to the other two scales
    unmeasured_as_spheres: bool = True  # the paper's wider, fainter Gaussians tolerate an imprecise depth

    # The parameters must move as far as in a long run, so these are 3 or 4 times the paper's.
    initial_position_lr: float = 6.4e-4
    final_position_lr: float = 6.4e-6
    scale_lr: float = 0.015
    sh_rest_lr: float = 5e-4
    final_lr_divisor: float = 4.0  # reached over the second half of the run, for all parameters but the means
    sh_stage_count: int = 8  # the SH degree is incremented every `steps / sh_stage_count` steps
    ssim_weight: float = 0.4

    compensate_exposure: bool = True
    coarse_fraction: float = 0.6  # of `steps`, in which large images are downscaled
    max_shifted_views: int = 100  # with more views, the model cannot overfit their pixel grids

    densify_until_fraction: float = 0.6
    prune_min_opacity: float = 0.02
    opacity_decay: float = 4.0  # the fraction lost per step, times `steps`
    max_opacity_decay_per_step: float = 0.002
    opacity_decay_until_fraction: float = 0.8  # of `steps`. The rest restores the surfaces' opacity

    depth_weight: float = 0.6
    depth_interval: int = 6  # steps between evaluations of the depth loss, which costs a second render
    unmeasured_depth_weight: float = 0.3  # relative to a pixel whose depth MVS measured
    depth_smoothing: float = 0.01  # the Charbonnier epsilon, as a fraction of the view's mean inverse depth
    max_angular_scale_rad: float = 0.08

    color_unseen: bool = True

    def get_learning_rates(self, step: int, extent: float) -> dict[str, float]:
        divisor = self.final_lr_divisor ** max(0, 2 * step / self.steps - 1)
        learning_rates = super().get_learning_rates(step, extent)
        return {name: rate / (1 if name == "means" else divisor) for name, rate in learning_rates.items()}

    def get_budget(self, pixel_count: int) -> int | None:
        return self.max_gaussians and min(self.max_gaussians, int(self.max_gaussians_per_pixel * pixel_count))

    def get_sh_degree(self, step: int) -> int:
        return min(self.sh_stage_count * step // self.steps, self.max_sh_degree)

    def should_prune_large(self, step: int) -> bool:
        return False

    def should_reset_opacity(self, step: int) -> bool:
        return False

    def get_opacity_decay(self, step: int) -> float:
        """Return the fraction of its opacity that a Gaussian in the view's frustum loses at `step`."""
        is_active = step < self.opacity_decay_until_fraction * self.steps
        return is_active * min(self.opacity_decay / self.steps, self.max_opacity_decay_per_step)


def create_surfels(points: PointCloud, is_measured: np.ndarray, config: VrConfig) -> Gaussians:
    """Return a Gaussian at each point. Where `is_measured` [N], it is flattened into its neighbours' plane."""
    spheres = Gaussians.from_points(points)
    positions = spheres.means.numpy()
    _, indices = KDTree(positions).query(positions, min(_PLANE_NEIGHBOR_COUNT, len(points)), workers=-1)
    offsets = positions[indices] - positions[:, None]
    offsets -= offsets.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(offsets.mT @ offsets).eigenvectors[..., 0]
    x, y, z = (normals * np.where(normals[:, :1] < 0, -1, 1)).T
    quaternions = np.column_stack([1 + x, np.zeros_like(x), -z, y])  # the shortest rotation from x to the normal
    quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
    log_factors = torch.tensor([math.log(config.initial_thickness), 0, 0]) + math.log(config.initial_scale_factor)
    is_surfel = torch.from_numpy(is_measured | (not config.unmeasured_as_spheres))
    return replace(
        spheres,
        log_scales=spheres.log_scales + log_factors * is_surfel[:, None],
        quaternions=torch.tensor(quaternions).float(),
        opacity_logits=torch.where(is_surfel, torch.tensor(config.initial_opacity).logit(), spheres.opacity_logits),
    )


@torch.no_grad()
def decay_opacities(gaussians: Gaussians, is_visible: Tensor, fraction: float) -> None:
    """Lower the opacities by `fraction`, to first order and in place, where `is_visible` [N] is true.

    The images restore only the Gaussians that they need. Those outside every frustum, such as the background's, stay.
    """
    logits = gaussians.opacity_logits
    logits.sub_(logits.clamp(max=_MAX_DECAY_LOGIT).exp_().add_(1).mul_(is_visible), alpha=fraction)


@torch.no_grad()
def clamp_angular_scales(gaussians: Gaussians, camera: Camera, max_angle_rad: float) -> None:
    """Clamp each scale in place to `max_angle_rad` times the Gaussian's distance from `camera`.

    A larger Gaussian would occlude views even when its mean lies outside their frustum.
    """
    distances = (gaussians.means - gaussians.means.new_tensor(camera.centre)).norm(dim=1, keepdim=True)
    gaussians.log_scales.clamp_(max=(max_angle_rad * distances.clamp(min=NEAR_PLANE)).log())
