"""stereosplat export"""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stereosplat.errors import InputError
from stereosplat.pipeline.settings import DEVICES, Settings

if TYPE_CHECKING:
    from stereosplat.export.source import ModelSource

_FILE_SUFFIXES = ".spz", ".ply", ".mp4"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", type=Path, nargs="+", help="a run directory, a PLY or an SPZ; several for a viewer")
    add("--out", metavar="PATH", type=Path, required=True, help="FILE.spz, FILE.ply, FILE.mp4, or a viewer directory")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add_model_arguments(parser)
    add = parser.add_argument_group("video", argument_default=argparse.SUPPRESS).add_argument
    add("--stereo", action="store_true", help="side by side, with the left eye on the left")
    add("--seconds", metavar="S", type=float, help="the duration (default: 15)")
    add("--fps", metavar="N", type=int, help="frames per second (default: 30)")
    add("--width", metavar="PIXELS", type=int, help="of one eye (default: the run's, up to 1920)")
    add("--views", metavar="NAME", nargs="+", help="the cameras to pass through (default: follow the capture)")
    parser.set_defaults(command=_export_models)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `view` shares."""
    add = parser.add_argument
    add("--metres-per-unit", metavar="X", type=float, help="the scale of each MODEL (default: its run's, or assumed)")
    add("--device", choices=DEVICES, help="where to compute (default: cuda if available)")
    add = parser.add_argument_group("pruning and encoding", argument_default=argparse.SUPPRESS).add_argument
    add("--max-gaussians", metavar="N|all", type=_parse_budget, help="the budget (default: 500000, for a Quest)")
    add("--refit-steps", metavar="N", type=int, help="to fit a pruned model to the original's renders (default: 64)")
    add("--sh-degree", type=int, choices=range(4), help="the maximum SH degree; 0 is the smallest (default: 3)")


def _parse_budget(text: str) -> int | None:
    try:
        return None if text == "all" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number, such as 500000, nor all") from None


def get_config_options(arguments: argparse.Namespace, config_class: type) -> dict[str, Any]:
    """Return those fields of the dataclass `config_class` that the command line sets."""
    return {field.name: getattr(arguments, field.name) for field in fields(config_class) if field.name in arguments}


def open_sources(arguments: argparse.Namespace) -> tuple[list[ModelSource], str]:
    """Return the command line's models and its device, which has been checked."""
    from stereosplat.export.source import ModelSource
    from stereosplat.training.self_check import check_device

    settings = Settings(metres_per_unit=arguments.metres_per_unit, device=arguments.device).resolve_defaults()
    sources = [ModelSource.from_path(path, settings.metres_per_unit) for path in arguments.models]
    check_device(settings.device)
    return sources, str(settings.device)


def _export_models(arguments: argparse.Namespace) -> None:
    from stereosplat.export.model_file import ExportConfig, export_model
    from stereosplat.export.source import LoadedModel
    from stereosplat.export.video import VideoConfig, export_video
    from stereosplat.viewer.site import write_site

    output_path = arguments.out
    suffix = "" if output_path.is_dir() else output_path.suffix.lower()
    config_class, other_class = (VideoConfig, ExportConfig) if suffix == ".mp4" else (ExportConfig, VideoConfig)
    for name in get_config_options(arguments, other_class):
        raise InputError(f"--{name.replace('_', '-')} does not apply to --out {output_path}. Omit it.")
    config = config_class(**get_config_options(arguments, config_class))
    sources, device = open_sources(arguments)
    if suffix:
        _check_output_file(output_path, sources, arguments.overwrite)

    if isinstance(config, VideoConfig):
        print(export_video(LoadedModel.from_source(sources[0], device), output_path, config))
    elif suffix:
        print(export_model(sources[0], output_path, config, device))
    else:
        print(*write_site(sources, output_path, config, device), sep="\n")
        print("Copy the directory to any static host. A headset needs HTTPS.")
    print(f"Wrote {output_path}")


def _check_output_file(path: Path, sources: list[ModelSource], overwrite: bool) -> None:
    if path.suffix.lower() not in _FILE_SUFFIXES:
        raise InputError(
            f"--out {path} has the suffix {path.suffix}; expected {', '.join(_FILE_SUFFIXES)}, or none for a viewer "
            "directory. To use a directory with a dot in its name, create it first."
        )
    if len(sources) > 1:
        raise InputError(f"--out {path} holds one model, and {len(sources)} were given. Only a viewer takes several.")
    if path.exists() and path.samefile(sources[0].path):
        raise InputError(f"--out {path} is the model that is being exported. Choose another file.")
    if path.exists() and not overwrite:
        raise InputError(f"--out {path} exists. Choose another file, or add --overwrite.")
