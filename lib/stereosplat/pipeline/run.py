"""One scene trained from one initialization, and evaluated."""

import logging
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch

from stereosplat.errors import NotComputed
from stereosplat.gaussians import MAX_SH_DEGREE, Gaussians
from stereosplat.initialization.registry import InitializationSpec, get_method
from stereosplat.kernels import hardware
from stereosplat.metrics import blur, pixelwise
from stereosplat.pipeline import initialization
from stereosplat.pipeline.evaluation import Evaluation
from stereosplat.pipeline.settings import VR_RECIPE, Settings
from stereosplat.render import backend, image_formation
from stereosplat.run_directory import get_default_method_name, validate_name
from stereosplat.scene import Scene
from stereosplat.store import Store
from stereosplat.store.hyperparameters import get_key_fields
from stereosplat.training import budget, completion, depth_loss, exposure, views, vr
from stereosplat.training.loss import compute_photometric_loss
from stereosplat.training.self_check import check_cpu_step, check_device
from stereosplat.training.trainer import train_gaussians

log = logging.getLogger(__name__)


def check_run(init: InitializationSpec, settings: Settings) -> None:
    """Raise InputError now for a missing input or device, which would otherwise fail after preparation."""
    initialization.validate_inputs(init, settings)
    check_device(settings.resolve_defaults().device)


class Run(Evaluation):
    """A training from the initialization `init`. See `Evaluation` for the other arguments and the results.

    Attributes:
        init: The initialization's name, file or function.
        is_user_supplied: Whether the initial points are the user's, and so may depend on test views.
    """

    def __init__(
        self,
        scene: Scene,
        init: InitializationSpec,
        settings: Settings,
        store: Store,
        capture: str | Path | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(scene, settings, store, capture)
        scene.check_split()
        method = get_method(init)
        self._init_spec = init
        self.init = init if isinstance(init, str) else method.name
        self.is_user_supplied = method.is_user_supplied
        default_name = get_default_method_name(method.name, settings.recipe)
        self.name = validate_name("method", default_name if name is None else name)
        self.train_config = self.settings.build_train_config()
        self._trained_gaussians: Gaussians | None = None  # set if this object trained the model

    @cached_property
    def start(self) -> initialization.Initialization:
        """The initialization."""
        return initialization.build_initialization(self.scene, self._init_spec, self.settings, self.store)

    @cached_property
    def ply_path(self) -> Path:
        """The trained model's file. The first access trains it, or resumes from a checkpoint."""
        points = self.start.points
        depth_supervision = None
        if self.start.fusion and self.settings.recipe == VR_RECIPE:
            depth_supervision = initialization.build_depth_supervision(self.scene, self.start.fusion)

        def build(directory: Path) -> None:
            check_device(self.device)
            if self.device == "cpu":
                check_cpu_step()
            log.info("Training from %s: %s points, %d views", self.init, f"{len(points):,}", len(self.train_views))
            checkpoint_path = directory / "checkpoint.pt"
            state = train_gaussians(
                self.train_views, points, self.train_config, self.device, checkpoint_path, depth_supervision
            )
            gaussians = state.gaussians.map(torch.Tensor.detach)
            gaussians.save_ply(directory / "point_cloud.ply")
            if all(tensor.isfinite().all() for tensor in gaussians.tensors.values()):  # else the reader filters them
                self._trained_gaussians = gaussians.with_sh_degree(MAX_SH_DEGREE)
            pd.DataFrame(state.history).to_csv(directory / "history.csv", index=False)
            (directory / "hardware.txt").write_text(hardware.describe_device(self.device))
            checkpoint_path.unlink(missing_ok=True)

        recipe_modules = [exposure, completion, depth_loss, views, vr] if self.settings.recipe == VR_RECIPE else []
        if self.train_config.max_gaussians is not None:
            recipe_modules.append(budget)
        inputs = {
            "views": self.train_views,
            "initialization": points,
            "config": asdict(self.train_config),
            "depth_supervision": depth_supervision,
            "device": self.device,
            "backend": backend.get_cuda_backend() if self.device == "cuda" else None,
            **get_key_fields(compute_photometric_loss, image_formation, blur, pixelwise, *recipe_modules),
        }
        return self.store.get_or_compute("training", 1, inputs, build, resumable=True) / "point_cloud.ply"

    @cached_property
    def gaussians(self) -> Gaussians:
        """The trained model: on the run's device, or on the CPU where that is absent, as on a cluster's login node."""
        path = self.ply_path
        return self._load_gaussians(path) if self._trained_gaussians is None else self._trained_gaussians

    @property
    def gaussian_count(self) -> int:
        return int(self.history["gaussians"].iloc[-1])

    @property
    def initial_point_count(self) -> int:
        return len(self.start.points)

    @property
    def training_seconds(self) -> float:
        return float(self.history["seconds"].iloc[-1])

    @property
    def hardware(self) -> str:
        """The processor that trained the model."""
        path = self.ply_path.with_name("hardware.txt")
        return path.read_text() if path.exists() else "not recorded"

    @property
    def history(self) -> pd.DataFrame:
        """The columns `step`, `loss`, `gaussians` and `seconds`, at intervals during training."""
        return pd.read_csv(self.ply_path.with_name("history.csv"))

    def compute_metric(self, name: str) -> list[float]:
        """Return the column `name` of `scores`. None is computed if the initialization may have seen a test view."""
        if leaked := self.start.non_training_images:
            raise NotComputed(
                f"the imported prediction used {len(leaked)} held-out or other images that are not training views, "
                f"such as {leaked[0]}"
            )
        return super().compute_metric(name)
