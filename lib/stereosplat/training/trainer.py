"""The training loop (Kerbl et al. 2023, algorithm 1)."""

import logging
import math
import time
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from stereosplat.gaussians import Gaussians
from stereosplat.geometry import Camera
from stereosplat.parallel import map_in_threads
from stereosplat.render import backend, render
from stereosplat.render.image_formation import RenderOutput
from stereosplat.scene import PointCloud, View
from stereosplat.training import exposure
from stereosplat.training.budget import compute_growth_limit, limit_initial_points
from stereosplat.training.checkpoint import TrainingState
from stereosplat.training.completion import color_unseen_gaussians
from stereosplat.training.config import TrainConfig
from stereosplat.training.cpu.step import run_cpu_step
from stereosplat.training.densification import DensificationStats, densify_and_prune, reset_opacity
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.loss import Target, apply_mask, compute_photometric_loss, resolve_target
from stereosplat.training.numba_cuda.step import run_cuda_step
from stereosplat.training.optimizer import Adam
from stereosplat.training.views import TrainingView
from stereosplat.training.vr import VrConfig, create_surfels, decay_opacities

MIN_CHECKPOINT_INTERVAL_S = 15.0
_CHECKPOINT_INTERVAL_FACTOR = 50  # times the duration of the last save, so that saving takes at most 2% of the time
_HISTORY_INTERVAL = 50  # steps per row of the history
_LOG_INTERVAL_S = 60.0  # between progress messages, when stderr is not a terminal
_VIEW_ORDER_STREAM, _SPLIT_STREAM, _COMPLETION_STREAM = range(3)  # RNG streams

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainer:
    """The constant inputs of a training run. `extent` is the scene's radius in scene units."""

    views: list[TrainingView]
    extent: float
    config: TrainConfig

    @classmethod
    def from_views(
        cls,
        views: list[View],
        config: TrainConfig,
        device: str,
        depth_supervision: dict[int, DepthSupervision] | None = None,
    ) -> Trainer:
        """Load the images and masks of `views` onto `device`. `depth_supervision` is keyed by index in `views`."""
        centres = np.array([view.camera.centre for view in views])
        extent = config.extent_factor * float(np.linalg.norm(centres - centres.mean(0), axis=1).max())
        downscale = isinstance(config, VrConfig) and config.coarse_fraction > 0
        shift = isinstance(config, VrConfig) and len(views) <= config.max_shifted_views

        def load_view(index: int) -> TrainingView:
            supervision = (depth_supervision or {}).get(index)
            return TrainingView.from_view(views[index], device, supervision, downscale=downscale, shift=shift)

        return cls(list(map_in_threads(load_view, range(len(views)))), extent, config)

    def compensate_exposure(self, points: PointCloud) -> tuple[Trainer, PointCloud]:
        """Return the trainer and `points` with all colours at the capture's mean exposure and white balance."""
        samples = []
        for view in self.views:
            depth = view.depth_supervision.depth if view.depth_supervision else None
            samples.append(exposure.ColorSamples.from_view(view.camera, view.image, view.mask, depth))
        if (gains := exposure.estimate_gains(samples)) is None:
            return self, points
        log.info("Compensating exposure and white balance by up to %.1f stops", np.abs(np.log2(gains)).max())
        views = [view.remove_gains(view_gains) for view, view_gains in zip(self.views, gains)]
        return replace(self, views=views), exposure.compensate_points(points, samples, gains)

    def create_initial_gaussians(self, points: PointCloud) -> Gaussians:
        """Return the recipe's Gaussian at each point, on the CPU."""
        if not isinstance(self.config, VrConfig):
            return Gaussians.from_points(points, self.config.initial_opacity)
        is_measured = np.zeros(len(points), bool)
        for view in self.views:
            if view.depth_supervision:
                is_measured[view.depth_supervision.find_measured_points(points.positions, view.camera)] = True
        return create_surfels(points, is_measured, self.config)

    def get_view_index(self, step: int) -> int:
        """Return the index of the view for `step`. Each epoch is a random permutation of the views."""
        epoch, position = divmod(step - 1, len(self.views))
        rng = np.random.default_rng([self.config.seed, _VIEW_ORDER_STREAM, epoch])
        return int(rng.permutation(len(self.views))[position])

    def get_budget(self) -> int | None:
        """Return the maximum number of Gaussians, if any."""
        return self.config.get_budget(max(math.prod(view.camera.size) for view in self.views))

    def run_training_step(self, state: TrainingState) -> Tensor:
        """Advance `state` by one optimizer step and the density control that is due. Returns the photometric loss."""
        config = self.config
        optimizer = state.optimizer
        step = state.step + 1
        if optimizer.gaussians.sh_degree < config.get_sh_degree(step):
            # An inactive SH band has zero gradients, so adding it now is equivalent to having stored it all along.
            optimizer.transform_state(lambda gaussians: gaussians.with_sh_degree(config.get_sh_degree(step)))

        view = self.views[self.get_view_index(step)]
        if isinstance(config, VrConfig):
            view = view.select_resolution(step / max(config.coarse_fraction * config.steps, 1))
            if view.depth_supervision and step % config.depth_interval == 0:
                view.depth_supervision.accumulate_gradients(optimizer.gaussians, view.camera, config, view.mask)
            view = view.select_shift((step - 1) // len(self.views))
        learning_rates = config.get_learning_rates(step, self.extent)
        target = view.get_target()
        output, loss = run_optimizer_step(optimizer, view.camera, target, step, learning_rates, config, view.mask)
        if isinstance(config, VrConfig) and (decay := config.get_opacity_decay(step)):
            decay_opacities(optimizer.gaussians, output.visible, decay)

        if config.should_control_density(step):
            state.densification_stats.accumulate_view(output)
        if config.should_densify(step):
            rng = np.random.default_rng([config.seed, _SPLIT_STREAM, step])
            gradient_norms = state.densification_stats.mean_gradient_norms
            growth_limit = compute_growth_limit(len(optimizer.gaussians), self.get_budget(), step, config)
            prune_large = config.should_prune_large(step)
            densify_and_prune(optimizer, gradient_norms, self.extent, prune_large, rng, config, growth_limit)
            if step % config.spatial_sort_interval == 0:
                optimizer.transform_state(itemgetter(optimizer.gaussians.compute_morton_order()))
            state.densification_stats = DensificationStats.from_gaussians(optimizer.gaussians)
        if config.should_reset_opacity(step):
            reset_opacity(optimizer, config.opacity_reset_value)
        state.step = step
        return loss.detach()


def run_optimizer_step(
    optimizer: Adam,
    camera: Camera,
    target: Target,
    step: int,
    learning_rates: dict[str, float],
    config: TrainConfig,
    mask: Tensor | None = None,
) -> tuple[RenderOutput, Tensor]:
    """Render one view, backpropagate the photometric loss and apply Adam, on the backend for the Gaussians' device.

    Args:
        optimizer: Holds the Gaussians, which are updated in place. An existing `grad` is added to the gradient.
        camera: The view's camera.
        target: The view's image [H, W, 3] in [0, 1].
        step: The step number, from 1, for Adam's bias correction.
        learning_rates: The learning rate of each tensor of `Gaussians`.
        config: The loss weight and Adam's hyperparameters.
        mask: True [H, W] where `target` is valid. See `loss.apply_mask`.

    Returns:
        The render before the update, and its loss.
    """
    means = optimizer.gaussians.means
    if backend.uses_numba_cuda(means):
        return run_cuda_step(optimizer, camera, target, step, learning_rates, config, mask)
    run_step = run_autograd_step if means.is_cuda else run_cpu_step
    return run_step(optimizer, camera, target, step, learning_rates, config, mask)


@torch.enable_grad()
def run_autograd_step(
    optimizer: Adam,
    camera: Camera,
    target: Target,
    step: int,
    learning_rates: dict[str, float],
    config: TrainConfig,
    mask: Tensor | None = None,
) -> tuple[RenderOutput, Tensor]:
    """Implement `run_optimizer_step` with autograd. This is the gsplat backend's step, and the others' reference."""
    output = render(optimizer.gaussians, camera)
    target = resolve_target(target, output.image)
    loss = compute_photometric_loss(apply_mask(output.image, mask), apply_mask(target, mask), config.ssim_weight)
    loss.backward()
    optimizer.apply_gradients(step, learning_rates, config)
    return output, loss


def train_gaussians(
    views: list[View],
    initial_points: PointCloud,
    config: TrainConfig,
    device: str,
    checkpoint_path: Path | None = None,
    depth_supervision: dict[int, DepthSupervision] | None = None,
) -> TrainingState:
    """Fit Gaussians to `views`, ignoring their masked pixels.

    Args:
        views: The training views, at the training resolution.
        initial_points: One Gaussian is initialized at each point, as far as `config.max_gaussians` allows.
        config: The hyperparameters and schedule.
        device: "cpu" or "cuda".
        checkpoint_path: Training resumes from this file if it exists, and saves to it periodically.
        depth_supervision: Target depths by index in `views`, used if `config` is a `VrConfig`.

    Returns:
        The state after `config.steps` steps.
    """
    trainer = Trainer.from_views(views, config, device, depth_supervision)
    points = limit_initial_points(initial_points, trainer.get_budget())
    if isinstance(config, VrConfig) and config.compensate_exposure:
        trainer, points = trainer.compensate_exposure(points)
    if checkpoint_path and checkpoint_path.exists():
        state = TrainingState.load(checkpoint_path, device)
        log.info("Resuming from step %d", state.step)
    else:
        gaussians = trainer.create_initial_gaussians(points).to(device)
        state = TrainingState.from_gaussians(gaussians[gaussians.compute_morton_order()])

    start_time = time.monotonic() - (state.history[-1]["seconds"] if state.history else 0)
    next_checkpoint_time = time.monotonic() + MIN_CHECKPOINT_INTERVAL_S
    next_log_time = time.monotonic() + _LOG_INTERVAL_S
    # With disable=None, tqdm draws its bar only if stderr is a terminal.
    with tqdm(desc="Training", total=config.steps, initial=state.step, unit="step", mininterval=2, disable=None) as bar:
        while state.step < config.steps:
            step_count = min(_HISTORY_INTERVAL, config.steps - state.step)
            losses = [trainer.run_training_step(state) for _ in range(step_count)]
            gaussian_count = len(state.gaussians)
            loss = torch.stack(losses).mean().item()
            now = time.monotonic()
            seconds = now - start_time
            state.history.append({"step": state.step, "loss": loss, "gaussians": gaussian_count, "seconds": seconds})
            status = f"loss {loss:.4f}, {gaussian_count:,} Gaussians"
            bar.set_postfix_str(status, refresh=False)
            bar.update(step_count)
            if bar.disable and now >= next_log_time:
                log.info("Step %d of %d after %.0f s: %s", state.step, config.steps, seconds, status)
                next_log_time = now + _LOG_INTERVAL_S
            if checkpoint_path and now >= next_checkpoint_time:
                state.save(checkpoint_path)
                save_seconds = time.monotonic() - now
                next_checkpoint_time = now + max(MIN_CHECKPOINT_INTERVAL_S, _CHECKPOINT_INTERVAL_FACTOR * save_seconds)
    if isinstance(config, VrConfig) and config.color_unseen:
        rng = np.random.default_rng([config.seed, _COMPLETION_STREAM])
        color_unseen_gaussians(state.gaussians, trainer.views, rng)
    return state
