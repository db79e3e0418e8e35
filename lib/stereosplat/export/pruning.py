"""Reduce a model to a budget: keep the Gaussians that contribute most, and refit them to the model's own renders.

No image is read. Colours are those of SH degree 0 throughout, which halves the cost of a render.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import mse_loss
from tqdm import tqdm

from stereosplat.export.source import LoadedModel, create_exterior_camera
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.merge import merge_into_neighbors
from stereosplat.gaussians.ply import SH_C0
from stereosplat.geometry import Camera, interpolate_camera
from stereosplat.io.images import limit_width
from stereosplat.render import render
from stereosplat.training.config import TrainConfig
from stereosplat.training.optimizer import Adam

MAX_CAMERA_COUNT = 64
MAX_WIDTH_PX = 1600
MAX_UNFITTED_RMS_ERROR = 0.008  # 42 dB, which is less than the encoding changes
# That of the means is relative to each Gaussian's largest scale.
LEARNING_RATES = {"means": 0.02, "log_scales": 0.03, "quaternions": 0.007, "opacity_logits": 0.15, "sh_dc": 0.03}
FULL_RATE_RMS_ERROR = 0.03  # the learning rates fall in proportion below this, so that Adam adds no noise to a good fit
FINAL_RATE_FRACTION = 0.1
ADAM_BETAS = 0.8, 0.99
_ERROR_VIEW_COUNT = 4


class Contributions(NamedTuple):
    """Sums over the pixels of several views, and those views' renders.

    Attributes:
        weights: [N], of each Gaussian's squared compositing weight.
        removal_errors: [N], of the squared change of colour if that Gaussian alone were removed.
        images: [H, W, 3] for each view.
    """

    weights: Tensor
    removal_errors: Tensor
    images: list[Tensor]


def select_pruning_cameras(model: LoadedModel) -> tuple[list[Camera], str]:
    """Return at most `MAX_CAMERA_COUNT` cameras to measure contributions from, and a description of them."""
    source = model.source
    available = list(map(model.to_local_camera, (source.training_cameras or source.cameras).values()))
    cameras = available[:: math.ceil(len(available) / MAX_CAMERA_COUNT) or 1]
    if source.training_cameras:
        description = "training cameras"
    elif available:
        cameras = [interpolate_camera(camera, available) for camera in cameras]
        description = "poses between those of cameras.json"
    else:
        cameras = [create_exterior_camera(model.sampled_means, each) for each in Rotation.create_group("T").as_matrix()]
        description = "poses around the model"
    return [camera.resize(*limit_width(camera.size, MAX_WIDTH_PX)) for camera in cameras], description


def prune_to_budget(gaussians: Gaussians, cameras: list[Camera], max_gaussians: int, refit_steps: int) -> Gaussians:
    """Return the `max_gaussians` of the largest contribution to `cameras`.

    If that changes the renders visibly and `refit_steps` is not 0, they are fitted to renders of `gaussians` from
    `cameras` and from poses halfway between them. The others are merged into them first, if that lowers the error.
    """
    weights, removal_errors, images = compute_contributions(gaussians, cameras)
    kept_indices = (weights * removal_errors.sqrt()).topk(max_gaussians).indices.sort().values
    pruned = gaussians[kept_indices]
    if not refit_steps or (pruned_error := _measure_rms_error(pruned, cameras, images)) < MAX_UNFITTED_RMS_ERROR:
        return pruned
    merged = merge_into_neighbors(gaussians.to("cpu"), kept_indices.cpu(), weights.cpu()).to(str(weights.device))
    initial = merged if _measure_rms_error(merged, cameras, images) < pruned_error else pruned
    midpoints = [interpolate_camera(camera, cameras) for camera in cameras]
    midpoints = list({camera.centre.round(9).tobytes(): camera for camera in midpoints}.values())
    images += [render(gaussians.with_sh_degree(0), camera).image for camera in midpoints]
    return refit_to_images(initial, cameras + midpoints, images, refit_steps)


def _measure_rms_error(gaussians: Gaussians, cameras: list[Camera], images: list[Tensor]) -> float:
    """Return the error at `_ERROR_VIEW_COUNT` or fewer of the views."""
    views = list(zip(cameras, images))[:: math.ceil(len(cameras) / _ERROR_VIEW_COUNT)]
    errors = [mse_loss(render(gaussians.with_sh_degree(0), camera).image, image).item() for camera, image in views]
    return math.sqrt(sum(errors) / len(errors))


@torch.enable_grad()
def compute_contributions(gaussians: Gaussians, cameras: list[Camera]) -> Contributions:
    """Estimate the contributions with one backward pass per camera.

    Where the image's gradient is random signs, a parameter's squared gradient is an unbiased estimate of the sum over
    pixels of its squared derivatives (Hutchinson's estimator). A pixel is linear in each opacity, so the derivative by
    the logarithm of an opacity is the change of colour on removing that Gaussian.
    """
    colors = (gaussians.sh_dc * SH_C0 + 0.5).clamp(min=0).requires_grad_()
    logits = gaussians.opacity_logits.clamp(max=6).requires_grad_()  # below MAX_ALPHA, where the gradient is 0
    model = replace(gaussians.with_sh_degree(0), opacity_logits=logits)
    generator = torch.Generator().manual_seed(0)
    weights = torch.zeros_like(colors)
    logit_errors = torch.zeros_like(logits)
    images = []
    for camera in tqdm(cameras, "Contributions", unit="view", delay=2, mininterval=2):
        image = render(model, camera, colors).image
        signs = torch.empty(image.shape).bernoulli_(generator=generator).mul_(2).sub_(1).to(image.device)
        d_colors, d_logits = torch.autograd.grad(image, [colors, logits], signs)
        weights.addcmul_(d_colors, d_colors)
        logit_errors.addcmul_(d_logits, d_logits)
        images.append(image.detach())
    return Contributions(weights.mean(dim=1), logit_errors / (-logits.detach()).sigmoid().square(), images)


@torch.enable_grad()
def refit_to_images(gaussians: Gaussians, cameras: list[Camera], images: list[Tensor], step_count: int) -> Gaussians:
    """Minimize the squared error against `images` with Adam, one view per step. `sh_rest` is not changed."""
    sizes = gaussians.log_scales.amax(dim=1, keepdim=True).exp()
    # The optimizer's means are offsets, in units of `sizes`.
    optimizer = Adam.from_gaussians(replace(gaussians.with_sh_degree(0), means=0 * gaussians.means).map(torch.clone))
    config = TrainConfig(adam_betas=ADAM_BETAS)

    def build_gaussians() -> Gaussians:
        return replace(optimizer.gaussians, means=gaussians.means.addcmul(optimizer.gaussians.means, sizes))

    order = torch.randperm(len(cameras), generator=torch.Generator().manual_seed(0)).tolist()
    for step in tqdm(range(step_count), "Refitting", unit="step", delay=2, mininterval=2):
        index = order[step % len(order)]
        loss = mse_loss(render(build_gaussians(), cameras[index]).image, images[index])
        loss.backward()
        decay = 1 - (1 - FINAL_RATE_FRACTION) * step / step_count
        factor = decay * min(1, loss.item() ** 0.5 / FULL_RATE_RMS_ERROR)
        optimizer.apply_gradients(step + 1, {name: rate * factor for name, rate in LEARNING_RATES.items()}, config)
    return replace(build_gaussians(), sh_rest=gaussians.sh_rest).map(torch.Tensor.detach)
