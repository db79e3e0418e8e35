"""A trained model's file, with the scale and the cameras that are stored beside it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from stereosplat.capture.scale import assume_scale_from_depth
from stereosplat.errors import InputError
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.ply import read_ply
from stereosplat.gaussians.spz import fit_spz_frame, is_spz, read_spz
from stereosplat.gaussians.transform import transform_fields
from stereosplat.geometry import Camera, FloatArray, SimilarityTransform, make_rigid_transform
from stereosplat.run_directory import (
    CAMERAS_FILE,
    MODEL_FILE,
    TRAINING_CAMERAS_FILE,
    find_model_directory,
    find_run_record,
    read_cameras,
)
from stereosplat.scene import MetricScale
from stereosplat.stereo.pair import StereoConfig


@dataclass(frozen=True, eq=False)
class ModelSource:
    """A model to export or to view.

    Attributes:
        name: The scene and the method, or else the name of the file or its directory.
        path: A PLY or SPZ file.
        scale: Per unit of the file.
        cameras: Those of cameras.json, by name. Empty if there is none.
        training_cameras: By name. Empty if they were not recorded.
        is_external: Whether another tool trained the model.
        run_directory: Set if the file is the model of one of our runs.
        stereo_config: The run's eye geometry, or else the default.
    """

    name: str
    path: Path
    scale: MetricScale
    cameras: dict[str, Camera]
    training_cameras: dict[str, Camera] = field(default_factory=dict)
    is_external: bool = False
    run_directory: Path | None = None
    stereo_config: StereoConfig = field(default_factory=StereoConfig)

    @property
    def all_cameras(self) -> dict[str, Camera]:
        return self.cameras | self.training_cameras

    @classmethod
    def from_path(cls, path: Path, metres_per_unit: float | None = None) -> Self:
        """Open a run directory, a 3DGS PLY or an SPZ file.

        A file named point_cloud.ply takes its cameras from cameras.json and its scale and names from run.json, where
        they exist. A file of another name may be of another scene, so it gets no cameras.

        Args:
            path: The directory or the file.
            metres_per_unit: Overrides the recorded scale. Without either, the scale is assumed from the scene's depth.
        """
        model_path = path / MODEL_FILE if path.is_dir() else path
        directory = find_model_directory(model_path)
        is_run_model = model_path.name == MODEL_FILE
        record = find_run_record(directory) if is_run_model else None
        if record and record.external and record.external.kind == "renders":
            raise InputError(f"{path} holds the renders of {record.method} and no model. Compare it in a study.")
        if not model_path.is_file():
            raise InputError(f"{model_path} does not exist; expected a run directory, a PLY or an SPZ file.")

        def find_cameras(file_name: str) -> dict[str, Camera]:
            return read_cameras(directory / file_name) if is_run_model and (directory / file_name).exists() else {}

        cameras = find_cameras(CAMERAS_FILE)
        if metres_per_unit:
            scale = MetricScale(metres_per_unit, "given")
        elif record:
            scale = record.scale
        else:
            means = read_model_fields(model_path)["means"]
            scale = assume_scale_from_depth(list(cameras.values()) or [create_exterior_camera(means)], means)
        name = directory.name if is_run_model else model_path.stem
        if record and record.method:
            name = ", ".join(filter(None, [record.scene, record.method]))
        return cls(
            name,
            model_path,
            scale,
            cameras,
            training_cameras=find_cameras(TRAINING_CAMERAS_FILE),
            is_external=bool(record and record.external),
            run_directory=directory if record else None,
            stereo_config=StereoConfig(record.settings.ipd_m, record.settings.convergence_m)
            if record
            else StereoConfig(),
        )


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """The Gaussians of a source on a device, in a local frame that the compressed formats represent well.

    Attributes:
        local_from_source: None if the source's own frame is one, as is usual.
    """

    source: ModelSource
    gaussians: Gaussians
    local_from_source: SimilarityTransform | None

    @classmethod
    def from_source(cls, source: ModelSource, device: str) -> Self:
        fields = read_model_fields(source.path)
        if transform := fit_spz_frame(fields):
            fields = transform_fields(fields, transform)
        return cls(source, Gaussians.from_arrays(fields).to(device), transform)

    @property
    def metres_per_unit(self) -> float:
        return self.source.scale.to_local_frame(self.local_from_source).metres_per_unit

    @cached_property
    def sampled_means(self) -> FloatArray:
        """At most 10,000 of the means, [M, 3]."""
        return self.gaussians.means[:: len(self.gaussians) // 10_000 + 1].cpu().numpy()

    def to_local_camera(self, camera: Camera) -> Camera:
        return self.local_from_source.transform_camera(camera) if self.local_from_source else camera


def read_model_fields(path: Path) -> dict[str, FloatArray]:
    """Read the fields of `Gaussians` from a PLY or SPZ file. Raises InputError if it is invalid or empty."""
    fields = read_spz(path) if is_spz(path) else read_ply(path)
    if not len(fields["means"]):
        raise InputError(f"{path} contains no Gaussians; expected a trained model.")
    return fields


def create_exterior_camera(means: FloatArray, rotation: FloatArray | None = None) -> Camera:
    """Return a camera that faces the median of `means` [N, 3].

    The default of `rotation` [3, 3], camera from world, faces +z with y down, as COLMAP's first camera usually does.
    """
    rotation = np.eye(3) if rotation is None else rotation
    centre = np.median(means, axis=0)
    distance = 2.5 * np.median(np.linalg.norm(means - centre, axis=1)) or 1
    pose = make_rigid_transform(rotation, np.array([0, 0, distance]) - rotation @ centre)
    return Camera(800, 600, 600, 600, 400, 300, pose)
