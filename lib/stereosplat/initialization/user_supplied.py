"""Initializations that a user supplies: a point cloud file, a function, or arrays."""

import copy
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stereosplat.errors import InputError
from stereosplat.gaussians import Gaussians
from stereosplat.initialization.interface import Initialization, InitializationRequest
from stereosplat.initialization.point_cloud_file import read_point_cloud
from stereosplat.initialization.registry import ARRAY_SOURCE, FILE_SOURCE, FUNCTION_SOURCE, MIN_POINTS
from stereosplat.initialization.user_function import FunctionReference
from stereosplat.registration import FitEvidence, describe_offset, point_fit
from stereosplat.scene import MAX_POINTS, PointCloud, Scene

_MAX_SAMPLED_POINTS = 10_000
_MIN_DENSE_POINTS = 1000

log = logging.getLogger(__name__)


def build_file_initialization(request: InitializationRequest, path: Path) -> Initialization:
    """Read a PLY in the capture's frame, or in the scene's, as another trainer's is after a COLMAP export.

    Raises:
        InputError: The file is invalid, or its points fit the SfM points and training images in neither frame.
    """
    scene = request.scene
    points = read_point_cloud(path)
    candidates = [points]
    if scene.world_transform:
        candidates.insert(0, replace(points, positions=scene.world_transform(points.positions)))
    images = [(view.camera, view.path) for view in scene.train]
    evidence = FitEvidence.from_files([view.camera for view in scene.train], scene.points.positions, images)
    fits = [
        point_fit.measure_point_fit(each.positions, scene.points.positions, evidence.camera_tree) for each in candidates
    ]
    points = candidates[np.argmax(fits)]
    if problem := _find_mismatch(points, max(fits), scene, evidence):
        raise InputError(
            f"{path} is in another frame than the capture's cameras: {problem}. Compute it from those cameras, "
            "which `--prepare-only --format colmap` exports. Points that lie on no surface, such as random ones, "
            "can be given as MODULE:FUNCTION."
        )
    if len(scene.points) < point_fit.MIN_POINTS:
        log.warning("%d SfM points are too few to check the frame of %s reliably", len(scene.points), path)
    return Initialization({FILE_SOURCE: points})


def build_function_initialization(request: InitializationRequest, reference: FunctionReference) -> Initialization:
    """Call the user's function on a copy of `request` whose scene has no test views, or load its stored result.

    Raises:
        InputError: The function is missing, raises, or returns malformed points.
    """
    scene = copy.deepcopy(replace(request.scene, test=[], excluded={}))

    def build(output_directory: Path) -> None:
        with _open_function(reference) as function:
            result = function(replace(request, scene=scene))
        try:
            points = validate_points(result)
        except ValueError as error:
            raise InputError(f"The initialization {reference} returned invalid points: {error}") from error
        if not _is_in_view(points, request.scene):
            raise InputError(
                f"No training camera sees the points of the initialization {reference}. "
                "Return them in the frame of request.scene."
            )
        points.save(output_directory / "points.npz")

    inputs = {
        "function": [reference.module, reference.name],
        "source": reference.find_source_files(),
        "scene": [scene.train, scene.points, scene.scale, scene.world_transform],
        **{name: getattr(request, name) for name in ("seed", "max_points", "device")},
    }
    directory = request.store.get_or_compute("user_function", 1, inputs, build)
    return Initialization({FUNCTION_SOURCE: PointCloud.load(directory / "points.npz")})


def build_array_initialization(_request: InitializationRequest, points: PointCloud) -> Initialization:
    """Use `points`, which are in the scene's frame. Raises ValueError if they are malformed."""
    return Initialization({ARRAY_SOURCE: validate_points(points)})


def check_function(reference: FunctionReference) -> None:
    """Raise InputError if the function cannot be imported."""
    with _open_function(reference):
        pass


def validate_points(value: Any) -> PointCloud:
    """Convert a `PointCloud` or a pair (positions, colors) of arrays or tensors. Raises ValueError if malformed."""
    arrays = (value.positions, value.colors) if isinstance(value, PointCloud) else value
    if not (isinstance(arrays, tuple | list) and len(arrays) == 2):
        raise ValueError(f"got a {type(value).__name__}; expected a PointCloud or a pair (positions, colors).")
    positions, colors = (np.asarray(each.detach().cpu() if isinstance(each, torch.Tensor) else each) for each in arrays)
    if positions.shape[1:] != (3,) or positions.shape != colors.shape or not MIN_POINTS <= len(positions) <= MAX_POINTS:
        raise ValueError(
            f"positions has shape {positions.shape} and colors {colors.shape}; "
            f"expected [N, 3] for both, with N from {MIN_POINTS} to {MAX_POINTS:,}."
        )
    if colors.dtype != np.uint8:
        raise ValueError(f"colors has dtype {colors.dtype}; expected uint8 sRGB values from 0 to 255.")
    if positions.dtype.kind not in "fiu":
        raise ValueError(f"positions has dtype {positions.dtype}; expected real numbers.")
    with np.errstate(over="ignore"):
        positions = positions.astype(np.float32)
    if not np.isfinite(positions).all():
        raise ValueError("positions holds NaN or infinite values. Remove those points.")
    return PointCloud(positions, colors.astype(np.uint8))


@contextmanager
def _open_function(reference: FunctionReference) -> Iterator[Callable[..., Any]]:
    """Yield the function. An exception in the user's code becomes an InputError with the line that raised it."""
    user_files = set(map(str, reference.find_source_files().values()))
    try:
        with reference.import_function() as function:
            yield function
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in user_files]
        if isinstance(error, InputError) and not frames:
            raise
        location = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise InputError(f"The initialization {reference} raised {type(error).__name__}{location}: {error}") from error


def _find_mismatch(points: PointCloud, fit: float, scene: Scene, evidence: FitEvidence) -> str | None:
    """Return why `points`, whose fit to the SfM points is `fit`, are not in the scene's frame, or None."""
    is_dense = len(points) >= _MIN_DENSE_POINTS
    min_fit = point_fit.MIN_FIT
    if len(scene.points) < point_fit.MIN_POINTS:
        min_fit = min_fit - len(scene.points) ** -0.5 if is_dense else 0  # allows two standard errors
    if not _is_in_view(points, scene):
        return "no training camera sees its points"
    if fit < min_fit:
        return f"its fit to the SfM points is {fit:.2f}, under the minimum of {min_fit:.2g}"
    refinement = point_fit.refine_point_transform(points.positions, scene.points.positions, evidence.camera_tree)
    if offset := describe_offset(refinement, "the SfM points"):
        return offset
    sample = points[point_fit.sample_points(np.arange(len(points)), _MAX_SAMPLED_POINTS)]
    has_colors = np.ptp(sample.colors, axis=0).any()
    image_fit = has_colors and evidence.compare_images(Gaussians.from_points(sample))
    return describe_offset(image_fit.refine_transform(), "the training images") if image_fit else None


def _is_in_view(points: PointCloud, scene: Scene) -> bool:
    positions = points.positions[:: len(points) // _MAX_SAMPLED_POINTS + 1]
    return any(len(view.camera.compute_visible_depths(positions)) for view in scene.train)
