"""The results of another trainer's model or of another rasterizer's images, evaluated as a run's are."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from stereosplat.errors import InputError, NotComputed
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.ply import read_gaussian_count
from stereosplat.geometry import FloatArray
from stereosplat.io import images
from stereosplat.pipeline import binocular, model_frame
from stereosplat.pipeline.camera_sources import CameraSource
from stereosplat.pipeline.evaluation import Evaluation
from stereosplat.pipeline.render_files import RenderFiles
from stereosplat.pipeline.settings import Settings
from stereosplat.run_directory import MODEL_FILE, validate_name
from stereosplat.scene import Scene, View
from stereosplat.stereo.pair import StereoPair
from stereosplat.store import Store

NO_MODEL_REASON = "the method provides renders and no model"


def check_external_path(path: Path) -> None:
    """Raise InputError if `path` does not exist."""
    if not path.exists():
        raise InputError(f"{path} does not exist; expected a PLY or SPZ model, or a directory of renders.")


def list_external_inputs(path: Path) -> list[Path]:
    """Return `path` and, for a model, the files around it that give its frame."""
    return [path] if path.is_dir() else [path, *model_frame.list_frame_files(path)]


class ExternalRun(Evaluation):
    """A method that stereosplat did not train, so what it was trained on is unknown.

    Args:
        path: A PLY or SPZ model, or a directory of images rendered from a run's eye_cameras.json.
        name: The method's name.
        check_frame: Whether to refuse a model that does not fit the scene's points and images.
        options: The keyword arguments of `Evaluation`, which describes the other arguments and the results.
    """

    is_external = True
    hardware = "not recorded"

    def __init__(
        self,
        scene: Scene,
        path: str | Path,
        name: str,
        settings: Settings,
        store: Store,
        capture: str | Path | None = None,
        *,
        check_frame: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(scene, settings, store, capture, **options)
        self.path = Path(path)
        self.name = validate_name("method", name)
        self.has_model = not self.path.is_dir()
        self.check_frame = check_frame

    @cached_property
    def ply_path(self) -> Path:
        """The model as a standard PLY in the scene's frame. Raises NotComputed for renders."""
        if not self.has_model:
            raise NotComputed(NO_MODEL_REASON)
        check_external_path(self.path)
        source = CameraSource.from_scene(self.scene)

        def build(directory: Path) -> None:
            model = model_frame.load_aligned_model(self.path, source, check_fit=self.check_frame)
            model.save_ply(directory / MODEL_FILE, pad_sh=False)

        inputs = {
            "files": list_external_inputs(self.path),
            "suffix": self.path.suffix.lower(),
            "evidence": (source.cameras, source.points, source.images, source.world_transform),
            "check_frame": self.check_frame,
        }
        return self.store.get_or_compute("external", 2, inputs, build) / MODEL_FILE

    @cached_property
    def gaussians(self) -> Gaussians:
        """The model in the scene's frame. Raises NotComputed for renders."""
        return self._load_gaussians(self.ply_path)

    @property
    def gaussian_count(self) -> int | None:
        return read_gaussian_count(self.ply_path) if self.has_model else None

    @property
    def history(self) -> pd.DataFrame:
        """The columns of a training history, with no rows."""
        return pd.DataFrame(columns=["step", "loss", "gaussians", "seconds"], dtype=float)

    def compute_metric(self, name: str) -> list[float]:
        if name in binocular.COLUMNS and not self.has_model:
            raise NotComputed(NO_MODEL_REASON)
        return super().compute_metric(name)

    @cached_property
    def _render_files(self) -> RenderFiles:
        return RenderFiles.from_directory(self.path, self.test_views)

    def _render_centre(self, view: View) -> images.Uint8Image:
        if self.has_model:
            return super()._render_centre(view)
        return images.read_image(self._render_files.centre[view.stem])

    def _render_stereo(self, view: View) -> tuple[StereoPair, FloatArray | None]:
        return super()._render_stereo(view) if self.has_model else (self._render_files.load_pair(view), None)

    def _get_render_inputs(self, *modules: Any) -> dict[str, Any]:
        return super()._get_render_inputs(*modules) if self.has_model else {"files": self._render_files}
