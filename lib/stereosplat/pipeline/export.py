"""The main job: from a capture to a run directory."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from stereosplat import run_directory
from stereosplat.capture.discovery import find_image_directory
from stereosplat.errors import InputError, NotComputed, is_disk_full
from stereosplat.io.metric_columns import BINOCULAR_VERSION, VERSION_COLUMN
from stereosplat.io.outputs import OutputDirectory, temporary_directory
from stereosplat.io.text import format_csv
from stereosplat.pipeline import colmap_export
from stereosplat.pipeline.evaluation_set import EvaluationSet
from stereosplat.pipeline.external import ExternalRun
from stereosplat.pipeline.eye_cameras import format_eye_cameras
from stereosplat.pipeline.names import read_scene_name
from stereosplat.pipeline.resolution import resize_views
from stereosplat.pipeline.run import Run, check_run
from stereosplat.pipeline.scenes import apply_prepared_split, open_scene
from stereosplat.pipeline.settings import DEFAULT_INITIALIZATION, Settings
from stereosplat.pipeline.survey import Survey
from stereosplat.run_directory import EVALUATION_SET_DIRECTORY, ExternalSource, RecordedSettings, RunRecord
from stereosplat.scene import MANIFEST_NAME, Scene
from stereosplat.store import Store, list_files

COLMAP_MANIFEST_NAME = ".stereosplat-colmap.json"
# scene.json is first, or part of the images would be read as a capture without poses.
_SCENE_OUTPUTS = MANIFEST_NAME, "points.npz", "images", "masks"

log = logging.getLogger(__name__)


def run_capture(
    capture: str | Path,
    out: str | Path,
    init: str = DEFAULT_INITIALIZATION,
    settings: Settings | None = None,
    store: Store | str | Path | None = None,
    name: str | None = None,
    scene_name: str | None = None,
) -> Run:
    """Train, render and evaluate a capture, as `stereosplat run` does.

    Args:
        capture: Images, a video, a COLMAP project, a transforms.json, a prepared scene, or "demo:<name>".
        out: The run directory to write.
        init: The initialization: a name, "FILE.ply" or "MODULE:FUNCTION".
        settings: The defaults if None.
        store: The cache of results, or its directory. The default is `out`/store.
        name: The method's name. The default is that of `init`, with the suffix "-vr" for that recipe.
        scene_name: The default is the name of the capture's directory.

    Returns:
        The finished run. Its `scores` are the metrics of each test view, and its `gaussians` the model.
    """
    out = Path(out)
    settings = settings or Settings()
    store = store if isinstance(store, Store) else Store(store or out / "store")
    for kind, value in {"method": name, "scene": scene_name}.items():
        if value is not None:
            run_directory.validate_name(kind, value)
    check_run(init, settings)
    output = run_directory.open_run_output(out)
    output.check()
    with wrap_resource_errors(store):
        run = Run(report_capture(capture, out, init, settings, store), init, settings, store, capture, name)
        output.check(run_directory.list_view_files(view.stem for view in run.test_views))
        if run.device == "cpu" and not (settings.steps and settings.downscale):
            log.info("This is a CPU preview. Set --steps and --downscale for more.")
        export_run(run, out, scene_name)
    return run


def report_capture(capture: str | Path, output_directory: Path, init: str, settings: Settings, store: Store) -> Scene:
    """Prepare a capture and log its report."""
    check_outside_images(capture, output_directory, store.root)
    with wrap_resource_errors(store):
        scene = open_scene(capture, settings, store)
        log.info("%s", Survey.of(scene, settings, store).format_report([init]))
    return scene


def prepare_capture(
    capture: str | Path,
    output_directory: Path,
    settings: Settings,
    store: Store | None,
    scene_name: str | None = None,
) -> None:
    """Write a prepared scene, which `run_capture` takes as a capture on any machine.

    Without a `store`, intermediate results go to a temporary one in `output_directory`.
    """
    name = read_scene_name(capture) if scene_name is None else run_directory.validate_name("scene", scene_name)
    output = OutputDirectory(
        output_directory,
        "run --prepare-only",
        _SCENE_OUTPUTS,
        ".stereosplat-scene.json",
        inputs=[Path(capture, MANIFEST_NAME)],
        exclusive=True,
    )
    with _stage_scene(capture, output, settings, store) as (scene, staging_directory):
        scene.save(staging_directory, name)


def export_colmap(capture: str | Path, output_directory: Path, settings: Settings, store: Store | None) -> None:
    """Write COLMAP data sets for other trainers. The arguments are those of `prepare_capture`.

    Without `settings.downscale`, images keep their prepared size, since this machine need not be the one that trains.
    """
    output = OutputDirectory(
        output_directory,
        "run --prepare-only --format colmap",
        colmap_export.OUTPUT_NAMES,
        COLMAP_MANIFEST_NAME,
        inputs=[Path(capture, "sparse/0/images.bin")],
        exclusive=True,
    )
    with _stage_scene(capture, output, settings, store) as (scene, staging_directory):
        if settings.downscale:
            scene = replace(scene, train=resize_views(scene.train, settings), test=resize_views(scene.test, settings))
        colmap_export.write_colmap_export(scene, staging_directory)
    size = scene.train[0].camera.size
    log.info("Exported %d training and %d held-out views at %d x %d", len(scene.train), len(scene.test), *size)


@contextmanager
def _stage_scene(
    capture: str | Path, output: OutputDirectory, settings: Settings, store: Store | None
) -> Iterator[tuple[Scene, Path]]:
    """Yield the capture's scene, and a directory whose files replace those of `output` when the block ends."""
    check_outside_images(capture, output.path, store.root if store else output.path)
    with output.replace_files() as staging_directory, temporary_directory(output.path) as temporary_root:
        store = store or Store(temporary_root)
        with wrap_resource_errors(store):
            yield open_scene(capture, settings, store), staging_directory


def export_run(
    run: Run | ExternalRun,
    output_directory: Path,
    scene_name: str | None = None,
    shared_files: Mapping[str, Path] | None = None,
) -> None:
    """Write a run's results, replacing those of an earlier run and touching nothing else.

    Args:
        run: The results, which are computed if the store lacks them.
        output_directory: The run directory.
        scene_name: The default is the name of the run's capture.
        shared_files: Files of another run directory, by name, to copy in place of those that `run` would give.
    """
    table = run.scores.merge(run.disparities, on="view").assign(external=run.is_external)
    for name in (VERSION_COLUMN, "not_computed"):
        table[name] = table.pop(name)
    texts = {
        run_directory.SPLIT_FILE: json.dumps(run.scene.split, indent=1),
        run_directory.CAMERAS_FILE: run_directory.format_cameras({view.stem: view.camera for view in run.test_views}),
        run_directory.EYE_CAMERAS_FILE: format_eye_cameras(
            run.test_views, run.scene.scale.metres_per_unit, run.stereo_config
        ),
        run_directory.METRICS_FILE: format_csv(table),
    }
    if not run.is_external:
        training_cameras = {view.stem: view.camera for view in run.train_views}
        texts[run_directory.TRAINING_CAMERAS_FILE] = run_directory.format_cameras(training_cameras)
    copies = {run_directory.MODEL_FILE: run.ply_path} if run.has_model else {}
    for entry in (run.render_directory, run.stereo_directory):
        copies |= {path.relative_to(entry).as_posix(): path for path in list_files(entry) if path.parent != entry}
    copies |= shared_files or {}

    record = _build_record(run, output_directory, scene_name)
    with run_directory.open_run_output(output_directory).replace_files(record.model_dump()) as staging_directory:
        if not any(Path(name).is_relative_to(EVALUATION_SET_DIRECTORY) for name in copies):
            evaluation_set = EvaluationSet(run.test_views, bool(run.scene.test), run.scene.points, run.scene.train)
            evaluation_set.save(staging_directory / EVALUATION_SET_DIRECTORY)
        for name, text in texts.items():
            (staging_directory / name).write_text(text, encoding="utf-8")
        for name, source in copies.items():
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, staging_directory / name)


@contextmanager
def wrap_resource_errors(store: Store) -> Iterator[None]:
    """Raise InputError, with a remedy, for a full disk or exhausted memory."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if is_disk_full(error, store.root):
            raise InputError(
                f"The disk is full: {error}. Free some space, and repeat the command to resume."
            ) from error
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise InputError(
                "Out of memory. If other programs were using it, close them, and repeat the command to resume from "
                "the last checkpoint. Otherwise use a larger --downscale or --stride."
            ) from error
        raise


def _build_record(run: Run | ExternalRun, output_directory: Path, scene_name: str | None) -> RunRecord:
    settings = asdict(apply_prepared_split(run.settings, run.scene, run.capture))
    provenance: dict[str, Any]
    if isinstance(run, ExternalRun):
        settings = {name: settings[name] for name in run_directory.EVALUATION_SETTINGS}
        source = ExternalSource(
            kind="model" if run.has_model else "renders",
            file_name=run.path.resolve().name,
            frame_verified=run.check_frame if run.has_model else None,
        )
        provenance = {"external": source}
    else:
        provenance = {
            "init": run.init,
            "init_is_user_supplied": run.is_user_supplied,
            "starting_points": {source: len(points) for source, points in run.start.points_by_source.items()},
            "alignment": asdict(run.start.alignment) if run.start.alignment else None,
        }
    return RunRecord(
        scene=scene_name or (read_scene_name(run.capture) if run.capture else None),
        method=run.name,
        settings=RecordedSettings(**settings),
        size=(run.test_views if run.is_external else run.train_views)[0].camera.size,
        scale=run.scene.scale,
        gaussians=run.gaussian_count,
        training_seconds=run.training_seconds,
        binocular_version=BINOCULAR_VERSION,
        world_transform=run.scene.world_transform,
        reference=_format_reference(run, output_directory),
        **provenance,
    )


def _format_reference(run: Run | ExternalRun, output_directory: Path) -> str | list[str] | None:
    """Return the value of `RunRecord.reference`."""

    def format_path(path: Path) -> str:
        absolute = path.resolve()
        root = output_directory.resolve()
        return (absolute.relative_to(root) if absolute.is_relative_to(root) else absolute).as_posix()

    try:
        source = run.find_reference()
    except NotComputed:
        return None
    if isinstance(source, list):
        return list(map(format_path, source))
    return format_path(source) if isinstance(source, Path) else source


def check_outside_images(capture: str | Path, *output_directories: Path) -> None:
    """Raise InputError if an output directory is inside the capture's image directory."""
    root = Path(capture)
    if not (root.is_dir() or (root.is_file() and root.suffix.lower() == ".json")):
        return
    image_directory = find_image_directory(root).resolve()
    for directory in output_directories:
        if directory.resolve().is_relative_to(image_directory):
            raise InputError(
                f"{directory} is inside the image directory {image_directory}; renders would be read as input images. "
                "Choose another output directory."
            )
