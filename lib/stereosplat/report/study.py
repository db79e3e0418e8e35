"""Building and running the user study of an experiment from its notebook."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import ipywidgets
import numpy as np
from scipy.spatial.transform import Rotation

from stereosplat.errors import InputError
from stereosplat.export.study_encoder import STUDY_ENCODER
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.spz import read_spz
from stereosplat.geometry import Camera, make_rigid_transform
from stereosplat.grid import Experiment
from stereosplat.io.images import Uint8Image
from stereosplat.io.lan import ALL_INTERFACES
from stereosplat.io.metric_columns import BINOCULAR_VERSION
from stereosplat.pipeline.evaluation import Evaluation
from stereosplat.pipeline.settings import INITIALIZATIONS
from stereosplat.render import render_pixels
from stereosplat.stereo.rendering import scale_to_metres
from stereosplat.study.build import StudyPlan
from stereosplat.study.bundle import DATABASE_FILENAME, FILES_DIRECTORY, Bundle
from stereosplat.study.database import has_participants
from stereosplat.study.design import StudyDesign
from stereosplat.study.export import export_analysed_tables
from stereosplat.study.runs import list_source_models
from stereosplat.study.schedule import describe_session
from stereosplat.study.selection import resolve_design
from stereosplat.study.server import StudyServer
from stereosplat.study.sources import Panel, StimulusSource

_PREVIEW_SIZE_PX = 320  # a square of 90°, about what one eye sees in a Quest 2


@dataclass(frozen=True)
class BuiltStudy:
    bundle: Bundle
    folder: Path  # the bundle's directory


def build(experiment: Experiment, settings: dict[str, Any], is_optional: bool = False) -> BuiltStudy | None:
    """Build the study in `studies/study-<key>` beside the store, and print a summary.

    The key hashes the design and the stimuli, so a different study is never replaced.

    Args:
        experiment: Its scenes are the study's scenes, and its methods the options.
        settings: The design settings of docs/study.md.
        is_optional: Whether valid `settings` that do not apply to the experiment give None, as empty ones do.

    Returns:
        The study, or None after printing the reason: an option cannot be computed on this machine, or `settings` is
        empty and the default design does not apply.

    Raises:
        InputError: If `settings` is not empty and does not apply to the experiment.
    """
    design = StudyDesign.from_dict(settings)
    unavailable = {}
    try:
        option_names = _get_option_names(experiment)
        design = _resolve_design(design, experiment, option_names)
        experiments = _get_scene_experiments(experiment, design)
        failures = {
            name: scene_experiment.not_computed[name]
            for scene, scene_experiment in experiments.items()
            for name in design.options or []
            if not scene_experiment.is_usable(scene, name)
        }
        options = design.options or []
        if "options" not in settings:  # a user's method that failed does not prevent the study of the others
            options = [name for name in options if name not in failures or name in INITIALIZATIONS]
        unavailable = {name: reason for name, reason in failures.items() if name in options or len(options) < 2}
        if unavailable:
            raise InputError(" ".join(f"{name} is not computed: {reason}." for name, reason in unavailable.items()))
        for name, reason in failures.items():
            print(f"{name} is omitted: {reason}.")
        sources = [
            replace(source, option=option_names[name])
            for scene, scene_experiment in experiments.items()
            for name in options
            for source in _iterate_run_sources(scene, scene_experiment.run(scene, name))
        ]
        design = design.model_copy(update={"options": [option_names[name] for name in options]})
        plan = StudyPlan.from_sources(sources, design)
        directory = experiment.store.root.parent / "studies" / f"study-{plan.legacy_key[:8]}"
        if not has_participants(directory):
            directory = directory.with_name(f"study-{plan.key[:8]}")
        bundle = plan.write_bundle(directory, STUDY_ENCODER)
    except InputError as error:
        if settings and not (unavailable or is_optional):
            raise
        print(f"No study could be built. {error}")
        return None
    print(describe_session(bundle), f"The bundle is in {Path(*directory.resolve().parts[-3:])}.", sep="\n")
    served_names = {path.parent.name for path in directory.parent.glob(f"*/{DATABASE_FILENAME}")} - {directory.name}
    if served_names:
        print(f"Other studies there have been served: {', '.join(sorted(served_names))}. Resume them from a terminal.")
    return BuiltStudy(bundle, directory)


def build_free(experiment: Experiment, built: BuiltStudy | None, settings: dict[str, Any]) -> BuiltStudy | None:
    """Return `built` if it has the condition free, or else build a study of that condition and the same runs.

    `settings` are the further design settings of that study. Returns None after printing the reason if an option has
    no model, and silently if `built` is None.
    """
    if not built or built.bundle.design.shows_models:
        return built
    inherited = built.bundle.design.model_dump(include={"scenes", "options", "strides"})
    return build(experiment, inherited | {"conditions": ["free"]} | settings, is_optional=True)


def render_free_views(built: BuiltStudy, scene: str) -> dict[str, dict[str, Uint8Image]]:
    """Render the bundle's models from the first start pose of `scene`, and from each side of its radius.

    Returns:
        By option, the images by a description of the head's position.
    """
    item = next(item for item in built.bundle.items if item.scene == scene)
    start_pose = item.start_pose
    assert start_pose
    radius_m = built.bundle.design.free.radius_m
    offsets_m = {f"{radius_m:g} m left": -radius_m, f"start ({item.view})": 0, f"{radius_m:g} m right": radius_m}
    start_from_world = Rotation.from_quat(start_pose["quaternion"]).as_matrix()
    rotation = np.diag([1, -1, -1]) @ start_from_world  # WebXR's axes to OpenCV's
    half_px = _PREVIEW_SIZE_PX // 2
    cameras = {}
    for title, offset_m in offsets_m.items():
        centre = np.subtract([offset_m, 0, 0], start_pose["position"]) @ start_from_world / start_pose["scale"]
        pose = make_rigid_transform(rotation, -rotation @ centre)
        cameras[title] = Camera(2 * half_px, 2 * half_px, half_px, half_px, half_px, half_px, pose)
    images = {}
    for option, stimulus in item.options.items():
        gaussians = Gaussians.from_arrays(read_spz(built.folder / FILES_DIRECTORY / str(stimulus.model)))
        images[option] = {
            title: render_pixels(*scale_to_metres(gaussians, camera, start_pose["scale"]))
            for title, camera in cameras.items()
        }
    return images


def _get_option_names(experiment: Experiment) -> dict[str, str]:
    """Map each method's name to the one that its run directories would record, if all scenes agree on that."""
    option_names = {}
    for name in experiment.labels:
        run_names = {
            experiment.get_method(scene, name).get_run_name(experiment.get_settings(scene))
            for scene in experiment.captures
        }
        option_names[name] = run_names.pop() if len(run_names) == 1 else name
    return option_names


def _resolve_design(design: StudyDesign, experiment: Experiment, option_names: dict[str, str]) -> StudyDesign:
    """Return a complete design, whose options are keys of `option_names`. The default ones include the user's."""
    if design.options:
        names_by_option = {option: name for name, option in option_names.items()}
        options = [names_by_option.get(option, option) for option in design.options]
        design = StudyDesign.from_dict(design.model_dump() | {"options": options})
    user_names = [name for name in option_names if name not in INITIALIZATIONS]
    return resolve_design(design, list(experiment.captures), list(option_names), user_names)


def _get_scene_experiments(experiment: Experiment, design: StudyDesign) -> dict[str, Experiment]:
    """Return, for each of the design's scenes, the experiment at its stride."""
    experiment_by_stride = {stride: experiment.with_settings(stride=stride) for stride in design.strides.values()}
    return {
        scene: experiment_by_stride[design.strides[scene]] if scene in design.strides else experiment
        for scene in design.scenes or []
    }


def _iterate_run_sources(scene: str, run: Evaluation) -> Iterator[StimulusSource]:
    metrics = run.scores.set_index("view").select_dtypes("number")
    models = []
    if run.has_model:
        test_cameras, training_cameras = (
            [view.camera for view in views] for views in (run.test_views, run.train_views)
        )
        models = list_source_models(run.ply_path, test_cameras, training_cameras, run.scene.scale.metres_per_unit)
    for view, model in zip_longest(run.test_views, models):
        yield StimulusSource(
            scene=scene,
            view=view.stem,
            option=run.name,
            panel=Panel.from_camera(view.camera, run.stereo_config.convergence_m),
            stereo=(run.stereo_directory / f"stereo/{view.stem}.png",),
            mono=run.render_directory / f"renders/{view.stem}.png",
            scores=metrics.loc[view.stem].dropna().to_dict(),
            stride=run.scene.stride,
            scale=str(run.scene.scale),
            ipd_m=run.stereo_config.ipd_m,
            metres_per_unit=run.scene.scale.metres_per_unit,
            binocular_version=BINOCULAR_VERSION,
            is_external=run.is_external,
            model=model,
        )


def controls(directory: Path, responses: str | Path, port: int = 8000) -> ipywidgets.Widget:
    """Return buttons that serve the study in `directory`, and export its responses into the directory `responses`."""
    server: StudyServer | None = None
    status = ipywidgets.Textarea(disabled=True, rows=3, layout={"width": "100%"})

    def stop_server() -> str:
        if server:
            server.stop()
        return "Stopped."

    def start_server(lan_address: str | None) -> str:
        nonlocal server
        stop_server()
        server = StudyServer(directory, port, lan_address)
        return str(server)

    def create_button(label: str, action: Callable[[], str]) -> ipywidgets.Button:
        def handle_click(_: object) -> None:
            try:
                status.value = action()
            except InputError as error:
                status.value = str(error)

        button = ipywidgets.Button(description=label)
        button.on_click(handle_click)
        return button

    buttons = [
        create_button("Serve", lambda: start_server(None)),
        create_button("Serve to the LAN", lambda: start_server(ALL_INTERFACES)),
        create_button("Stop", stop_server),
        create_button("Export", lambda: export_analysed_tables(directory, Path(responses))),
    ]
    status.placeholder = directory.name
    return ipywidgets.VBox([ipywidgets.HBox(buttons), status])
