"""Stimulus sources from the run directories that `stereosplat run` and `stereosplat evaluate` write."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from stereosplat.capture.scale import estimate_up_direction
from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.geometry import Camera
from stereosplat.io.outputs import validate_relative_path
from stereosplat.io.text import unescape_formula
from stereosplat.run_directory import (
    CAMERAS_FILE,
    METRICS_FILE,
    MODEL_FILE,
    RECORD_FILE,
    TRAINING_CAMERAS_FILE,
    RunRecord,
    read_cameras,
    read_run_record,
)
from stereosplat.stereo.start_pose import compute_start_pose
from stereosplat.study.sources import Panel, SourceModel, StimulusSource

_REWRITE_HINT = "Write the directory again with `stereosplat run`."
_NAME_SEPARATORS = "_-. /"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SourceRun:
    directory: Path
    record: RunRecord
    cameras: dict[str, Camera]  # of the held-out views, by name

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        record = read_run_record(directory)
        cameras = read_cameras(directory / CAMERAS_FILE)
        with wrap_read_errors(directory / CAMERAS_FILE, _REWRITE_HINT):
            for name in cameras:
                validate_relative_path(name)
        return cls(directory, record, cameras)

    @property
    def path_labels(self) -> list[str]:
        """The components of the directory's path, with the method's name removed."""
        labels = (part.replace(self.record.method_name, "").strip(_NAME_SEPARATORS) for part in self.directory.parts)
        return list(filter(None, labels))


def read_runs(directories: list[Path]) -> list[StimulusSource]:
    """Read every run in or under `directories`. Runs with the same held-out cameras are options of one scene.

    Scenes and options have the names that the runs record. Paths name only runs that record none.
    """
    runs_by_cameras = defaultdict(list)
    for directory in dict.fromkeys(path for root in directories for path in find_run_directories(root)):
        run = _SourceRun.from_directory(directory)
        runs_by_cameras[tuple((view, *camera.centre) for view, camera in run.cameras.items())].append(run)
    groups = list(runs_by_cameras.values())
    if unpaired := [runs[0].directory for runs in groups if len(runs) == 1]:
        raise InputError(f"No other run has the held-out cameras of {unpaired[0]}. Give two or more runs per scene.")
    return [
        source
        for scene, runs in zip(_get_scene_names(groups), groups)
        for option, run in zip(_get_option_names(scene, runs), runs)
        for source in _read_run_sources(scene, option, run)
    ]


def list_source_models(
    path: Path, test_cameras: list[Camera], training_cameras: list[Camera], metres_per_unit: float
) -> list[SourceModel]:
    """Return the model at `path` as it is shown from each of `test_cameras`."""
    up = estimate_up_direction(test_cameras)
    poses = (compute_start_pose(camera, up, metres_per_unit) for camera in test_cameras)
    return [SourceModel(path, training_cameras, pose) for pose in poses]


def find_run_directories(root: Path) -> list[Path]:
    """Search `root` recursively, without entering runs, store entries or hidden directories."""
    run_directories = []
    for parent, subdirectories, filenames in root.resolve().walk(follow_symlinks=True):
        if RECORD_FILE in filenames:
            run_directories.append(parent)
        is_leaf = RECORD_FILE in filenames or "recipe.json" in filenames
        subdirectories[:] = [name for name in subdirectories if not is_leaf and not name.startswith(".")]
    if not run_directories:
        raise InputError(
            f"{root} contains no {RECORD_FILE}; expected --out directories of `stereosplat run`, or a manifest."
        )
    return sorted(run_directories)


def _get_scene_names(groups: list[list[_SourceRun]]) -> list[str]:
    """Return the name of each group of runs, or raise InputError if two groups have the same name."""
    directory_by_name: dict[str, Path] = {}
    for runs in groups:
        recorded_names = sorted({run.record.scene for run in runs if run.record.scene})
        name = recorded_names[0] if recorded_names else _infer_scene_name(runs, groups)
        if len(recorded_names) > 1:
            log.warning("The scenes %s have the same held-out cameras, so all are %s.", ", ".join(recorded_names), name)
        if name in directory_by_name:
            raise InputError(
                f"The scene name {name} is used by {directory_by_name[name]} and {runs[0].directory}, whose held-out "
                "cameras differ. Give runs with one split, or repeat `stereosplat run` with another --scene-name."
            )
        directory_by_name[name] = runs[0].directory
    return list(directory_by_name)


def _infer_scene_name(runs: list[_SourceRun], groups: list[list[_SourceRun]]) -> str:
    """Name `runs`, which is one of `groups`, by a path component that its runs share, and no other group's do."""
    labels = _list_shared_labels(runs)
    if len(groups) == 1:
        return labels[-1] if labels else "scene"
    other_labels = {label for other in groups if other is not runs for label in _list_shared_labels(other)}
    if not (unique_labels := [label for label in labels if label not in other_labels]):
        raise InputError(f"The path {runs[0].directory} does not name its scene. Arrange the runs as SCENE/OPTION.")
    return unique_labels[0]


def _list_shared_labels(runs: list[_SourceRun]) -> list[str]:
    return [label for label in runs[0].path_labels if all(label in run.path_labels for run in runs)]


def _get_option_names(scene: str, runs: list[_SourceRun]) -> list[str]:
    """Return the name of each run of one scene, or raise InputError unless names and strides identify the runs."""
    names = [run.record.method or inferred for run, inferred in zip(runs, _infer_option_names(scene, runs))]
    run_by_key: dict[tuple[str, int | None], _SourceRun] = {}
    for name, run in zip(names, runs):
        # A design chooses between the strides of an option, but only if there is another option to compare it with.
        stride = run.record.settings.stride if len(set(names)) > 1 else None
        if (other := run_by_key.setdefault((name, stride), run)) is not run:
            raise InputError(
                f"The method name {name} is used twice for {scene}, by {other.directory} and {run.directory}. "
                "Omit one, or repeat its command with another --name, which reuses its stored results."
            )
    return names


def _infer_option_names(scene: str, runs: list[_SourceRun]) -> list[str]:
    """Name the runs of one scene by their methods if those and the strides identify them, or else by directory."""
    methods = [run.record.method_name for run in runs]
    strides = [run.record.settings.stride for run in runs]
    if len(set(methods)) > 1 and len(set(zip(methods, strides))) == len(runs):
        return methods
    return [run.directory.name.replace(scene, "").strip(_NAME_SEPARATORS) or run.directory.parent.name for run in runs]


def _read_run_sources(scene: str, option: str, run: _SourceRun) -> list[StimulusSource]:
    with wrap_read_errors(run.directory / METRICS_FILE, _REWRITE_HINT):
        table = pd.read_csv(run.directory / METRICS_FILE, converters={"view": unescape_formula})
        metrics = table.set_index("view").select_dtypes("number").loc[list(run.cameras)]
    settings = run.record.settings
    model_path = run.directory / MODEL_FILE
    training_path = run.directory / TRAINING_CAMERAS_FILE
    training_cameras = list(read_cameras(training_path).values()) if training_path.exists() else []
    models = list_source_models(model_path, [*run.cameras.values()], training_cameras, run.record.scale.metres_per_unit)
    return [
        StimulusSource(
            scene=scene,
            view=view,
            option=option,
            panel=Panel.from_camera(camera, settings.convergence_m),
            stereo=(run.directory / f"stereo/{view}.png",),
            mono=run.directory / f"renders/{view}.png",
            scores=metrics.loc[view].dropna().to_dict(),
            stride=settings.stride,
            scale=str(run.record.scale),
            ipd_m=settings.ipd_m,
            metres_per_unit=run.record.scale.metres_per_unit,
            binocular_version=run.record.binocular_version,
            is_external=run.record.external is not None,
            model=model if model_path.is_file() else None,
        )
        for (view, camera), model in zip(run.cameras.items(), models)
    ]
