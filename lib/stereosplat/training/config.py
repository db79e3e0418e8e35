"""The training hyperparameters and schedule. Steps are numbered from 1."""

from dataclasses import dataclass

from stereosplat.errors import InputError
from stereosplat.gaussians import INITIAL_OPACITY, MAX_SH_DEGREE

MIN_GAUSSIAN_BUDGET = 100


@dataclass(frozen=True)
class TrainConfig:
    """The defaults are those of Inria's 3DGS code (Kerbl et al. 2023) as of October 2024.

    `steps` scales the decay of the position learning rate and the end of densification. The intervals do not scale:
    they are the time Adam needs to respond, which a shorter run does not change.
    """

    steps: int = 30_000
    seed: int = 0
    max_gaussians: int | None = None  # never exceeded, at least MIN_GAUSSIAN_BUDGET. Not Inria's

    initial_opacity: float = INITIAL_OPACITY
    extent_factor: float = 1.1  # the scene extent divided by the largest distance of a camera from the mean camera
    ssim_weight: float = 0.2  # the weight of L1 is 1 - ssim_weight
    max_sh_degree: int = MAX_SH_DEGREE
    sh_interval: int = 1_000  # steps between increments of the SH degree

    initial_position_lr: float = 1.6e-4  # times the extent
    final_position_lr: float = 1.6e-6
    scale_lr: float = 5e-3
    rotation_lr: float = 1e-3
    opacity_lr: float = 0.025
    sh_dc_lr: float = 2.5e-3
    sh_rest_lr: float = 1.25e-4
    adam_betas: tuple[float, float] = (0.9, 0.999)
    adam_epsilon: float = 1e-15

    densify_interval: int = 100
    densify_warmup_steps: int = 500
    densify_warmup_max_fraction: float = 0.1  # of `steps`, so that a short run still densifies. Not Inria's
    densify_until_fraction: float = 0.5  # of `steps`
    densify_min_gradient: float = 2e-4  # in normalized device coordinates
    max_clone_scale: float = 0.01  # times the extent; larger Gaussians are split
    split_scale_divisor: float = 1.6
    prune_min_opacity: float = 0.005
    prune_max_scale: float = 0.1  # times the extent
    opacity_reset_interval: int = 3_000
    opacity_reset_value: float = 0.01
    spatial_sort_interval: int = 400  # steps between Morton sorts, for memory locality. Not Inria's

    def __post_init__(self) -> None:
        if self.max_gaussians is not None and self.max_gaussians < MIN_GAUSSIAN_BUDGET:
            raise InputError(f"max_gaussians is {self.max_gaussians}; expected at least {MIN_GAUSSIAN_BUDGET}.")

    def get_learning_rates(self, step: int, extent: float) -> dict[str, float]:
        """Return the learning rate of each tensor of `Gaussians`. That of the means decays exponentially."""
        decay = (self.final_position_lr / self.initial_position_lr) ** (step / self.steps)
        return {
            "means": extent * self.initial_position_lr * decay,
            "log_scales": self.scale_lr,
            "quaternions": self.rotation_lr,
            "opacity_logits": self.opacity_lr,
            "sh_dc": self.sh_dc_lr,
            "sh_rest": self.sh_rest_lr,
        }

    def get_budget(self, pixel_count: int) -> int | None:
        """Return the maximum number of Gaussians, if any, for training images of `pixel_count` pixels each."""
        return self.max_gaussians

    def get_sh_degree(self, step: int) -> int:
        return min(step // self.sh_interval, self.max_sh_degree)

    def should_control_density(self, step: int) -> bool:
        """Return whether `step` lies in the phase of densification, pruning and opacity resets."""
        return step < self.densify_until_fraction * self.steps

    def should_densify(self, step: int) -> bool:
        warmup_steps = min(self.densify_warmup_steps, self.densify_warmup_max_fraction * self.steps)
        return self.should_control_density(step) and step > warmup_steps and step % self.densify_interval == 0

    def should_prune_large(self, step: int) -> bool:
        return step > self.opacity_reset_interval

    def should_reset_opacity(self, step: int) -> bool:
        return self.should_control_density(step) and step % self.opacity_reset_interval == 0
