"""stereosplat fetch"""

import argparse
from pathlib import Path

from stereosplat.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", metavar="NAME", nargs="*", help=f"a scene, or {', '.join(_INSTALLERS)} (default: all eight scenes)")
    add("--from", dest="local_copy", metavar="PATH", type=Path, help="a local archive, directory or StereoQA weights")
    add("--out", metavar="DIR", type=Path, default=Path("data/raw"), help="scene directory (default: %(default)s)")
    parser.set_defaults(command=_run_command)


def _run_command(arguments: argparse.Namespace) -> None:
    from stereosplat.datasets.paper_scenes import SCENE_SOURCES, fetch_scenes

    if scene_names := [name for name in arguments.names or SCENE_SOURCES if name not in _INSTALLERS]:
        fetch_scenes(scene_names, arguments.out, arguments.local_copy)
        print(f"In {arguments.out}: {', '.join(scene_names)}")
    for name, install in _INSTALLERS.items():
        if name in arguments.names:
            print(f"The weights of {name} are in {install(arguments.local_copy)}")


def _install_vggt(_local_copy: Path | None) -> Path:
    from stereosplat.initialization import vggt

    return vggt.download_weights()


def _install_isqoe(_local_copy: Path | None) -> Path:
    from stereosplat.io import weights
    from stereosplat.metrics import isqoe

    isqoe.install_model()
    return weights.get_directory()


def _install_stereoqa(local_copy: Path | None) -> Path:
    from stereosplat.io import weights
    from stereosplat.metrics import stereoqa

    if not local_copy:
        raise InputError(
            f"Save {stereoqa.WEIGHTS_FILE} from the link in the README of "
            "github.com/weizhou-geek/Stereoscopic-Image-Quality-Assessment-Network, and pass its path with --from."
        )
    stereoqa.install_model(local_copy)
    return weights.get_directory()


_INSTALLERS = {"vggt": _install_vggt, "isqoe": _install_isqoe, "stereoqa": _install_stereoqa}
