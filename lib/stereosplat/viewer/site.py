"""Write the viewer as a directory of static files, for `stereosplat view` and for any web host."""

import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from stereosplat.capture.scale import estimate_up_direction
from stereosplat.export.model_file import ExportConfig, ExportedModel
from stereosplat.export.source import LoadedModel, ModelSource, create_exterior_camera
from stereosplat.geometry import Camera, FloatArray
from stereosplat.io import web_libraries
from stereosplat.io.outputs import OutputDirectory
from stereosplat.render.image_formation import NEAR_PLANE
from stereosplat.stereo.start_pose import compute_start_pose
from stereosplat.viewer.captures import list_distinct_names, unify_captures

INDEX_FILE = "index.html"
_MODELS_FILE = "models.json"
_MODELS_DIRECTORY = "models"
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_OPENGL_FROM_OPENCV = np.diag([1.0, -1, -1])

log = logging.getLogger(__name__)


def write_site(
    sources: list[ModelSource], directory: Path, config: ExportConfig, device: str, *, measure_quality: bool = True
) -> list[str]:
    """Write the page, its libraries and each of `sources` as SPZ. The page requests nothing outside `directory`.

    Returns:
        A summary of each model's file, with its loss of PSNR if `measure_quality`.
    """
    sources = list({source.path.resolve(): source for source in sources}.values())
    page_files = {path.name: path for path in sorted(_STATIC_DIRECTORY.iterdir())}
    copies = web_libraries.fetch_three_files() | web_libraries.fetch_spark_files()
    copies |= web_libraries.SHARED_MODULES | page_files
    output_names = _MODELS_DIRECTORY, *copies, _MODELS_FILE
    output = OutputDirectory(directory, "export", output_names, inputs=[source.path for source in sources])
    records = []
    summaries = []
    with output.replace_files() as staging_directory:
        for relative_path, path in copies.items():
            (staging_directory / relative_path).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, staging_directory / relative_path)
        (staging_directory / _MODELS_DIRECTORY).mkdir()
        for name, (capture_index, source) in zip(list_distinct_names(sources), unify_captures(sources)):
            log.info("Encoding %s", name)
            exported = ExportedModel.from_model(LoadedModel.from_source(source, device), ".spz", config)
            # Named by content, so that no cache serves an earlier export's model.
            url = f"{_MODELS_DIRECTORY}/{hashlib.sha256(exported.data).hexdigest()[:16]}.spz"
            (staging_directory / url).write_bytes(exported.data)
            records.append({"name": name, "capture_index": capture_index, "url": url} | _describe_model(exported))
            summaries.append(f"{name}: {exported.format_summary(measure_quality)}")
        (staging_directory / _MODELS_FILE).write_text(json.dumps(records))
    return summaries


def _describe_model(exported: ExportedModel) -> dict[str, Any]:
    model = exported.original
    cameras = {name: model.to_local_camera(camera) for name, camera in model.source.cameras.items()}
    if cameras:
        up = estimate_up_direction(list(cameras.values()))
        views = [_describe_view(name, camera, up, model.metres_per_unit) for name, camera in cameras.items()]
    else:
        # Nothing says which way is up: PLY files usually have y down, and SPZ files either.
        rotations = {"outside": np.eye(3), "outside, y up": _OPENGL_FROM_OPENCV}
        views = [
            _describe_view(
                name, create_exterior_camera(model.sampled_means, rotation), -rotation[1], model.metres_per_unit
            )
            for name, rotation in rotations.items()
        ]
    return {
        "byte_count": len(exported.data),
        "source_gaussian_count": len(model.gaussians),
        "scale": str(model.source.scale),
        "near_plane_m": NEAR_PLANE * min(1, model.metres_per_unit),  # the nearer of training's and a stereo pair's
        "views": views,
    }


def _describe_view(name: str, camera: Camera, up: FloatArray, metres_per_unit: float) -> dict[str, Any]:
    """Return a viewpoint's level start pose, and the pitch and roll within it as a quaternion xyzw for three.js."""
    pose = compute_start_pose(camera, up, metres_per_unit)
    orientation = Rotation.from_quat(pose["quaternion"]) * Rotation.from_matrix(camera.rotation.T @ _OPENGL_FROM_OPENCV)
    return {
        "name": name,
        "pose": pose,
        "orientation": orientation.as_quat().tolist(),
        "fov_y_deg": np.degrees(2 * np.arctan(camera.height / 2 / camera.fy)),
    }
