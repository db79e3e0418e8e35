"""Evaluate the binocular metrics of any trained model, view by view."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from stereosplat.binocular.evaluator import DISPLAY_PIXELS_PER_DEG, BinocularEvaluator
from stereosplat.binocular.findings import Findings
from stereosplat.errors import InputError, NotComputed
from stereosplat.gaussians import Gaussians
from stereosplat.geometry import Camera, FloatArray
from stereosplat.io import images
from stereosplat.io.metric_columns import (
    BINOCULAR_COLUMNS,
    BINOCULAR_SCORE,
    BINOCULAR_VERSION,
    DISPARITY_ERROR,
    VERSION_COLUMN,
)
from stereosplat.pipeline.camera_sources import assume_scale, find_cameras_file, read_camera_source
from stereosplat.pipeline.evaluation import Evaluation
from stereosplat.pipeline.model_frame import align_model
from stereosplat.pipeline.reference import (
    SPARSE_REFERENCE_REASON,
    Reference,
    read_reference,
    read_scene_reference,
)
from stereosplat.pipeline.resolution import MAX_SIDE, MAX_WIDTH, MIN_SIDE
from stereosplat.pipeline.settings import Settings
from stereosplat.render import render_pixels
from stereosplat.run_directory import MODEL_FILE
from stereosplat.scene import MetricScale
from stereosplat.stereo.pair import StereoConfig
from stereosplat.stereo.rendering import scale_to_metres
from stereosplat.training.self_check import check_device

_VISIBILITY_SAMPLE_COUNT = 1000


@dataclass(frozen=True, eq=False)
class Audit:
    """A model and the cameras to evaluate it from.

    Attributes:
        gaussians: The model, in the cameras' frame.
        cameras: By view name.
        scale: Metres per unit of that frame.
        config: The geometry of the eyes.
        reference: The geometry that the disparity error is measured against.
        pixels_per_deg: The display's resolution.
        is_frame_verified: False if nothing confirmed that the model is in the cameras' frame.
    """

    gaussians: Gaussians
    cameras: dict[str, Camera]
    scale: MetricScale
    config: StereoConfig
    reference: Reference | None = None
    pixels_per_deg: float = DISPLAY_PIXELS_PER_DEG
    is_frame_verified: bool = True

    @classmethod
    def of_run(cls, run: Evaluation) -> Audit:
        """Audit a run from its test views, against its capture's reference if there is one."""
        reference = None
        with suppress(NotComputed):
            source = run.find_reference()
            reference = read_scene_reference(source, run.scene, str(run.gaussians.means.device))
        cameras = {view.stem: view.camera for view in run.test_views}
        return cls(run.gaussians, cameras, run.scene.scale, run.stereo_config, reference)

    @classmethod
    def of_files(
        cls,
        model: str | Path,
        cameras: str | Path | None = None,
        truth: str | Path | None = None,
        width: int | None = None,
        *,
        check_frame: bool = True,
        **settings: Any,
    ) -> Audit:
        """Audit a model on disk.

        Args:
            model: A 3DGS PLY or a run directory.
            cameras: Anything that `read_camera_source` reads. The default is the model's cameras.json.
            truth: Reference geometry, in any form that `read_reference` reads.
            width: The width to render, in pixels. The default is a run's own, or the cameras' up to 1,600.
            check_frame: Whether to refuse a model that does not fit the cameras' points or images.
            **settings: `metres_per_unit` (per unit of the capture), `ipd_m`, `convergence_m` and `device`. They
                override a run directory's own.

        Raises:
            InputError: An argument or a file is invalid, or the model is in another frame than the cameras.
        """
        resolved = Settings.from_dict(settings).resolve_defaults()
        device = str(resolved.device)
        check_device(device)
        if not Path(model).exists():
            raise InputError(f"{model} does not exist. Give a 3D Gaussian Splatting PLY, or a run directory.")
        ply_path = Path(model, MODEL_FILE) if Path(model).is_dir() else Path(model)
        source = read_camera_source(Path(cameras or find_cameras_file(ply_path)))
        resized = {name: _resize_camera(name, camera, width, source.is_run) for name, camera in source.cameras.items()}
        gaussians, is_frame_verified = align_model(ply_path, source, check_fit=check_frame)
        _check_visibility(list(resized.values()), gaussians.means.numpy(), ply_path)
        if resolved.metres_per_unit:
            scale = MetricScale(resolved.metres_per_unit, "given").to_local_frame(source.world_transform)
        else:
            scale = source.scale or assume_scale(source)
        config = replace(source.config, **{name: settings[name] for name in settings.keys() & vars(source.config)})
        reference = None
        try:
            if truth:
                reference = read_reference(truth, source, scale.metres_per_unit, device, check_fit=check_frame)
        except NotComputed as reason:
            raise InputError(f"The reference {truth} has no points. Give one that has, or none.") from reason
        return cls(gaussians.to(device), resized, scale, config, reference, is_frame_verified=is_frame_verified)

    def findings(self, view: str) -> Findings:
        """Compute the images, maps and metrics of the named view."""
        image = render_pixels(*scale_to_metres(self.gaussians, self.cameras[view], self.scale.metres_per_unit))
        return self._make_evaluator(view).compute_findings(image, self._get_reference_depth_m(view))

    def ranking(self) -> pd.DataFrame:
        """Return the table of audit.csv: one row per view, the worst first and withheld views last."""
        table = pd.DataFrame(
            map(self._compute_row, tqdm(self.cameras, "Auditing", unit="view", delay=2, mininterval=2))
        )
        table = table.astype({"worst_y": "Int64", "worst_x": "Int64"})
        return table.sort_values(BINOCULAR_SCORE, ascending=False, kind="stable", ignore_index=True)

    def _compute_row(self, view: str) -> dict[str, Any]:
        evaluator = self._make_evaluator(view)
        metrics = dict.fromkeys(BINOCULAR_COLUMNS, np.nan) | evaluator.compute_metrics(
            self._get_reference_depth_m(view)
        )
        reasons = {
            BINOCULAR_SCORE: evaluator.withheld_reason,
            DISPARITY_ERROR: SPARSE_REFERENCE_REASON if self.reference else "no reference was given",
        }
        notes = [f"{name} not computed: {reasons[name]}" for name, value in metrics.items() if np.isnan(value)]
        worst_y, worst_x = (None, None) if evaluator.withheld_reason else evaluator.find_worst_pixel()
        return {
            "view": view,
            **metrics,
            "worst_y": worst_y,
            "worst_x": worst_x,
            "scale": str(self.scale),
            VERSION_COLUMN: BINOCULAR_VERSION,
            "not_computed": "; ".join(notes),
            "frame_verified": self.is_frame_verified,
        }

    def _make_evaluator(self, view: str) -> BinocularEvaluator:
        camera = self.cameras[view]
        evaluator = BinocularEvaluator.from_gaussians(self.gaussians, camera, self.scale.metres_per_unit, self.config)
        return replace(evaluator, pixels_per_deg=self.pixels_per_deg)

    def _get_reference_depth_m(self, view: str) -> FloatArray | None:
        if self.reference is None:
            return None
        return self.reference.get_depth(view, self.cameras[view]) * self.scale.metres_per_unit


def _resize_camera(name: str, camera: Camera, width: int | None, has_trained_size: bool) -> Camera:
    """Resize to `width` or the trained size. Inria's trainer lists full-size cameras, and trains at most 1,600 wide."""
    if width:
        size = images.downscale_size(camera.size, camera.width / width)
    else:
        size = camera.size if has_trained_size else images.limit_width(camera.size, MAX_WIDTH)
    if not MIN_SIDE <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(
            f"View {name} would be {size[0]} x {size[1]} pixels. "
            f"Choose a --width that keeps both sides between {MIN_SIDE} and {MAX_SIDE:,}."
        )
    return camera.resize(*size)


def _check_visibility(cameras: list[Camera], means: FloatArray, ply_path: Path) -> None:
    sample = means[:: len(means) // _VISIBILITY_SAMPLE_COUNT + 1]
    if not any(len(camera.compute_visible_depths(sample)) for camera in cameras):
        raise InputError(f"The cameras see nothing of {ply_path}. Give those that it was trained with.")
