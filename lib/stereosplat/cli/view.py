"""stereosplat view"""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from stereosplat.cli.export import add_model_arguments, get_config_options, open_sources
from stereosplat.io.method_origins import format_method_label
from stereosplat.io.outputs import temporary_directory

if TYPE_CHECKING:
    from stereosplat.export.source import ModelSource


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        metavar="MODEL",
        type=Path,
        nargs="*",
        help="a run directory, a PLY or an SPZ (default: the profile's)",
    )
    add("--profile", default="demo", help="as given to `make all` (default: %(default)s)")
    add("--capture", metavar="PATH", help="as given to `make all`")
    add("--port", type=int, default=8770, help="(default: %(default)s)")
    add("--lan", metavar="ADDRESS", nargs="?", const="0.0.0.0", help="serve HTTPS to the local network")
    add_model_arguments(parser)
    parser.set_defaults(command=_serve_viewer)


def _serve_viewer(arguments: argparse.Namespace) -> None:
    from stereosplat.export.model_file import ExportConfig
    from stereosplat.viewer.server import ViewerServer
    from stereosplat.viewer.site import write_site

    config = ExportConfig(**get_config_options(arguments, ExportConfig))
    sources, device = open_sources(arguments)
    # The server starts first, so that a port in use is reported before the models are encoded.
    with (
        temporary_directory(user_cache_path("stereosplat")) as directory,
        ViewerServer(arguments.port, arguments.lan) as server,
    ):
        sources = sources or _load_profile_scenes(arguments.profile, arguments.capture)
        print(*write_site(sources, directory, config, device, measure_quality=False), sep="\n")
        server.publish_directory(directory)
        print(f"Open {' or '.join(server.urls)}")
        if arguments.lan:
            print("Each browser warns once that the certificate is self-signed. Anyone on this network can connect.")
        else:
            print(f"For a headset on USB, first run `adb reverse tcp:{server.port} tcp:{server.port}`.")
        with suppress(KeyboardInterrupt):
            print("Ctrl-C stops the server.", flush=True)
            server.wait_until_stopped()


def _load_profile_scenes(profile_name: str, capture: str | None) -> list[ModelSource]:
    """Return the model of each method on each of the profile's scenes, training any that is missing."""
    from stereosplat.export.source import ModelSource
    from stereosplat.grid import Experiment
    from stereosplat.grid.profile import Profile

    profile = Profile.load(Path.cwd(), profile_name, capture)
    arguments = {name: value for name, value in profile.grid_arguments.items() if name != "grid"}
    experiment = Experiment(**arguments, store=profile.store_directory)
    scenes = []
    for scene_name in experiment.scenes:
        for method, run in experiment.iterate_runs(scene_name):
            if run.has_model:
                cameras = {view.stem: view.camera for view in run.test_views}
                label = run.name if run.is_external else format_method_label(run.name, method.origin)
                name = f"{scene_name}, {label}"  # the viewer adds the label of an external model
                training_cameras = {view.stem: view.camera for view in run.train_views}
                scenes.append(
                    ModelSource(name, run.ply_path, run.scene.scale, cameras, training_cameras, run.is_external)
                )
    return scenes
