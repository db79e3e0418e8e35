"""Prepare a scene from a capture, storing the result of each stage."""

import json
import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from stereosplat.capture import (
    features,
    matching,
    pose_check,
    pose_estimation,
    pose_filtering,
    scale,
    sparse_model,
    triangulation,
    views,
)
from stereosplat.capture.discovery import Capture, get_scale_path
from stereosplat.capture.llff import read_llff_poses
from stereosplat.capture.sparse_model import SparseModel
from stereosplat.capture.split import ALL_SPLIT, MIN_TRAINING_VIEWS, STRIDE_SPLIT, get_split_rule, split_names
from stereosplat.capture.split_file import read_split_file
from stereosplat.capture.transforms_json import read_transforms
from stereosplat.errors import InputError
from stereosplat.geometry import FloatArray, SimilarityTransform, fit_local_frame
from stereosplat.parallel import map_in_threads
from stereosplat.pipeline.resolution import MAX_WIDTH, resize_views
from stereosplat.pipeline.settings import MIN_POINTS, Settings
from stereosplat.pipeline.source_images import exclude_duplicates, remove_duplicate_images, remove_duplicate_poses
from stereosplat.render.image_formation import NEAR_PLANE
from stereosplat.scene import MANIFEST_NAME, MetricScale, PointCloud, Scene, View, strip_suffix
from stereosplat.store import Store
from stereosplat.store.hyperparameters import get_key_fields

_MAX_CLIPPED_FRACTION = 0.1  # of the points in view, by the near plane
_ENLARGED_DEPTH = 10 * NEAR_PLANE  # at least, of that quantile, once a model is enlarged
_MIN_SCALE_POINTS = 100
_MAX_SAMPLED_VIEWS = 32


def prepare_scene(path: Path, settings: Settings, store: Store) -> Scene:
    """Read or estimate a capture's cameras, check them, and triangulate the training views.

    Args:
        path: A capture in any form that `Capture.from_path` accepts.
        settings: With its defaults resolved.
        store: Holds the results of the stages, including the views' image files.

    Raises:
        InputError: The capture is unreadable, has too few usable views, or its cameras contradict its images.
    """
    capture = extract_video_frames(Capture.from_path(path), store)
    if isinstance(settings.split, Path):
        train_names, test_names = read_split_file(settings.split, capture.images)
    else:
        train_names, test_names = split_names(list(capture.images), settings.stride, settings.split)
    needs_test_views = bool(test_names) if isinstance(settings.split, Path) else settings.split != ALL_SPLIT
    check_view_counts = partial(_check_view_counts, capture, settings, needs_test_views)
    check_view_counts(len(train_names), len(test_names))  # before the poses are estimated
    original_model = _read_model(capture, store)
    model, world_transform = _move_to_local_frame(original_model)
    if settings.metres_per_unit:
        user_scale: MetricScale | None = MetricScale(settings.metres_per_unit, "given")
    else:
        user_scale = scale.read_scale_file(get_scale_path(path), original_model.cameras)

    train_names, test_names = model.split_names(settings.stride, settings.split)
    check_view_counts(len(train_names), len(test_names))
    longest_side = max(max(image.full_size) for image in model.images.values())
    max_width = max(MAX_WIDTH, math.ceil(longest_side / (settings.downscale or math.inf)))
    train = _get_views(model, train_names, max_width, store)
    test = _get_views(model, test_names, max_width, store)
    resize_views(train + test, settings)  # rejects an impossible size before the long stages

    contradicted = _find_contradicted_views(capture, train, test, store) if capture.has_poses else []
    checked_model = model.exclude_images(contradicted, sparse_model.CONTRADICTED_CAMERA)
    train = [view for view in train if view.name not in contradicted]
    test = [view for view in test if view.name not in contradicted]
    check_view_counts(len(train), len(test))

    points = get_triangulated_points(train, store, str(settings.device))
    if len(points) < MIN_POINTS:
        raise InputError(
            f"The {len(train)} training views of {path} give only {len(points)} points: they overlap too little, "
            "or their poses or intrinsics are wrong. Use a smaller --stride, or more images."
        )
    metric_scale = user_scale.to_local_frame(world_transform) if user_scale else _estimate_scale(model, path, store)
    image_count = len(checked_model.images)
    scene = Scene(
        train, test, points, metric_scale, settings.stride, image_count, checked_model.excluded, world_transform
    )
    return _enlarge_if_clipped(replace(scene, split_rule=get_split_rule(settings.split)), model, store)


def save_scale(
    path: Path, store: Store, metric_scale: MetricScale, world_transform: SimilarityTransform | None = None
) -> Path:
    """Write the capture's scale file, and return its path.

    Args:
        path: The capture.
        store: Holds its estimated poses, if it has none of its own.
        metric_scale: Per unit of the capture's frame or, if there is one, of the frame that `world_transform` maps to.
        world_transform: That of the scene in which `metric_scale` was measured.
    """
    model = _exclude_distant_cameras(_open_model(path, store)).transform(world_transform)
    scale.write_scale_file(get_scale_path(path), metric_scale, model.cameras)
    return get_scale_path(path)


def measure_scale_from_height(path: Path, store: Store, height_m: float) -> MetricScale:
    """Return the scale, per unit of the capture's own frame, at which its cameras are `height_m` above the ground."""
    model, world_transform = _move_to_local_frame(_open_model(path, store))
    cameras = [view.camera for view in _get_sampled_views(model, store)]
    local_scale = scale.estimate_scale_from_camera_height(cameras, _get_scale_points(model, path, store), height_m)
    return local_scale.to_local_frame(world_transform and world_transform.invert())


def extract_video_frames(capture: Capture, store: Store) -> Capture:
    """Return the capture with the selected frames of its videos as its images."""
    if not capture.videos:
        return capture
    from stereosplat.capture import video

    frames: dict[str, Path] = {}
    config = video.VideoConfig()
    for path in capture.videos:
        video_format = video.probe_video(path)
        inputs = {"video": path, "config": config, "format": video_format}
        directory = store.get_or_compute("frames", 1, inputs, partial(video.extract_frames, path, config=config))
        prefix = strip_suffix(path.relative_to(capture.image_directory).as_posix())
        frames |= {f"{prefix}_{frame.name}": frame for frame in directory.glob("*.jpg")}
    return replace(capture, images=dict(sorted(frames.items())))


def get_estimated_poses(capture: Capture, store: Store) -> Path:
    """Return the directory of the COLMAP model that SfM gives for the capture's images."""
    converted = views.list_srgb_conversions(capture.images)  # checks the limits before the store reads each file
    inputs = {"images": capture.images, "to_srgb": converted, "masks": capture.masks}
    inputs |= get_key_fields(pose_estimation, pose_filtering)
    return store.get_or_compute("poses", 2, inputs, partial(pose_estimation.estimate_poses, capture), resumable=True)


def get_triangulated_points(train: list[View], store: Store, device: str = "cpu") -> PointCloud:
    def build(output_directory: Path) -> None:
        available_device = device if torch.cuda.is_available() else "cpu"  # a cluster's login node has no GPU
        triangulation.triangulate_points(train, store, available_device).save(output_directory / "points.npz")

    directory = store.get_or_compute("points", 1, {"views": train} | get_key_fields(triangulation, matching), build)
    return PointCloud.load(directory / "points.npz")


def _open_model(path: Path, store: Store) -> SparseModel:
    if (path / MANIFEST_NAME).exists():
        raise InputError(f"{path} is a prepared scene. Measure the original capture, or pass --metres-per-unit.")
    return _read_model(extract_video_frames(Capture.from_path(path), store), store)


def _read_model(capture: Capture, store: Store) -> SparseModel:
    """Return the capture's model in its own frame, estimating the poses if it has none."""
    if capture.models:
        model = sparse_model.read_largest_model(capture, capture.models)
    elif capture.transforms:
        model = read_transforms(capture)
    elif capture.llff_poses:
        model = read_llff_poses(capture, capture.llff_poses)
    else:
        capture, originals = remove_duplicate_images(capture, store)
        model = sparse_model.read_largest_model(capture, [get_estimated_poses(capture, store)])
        return exclude_duplicates(model, originals)
    return remove_duplicate_poses(model, store)


def _exclude_distant_cameras(model: SparseModel) -> SparseModel:
    return model.exclude_images(sparse_model.find_distant_cameras(model.cameras), sparse_model.DISTANT_CAMERA)


def _move_to_local_frame(model: SparseModel) -> tuple[SparseModel, SimilarityTransform | None]:
    model = _exclude_distant_cameras(model)
    world_transform = fit_local_frame(model.cameras.values())
    return model.transform(world_transform), world_transform


def _check_view_counts(
    capture: Capture, settings: Settings, needs_test_views: bool, train_count: int, test_count: int
) -> None:
    if train_count < MIN_TRAINING_VIEWS or (needs_test_views and not test_count):
        rule = f"at stride {settings.stride}" if settings.split == STRIDE_SPLIT else f"with the split {settings.split}"
        raise InputError(
            f"Too few views: {capture.root} gives {train_count} for training and {test_count} held out {rule}, "
            f"and at least {MIN_TRAINING_VIEWS} and {int(needs_test_views)} are needed. "
            + ("Use a smaller --stride, or add images." if settings.stride > 1 else "Add overlapping images.")
        )


def _find_contradicted_views(capture: Capture, train: list[View], test: list[View], store: Store) -> list[str]:
    """Return the names of the few views whose cameras contradict their images. Raises InputError if they are many."""

    def build(output_directory: Path) -> None:
        feature_files = dict(zip([view.name for view in train], features.get_feature_files(train, store)))
        views_by_name = {view.name: view for view in train + test}

        def load_features(name: str, held_out_size: int = pose_check.HELD_OUT_IMAGE_SIZE) -> matching.ViewFeatures:
            if name in feature_files:
                return features.load_features(views_by_name[name], feature_files[name])
            return features.extract_coarse_features(views_by_name[name], held_out_size)

        train_features = {name: load_features(name)[-pose_check.FEATURE_COUNT :] for name in feature_files}
        test_names = [view.name for view in test]
        test_features = dict(zip(test_names, map_in_threads(load_features, test_names)))
        load_dense_features = partial(load_features, held_out_size=pose_check.DENSE_HELD_OUT_IMAGE_SIZE)
        result = pose_check.check_poses(train_features, test_features, load_dense_features)
        (output_directory / "result.json").write_text(json.dumps(asdict(result)))

    inputs = {"train": train, "test": test} | get_key_fields(pose_check, matching)
    directory = store.get_or_compute("pose_check", 1, inputs, build)
    result = pose_check.PoseCheckResult(**json.loads((directory / "result.json").read_bytes()))
    if result.error:
        raise InputError(
            f"The cameras of {capture.root} contradict its images: {result.error}. "
            "Correct them, or provide the images alone to have them estimated."
        )
    return result.contradicted


def _get_views(model: SparseModel, names: list[str], max_width: int, store: Store) -> list[View]:
    images = [model.images[name] for name in names]

    def build(output_directory: Path) -> None:
        built = views.build_views(images, max_width, output_directory)
        (output_directory / "views.json").write_text(json.dumps([view.to_dict(output_directory) for view in built]))

    inputs = {"images": images, "max_width": max_width, "conversions": views.list_conversions(images)}
    directory = store.get_or_compute("views", 1, inputs, build)
    return [View.from_dict(values, directory) for values in json.loads((directory / "views.json").read_bytes())]


def _get_sampled_views(model: SparseModel, store: Store) -> list[View]:
    """Return evenly spaced views that are the same for every stride and split. They set only the scene's units."""
    names, _ = model.split_names(1)
    return _get_views(model, names[:: math.ceil(len(names) / _MAX_SAMPLED_VIEWS)], MAX_WIDTH, store)


def _get_scale_points(model: SparseModel, path: Path, store: Store) -> FloatArray:
    """Return points [N, 3] that are the same for every stride: the model's own, or those of the sampled views."""
    points = model.points
    if len(points) < _MIN_SCALE_POINTS:
        points = get_triangulated_points(_get_sampled_views(model, store), store)
    if not len(points):
        raise InputError(f"{path} has no points from which to find a scale. Pass --metres-per-unit.")
    return points.positions.astype(np.float32)


def _estimate_scale(model: SparseModel, path: Path, store: Store) -> MetricScale:
    if gps_scale := scale.estimate_scale_from_gps(model.images.values()):
        return gps_scale
    return scale.assume_scale_from_depth(list(model.cameras.values()), _get_scale_points(model, path, store))


def _enlarge_if_clipped(scene: Scene, model: SparseModel, store: Store) -> Scene:
    """Scale the scene up by a power of two if the near plane would clip much of what its cameras see."""

    def compute_depths(views: list[View], points: PointCloud) -> FloatArray:
        return np.concatenate([view.camera.compute_visible_depths(points.positions) for view in views])

    depths = compute_depths(scene.train, scene.points)
    if np.mean(depths < NEAR_PLANE) <= _MAX_CLIPPED_FRACTION:
        return scene
    sampled_views = _get_sampled_views(model, store)
    sampled_points = get_triangulated_points(sampled_views, store)
    if len(sampled_points) >= _MIN_SCALE_POINTS:  # so that all strides get the same frame
        depths = compute_depths(sampled_views, sampled_points)
    factor = 2.0 ** math.ceil(math.log2(_ENLARGED_DEPTH / np.quantile(depths, _MAX_CLIPPED_FRACTION)))
    enlargement = SimilarityTransform(factor, np.eye(3), np.zeros(3))
    previous = scene.world_transform or replace(enlargement, scale=1.0)
    return replace(
        scene,
        train=[replace(view, camera=enlargement.transform_camera(view.camera)) for view in scene.train],
        test=[replace(view, camera=enlargement.transform_camera(view.camera)) for view in scene.test],
        points=replace(scene.points, positions=factor * scene.points.positions),
        scale=scene.scale.to_local_frame(enlargement),
        world_transform=replace(previous, scale=factor * previous.scale, translation=factor * previous.translation),
    )
