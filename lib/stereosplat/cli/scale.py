"""stereosplat scale"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from stereosplat.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("capture", metavar="CAPTURE", type=Path)
    add_option = parser.add_mutually_exclusive_group(required=True).add_argument
    add_option("--camera-height", metavar="M", type=float, help="the camera's height above level ground, in metres")
    add_option("--metres-per-unit", metavar="X", type=float, help="a real length, divided by its length in the model")
    parser.add_argument("--store", metavar="DIR", type=Path, help="a run's store, to reuse its estimated poses")
    parser.set_defaults(command=_save_scale)


def _save_scale(arguments: argparse.Namespace) -> None:
    from stereosplat.pipeline.export import check_outside_images
    from stereosplat.pipeline.prepare import measure_scale_from_height, save_scale
    from stereosplat.scene import MetricScale
    from stereosplat.store import Store

    options = {"--camera-height": arguments.camera_height, "--metres-per-unit": arguments.metres_per_unit}
    for option, value in options.items():
        if value is not None and not 0 < value < 1e9:
            raise InputError(f"{option} must be a number above 0 and below 1e9, not {value:g}.")
    with TemporaryDirectory() as temporary_directory:
        store = Store(arguments.store or Path(temporary_directory))
        check_outside_images(arguments.capture, store.root)
        if arguments.camera_height:
            scale = measure_scale_from_height(arguments.capture, store, arguments.camera_height)
        else:
            scale = MetricScale(arguments.metres_per_unit, "given")
        print(f"Saved {scale} in {save_scale(arguments.capture, store, scale)}")
