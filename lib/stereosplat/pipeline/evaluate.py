"""Evaluate another tool's model or renders like an existing run, into a run directory."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from stereosplat import run_directory
from stereosplat.errors import InputError, NotComputed
from stereosplat.geometry import Camera
from stereosplat.pipeline.evaluation_set import EvaluationSet
from stereosplat.pipeline.export import check_outside_images, export_run, wrap_resource_errors
from stereosplat.pipeline.external import ExternalRun, check_external_path
from stereosplat.pipeline.names import read_scene_name
from stereosplat.pipeline.reference import NO_REFERENCE_REASON, ReferenceSource, find_reference_source
from stereosplat.pipeline.scenes import get_demo_name, open_scene
from stereosplat.pipeline.settings import Device, Settings
from stereosplat.run_directory import CAMERAS_FILE, EVALUATION_SET_DIRECTORY, RECORD_FILE, SPLIT_FILE, RunRecord
from stereosplat.scene import Scene
from stereosplat.store import Store, list_files
from stereosplat.training.self_check import check_device

_CAMERA_TOLERANCE = 1e-6  # relative


def evaluate_method(
    path: str | Path,
    like: str | Path,
    name: str,
    out: str | Path,
    *,
    capture: str | Path | None = None,
    device: Device | None = None,
    store: Store | str | Path | None = None,
    check_frame: bool = True,
) -> ExternalRun:
    """Give an external method a run's test views, stereo pairs and metrics, as `stereosplat evaluate` does.

    Args:
        path: A PLY or SPZ model, or a directory of images rendered from the run's eye_cameras.json.
        like: The run directory whose views, resolution, metric scale and stereo geometry are used.
        name: The method's name.
        out: The run directory to write.
        capture: The run's capture. It is needed only if `like` holds no test images, or its reference has moved.
        device: The default is the run's, or the CPU if that is unavailable.
        store: The cache of results, or its directory. The default is `out`/store.
        check_frame: Whether to refuse a model that does not fit the run's points and training images.

    Returns:
        The finished evaluation. Its `scores` are the metrics of each test view.

    Raises:
        InputError: An input is missing or invalid, or the model is in another frame than the run's cameras.
    """
    path = Path(path)
    like = Path(like)
    out = Path(out)
    store = store if isinstance(store, Store) else Store(store or out / "store")
    record = _check_arguments(path, like, name, out)
    if capture:
        check_outside_images(capture, out, store.root)
    settings = record.settings.model_dump(include=set(run_directory.EVALUATION_SETTINGS))
    recorded_settings = Settings(**settings)
    default_device = recorded_settings.device if torch.cuda.is_available() else "cpu"
    run_settings = replace(recorded_settings, device=device or default_device).resolve_defaults()
    check_device(run_settings.device)
    # Estimated poses are in the run's own store, and estimating them again may give another frame.
    capture_store = Store(like / "store") if (like / "store").is_dir() else store

    with wrap_resource_errors(store):
        if (like / EVALUATION_SET_DIRECTORY).is_dir():
            evaluation_set = EvaluationSet.load(like / EVALUATION_SET_DIRECTORY)
        else:
            evaluation_set = _rebuild_evaluation_set(like, capture, recorded_settings, capture_store)
        views = evaluation_set.views
        run_directory.open_run_output(out).check(run_directory.list_view_files(view.stem for view in views))
        scene = Scene(
            train=evaluation_set.training_views or ([] if evaluation_set.has_images else views),
            test=views if evaluation_set.has_images else [],
            points=evaluation_set.points,
            scale=record.scale,
            stride=record.settings.stride,
            world_transform=record.world_transform,
        )
        if capture:
            find_reference = partial(find_reference_source, capture, capture_store)
        else:
            find_reference = partial(_find_recorded_reference, like, record)
        options = {"test_views": views, "find_reference": find_reference}
        run = ExternalRun(scene, path, name, run_settings, store, capture, check_frame=check_frame, **options)
        scene_name = record.scene or (read_scene_name(capture) if capture else None)
        shared_names = SPLIT_FILE, CAMERAS_FILE, run_directory.TRAINING_CAMERAS_FILE
        shared_paths = [like / file for file in shared_names] + list_files(like / EVALUATION_SET_DIRECTORY)
        shared_files = {file.relative_to(like).as_posix(): file for file in shared_paths if file.exists()}
        export_run(run, out, scene_name, shared_files)
    return run


def _check_arguments(path: Path, like: Path, name: str, output_directory: Path) -> RunRecord:
    """Raise InputError for what can be known before any work. Returns the record of `like`."""
    run_directory.validate_name("method", name)
    check_external_path(path)
    for file in (RECORD_FILE, SPLIT_FILE, CAMERAS_FILE):
        if not (like / file).is_file():
            raise InputError(f"--like {like} has no {file}; expected the --out directory of `stereosplat run`.")
    record = run_directory.read_run_record(like)
    if output_directory.resolve() in (like.resolve(), path.resolve()):
        raise InputError(f"--out {output_directory} is an input, which the results would replace. Choose another.")
    run_directory.open_run_output(output_directory, inputs=[path]).check()
    if name.casefold() == record.method_name.casefold():
        raise InputError(f"--name {name} is already the name of the method in {like}. Choose another.")
    return record


def _rebuild_evaluation_set(like: Path, capture: str | Path | None, settings: Settings, store: Store) -> EvaluationSet:
    """Prepare the scene of a run directory that holds no evaluation set, and check that it has the run's cameras."""
    if not capture:
        raise InputError(
            f"{like} has no {EVALUATION_SET_DIRECTORY}/ with its test images, as runs of earlier releases do not. "
            "Give the capture that it was trained on with --capture."
        )
    cameras = run_directory.read_cameras(like / CAMERAS_FILE)
    scene = open_scene(capture, settings, store)
    views_by_name = {view.stem: view for view in scene.test}
    views = []
    for name, camera in cameras.items():
        view = views_by_name[name].resize(camera.size) if name in views_by_name else None
        if not view or not _is_same_camera(view.camera, camera):
            raise InputError(
                f"--capture {capture} has {'another camera for the' if view else 'no'} test view {name} of {like}. "
                "Give the run's own capture, and the --store that it used if its poses were estimated."
            )
        views.append(view)
    return EvaluationSet(views, True, scene.points, scene.train)


def _is_same_camera(first: Camera, second: Camera) -> bool:
    pairs = (first.intrinsics, second.intrinsics), (first.cam_from_world, second.cam_from_world)
    return all(np.abs(a - b).max() <= _CAMERA_TOLERANCE * np.abs(b).max() for a, b in pairs)


def _find_recorded_reference(like: Path, record: RunRecord) -> ReferenceSource:
    """Return the reference geometry that the run in `like` was measured against, or raise NotComputed."""
    if not record.reference:
        raise NotComputed(NO_REFERENCE_REASON)
    if isinstance(record.reference, str) and get_demo_name(record.reference):
        return record.reference
    is_single_file = isinstance(record.reference, str)
    paths = [like / name for name in np.atleast_1d(record.reference)]
    if not all(map(Path.exists, paths)):
        raise NotComputed("the run's reference geometry has moved (give its capture with --capture)")
    return paths[0] if is_single_file else paths
