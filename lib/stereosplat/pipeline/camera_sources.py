"""Read cameras to evaluate a model from, with the scale, points and images that accompany them."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stereosplat.capture.discovery import Capture, find_colmap_models, get_scale_path
from stereosplat.capture.scale import assume_scale_from_depth, read_scale_file
from stereosplat.capture.sparse_model import resolve_image_names
from stereosplat.capture.tracks import PointTracks
from stereosplat.capture.transforms_json import read_transforms
from stereosplat.errors import InputError
from stereosplat.geometry import Camera, FloatArray, SimilarityTransform, fit_local_frame
from stereosplat.run_directory import CAMERAS_FILE, find_model_directory, find_run_record, read_cameras
from stereosplat.scene import MANIFEST_NAME, MetricScale, Scene
from stereosplat.stereo.pair import StereoConfig

_MIN_SCALE_POINTS = 100
_MAX_SCALE_VIEWS = 500
_ASSUMED_CAMERA_RADIUS_M = 1.0


@dataclass(frozen=True, eq=False)
class CameraSource:
    """Cameras in a frame that float32 represents well, and what their source says about that frame.

    Attributes:
        cameras: By view name.
        scale: Per unit of this frame, or None if the source has none.
        points: The source's sparse points [N, 3], in this frame.
        images: The files of posed images, which need not be those of `cameras`. A run directory has its renders.
        world_transform: From the capture's frame to this one, or None if they are the same.
        config: A run's geometry of the eyes, or the default.
        is_run: Whether the cameras are a run directory's, and so have the size that was trained.
        directory: The directory of a cameras.json, which may hold a model trained with it.
        transforms_path: The transforms.json that the cameras were read from.
        has_held_out_images: Whether `images` are those that the model is scored against.
    """

    cameras: dict[str, Camera]
    scale: MetricScale | None = None
    points: FloatArray = field(default_factory=lambda: np.zeros((0, 3)))
    images: list[tuple[Camera, Path]] = field(default_factory=list)
    world_transform: SimilarityTransform | None = None
    config: StereoConfig = field(default_factory=StereoConfig)
    is_run: bool = False
    directory: Path | None = None
    transforms_path: Path | None = None
    has_held_out_images: bool = False

    @classmethod
    def from_scene(cls, scene: Scene) -> CameraSource:
        """Take the test cameras and the training images of a scene, or the other kind if it lacks one."""
        cameras = {view.stem: view.camera for view in scene.test or scene.train}
        images = [(view.camera, view.path) for view in scene.train or scene.test if view.path.is_file()]
        points = scene.points.positions
        return cls(cameras, scene.scale, points, images, scene.world_transform, has_held_out_images=not scene.train)


def find_cameras_file(ply_path: Path) -> Path:
    """Return the cameras.json that accompanies a model, or raise InputError."""
    if (path := find_model_directory(ply_path) / CAMERAS_FILE).is_file():
        return path
    raise InputError(f"There is no {CAMERAS_FILE} beside {ply_path}. Name the cameras with --cameras.")


def read_camera_source(path: Path) -> CameraSource:
    """Read a cameras.json, a run directory, a prepared scene, a COLMAP project or a transforms.json."""
    if not path.is_dir():
        return _read_transforms_json(path) if path.match("transforms*.json") else _read_cameras_json(path)
    if (path / CAMERAS_FILE).is_file():
        return _read_cameras_json(path / CAMERAS_FILE)
    if (path / MANIFEST_NAME).is_file():
        return CameraSource.from_scene(Scene.load(path))
    if models := find_colmap_models(path):
        return _read_colmap_project(path, models)
    if any(path.glob("transforms*.json")):
        return _read_transforms_json(path)
    raise InputError(f"{path} holds no COLMAP model, {CAMERAS_FILE}, {MANIFEST_NAME} or transforms.json.")


def assume_scale(source: CameraSource) -> MetricScale:
    """Assume a scale from `source` alone, so that every model evaluated with these cameras shares it."""
    cameras = list(source.cameras.values())
    if len(source.points) >= _MIN_SCALE_POINTS:
        sample = cameras[:: len(cameras) // _MAX_SCALE_VIEWS + 1]
        if any(len(camera.compute_visible_depths(source.points)) for camera in sample):
            return assume_scale_from_depth(sample, source.points)
    centres = np.array([camera.centre for camera in cameras])
    radius = float(np.median(np.linalg.norm(centres - centres.mean(axis=0), axis=1)))
    if radius <= 1e-9 * (1 + np.abs(centres).max()):
        raise InputError("All cameras have one position, so no scale can be assumed. Give --metres-per-unit.")
    description = f"assumed: cameras put {_ASSUMED_CAMERA_RADIUS_M:g} m from their centroid"
    return MetricScale(_ASSUMED_CAMERA_RADIUS_M / radius, description, is_assumed=True)


def _read_cameras_json(path: Path) -> CameraSource:
    cameras = read_cameras(path)
    if path.name != CAMERAS_FILE:
        return _move_to_local_frame(CameraSource(cameras))
    directory = path.parent
    if not (record := find_run_record(directory)):
        return _move_to_local_frame(CameraSource(cameras, directory=directory))
    return CameraSource(
        cameras,
        record.scale,
        images=[(camera, directory / "renders" / f"{name}.png") for name, camera in cameras.items()],
        world_transform=record.world_transform,
        config=StereoConfig(record.settings.ipd_m, record.settings.convergence_m),
        is_run=True,
        directory=directory,
    )


def _read_colmap_project(directory: Path, models: list[Path]) -> CameraSource:
    tracks = PointTracks.from_directories(models)
    if not tracks.cameras:
        raise InputError(f"The COLMAP model in {directory} has no posed images. Give one that has.")
    images = []
    with suppress(InputError):  # images are optional
        capture = Capture.from_path(directory)
        names = zip(tracks.cameras.values(), resolve_image_names(list(tracks.cameras), capture))
        images = [(camera, capture.images[name]) for camera, name in names if name in capture.images]
    scale = read_scale_file(get_scale_path(directory), tracks.cameras)
    return _move_to_local_frame(CameraSource(tracks.cameras, scale, tracks.positions, images))


def _read_transforms_json(path: Path) -> CameraSource:
    capture = Capture.from_path(path)
    if not capture.transforms:
        raise InputError(f"{path} holds no transforms.json. Name the file with --cameras.")
    model = read_transforms(capture)
    source = CameraSource(
        model.cameras,
        read_scale_file(get_scale_path(path), model.cameras),
        images=[(camera, model.images[name].path) for name, camera in model.cameras.items()],
        transforms_path=capture.transforms[0],
    )
    return _move_to_local_frame(source)


def _move_to_local_frame(source: CameraSource) -> CameraSource:
    """Move a georeferenced source, or one with extreme units, to its local frame. Points become float32."""
    if transform := fit_local_frame(source.cameras.values()):
        source = replace(
            source,
            cameras={name: transform.transform_camera(camera) for name, camera in source.cameras.items()},
            scale=source.scale and source.scale.to_local_frame(transform),
            points=transform(source.points),
            images=[(transform.transform_camera(camera), path) for camera, path in source.images],
            world_transform=transform,
        )
    return replace(source, points=source.points.astype(np.float32))
