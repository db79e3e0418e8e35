"""The depth loss of the vr recipe."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stereosplat.gaussians import Gaussians
from stereosplat.geometry import Camera, FloatArray
from stereosplat.render import render
from stereosplat.render.image_formation import NEAR_PLANE
from stereosplat.training.vr import VrConfig, clamp_angular_scales

_MEASURED_DEPTH_TOLERANCE = 0.03  # relative


@dataclass(frozen=True, eq=False)
class DepthSupervision:
    """The target depth map of one training view, at any resolution.

    Attributes:
        depth: Depths [h, w] in scene units. Pixels that are NaN are not supervised.
        measured: Whether each depth [h, w] was measured by MVS, rather than predicted or interpolated.
    """

    depth: FloatArray
    measured: np.ndarray

    def find_measured_points(self, points: FloatArray, camera: Camera) -> np.ndarray:
        """Return the indices of the `points` [N, 3] that lie on a measured depth of this view."""
        camera = camera.resize(*self.depth.shape[::-1])
        indices, pixels = camera.find_surface_points(points, self.depth, _MEASURED_DEPTH_TOLERANCE)
        return indices[self.measured[pixels] > 0]

    @torch.enable_grad()
    def accumulate_gradients(
        self, gaussians: Gaussians, camera: Camera, config: VrConfig, mask: Tensor | None = None
    ) -> None:
        """Clamp the angular scales of `gaussians`, and add the gradient of `compute_loss` to their `grad`."""
        clamp_angular_scales(gaussians, camera, config.max_angular_scale_rad)
        self.compute_loss(gaussians, camera, config, mask).backward()

    def compute_loss(
        self, gaussians: Gaussians, camera: Camera, config: VrConfig, mask: Tensor | None = None
    ) -> Tensor:
        """Return the weighted mean over pixels of the RMS inverse-depth error of the Gaussians along the pixel's ray.

        Unlike the error of the ray's mean depth, this cannot be cancelled by a floater in front of a hole. Inverse
        depth is proportional to disparity. Pixels where `mask` [H, W] is false have weight 0.
        """
        new_tensor = gaussians.means.new_tensor
        maps = new_tensor(np.stack([1 / self.depth, np.maximum(self.measured, config.unmeasured_depth_weight)]))
        target, weights = functional.interpolate(maps[None], camera.size[::-1], mode="nearest-exact")[0]
        if mask is None and not np.isnan(self.depth).any():
            mean_target = target.mean()
        else:
            is_valid = ~target.isnan() if mask is None else mask & ~target.isnan()
            mean_target = torch.where(is_valid, target, torch.nan).nanmean().nan_to_num(1)  # 1 if no pixel is valid
            target = torch.where(is_valid, target, 0)
            weights = weights * is_valid
        target = target / mean_target

        depth_row = new_tensor(camera.cam_from_world[2])
        inverse_depths = 1 / (gaussians.means @ depth_row[:3] + depth_row[3]).clamp(min=NEAR_PLANE) / mean_target
        channels = torch.stack([inverse_depths, inverse_depths.square(), torch.zeros_like(inverse_depths)], dim=1)
        without_sh = replace(gaussians, sh_rest=gaussians.sh_rest.detach()[:, :0])
        first_moment, second_moment, _ = render(without_sh, camera, channels).image.unbind(-1)
        squared_errors = second_moment - 2 * first_moment * target + target.square()
        return config.depth_weight * (weights * (squared_errors.clamp(min=0) + config.depth_smoothing**2).sqrt()).mean()
