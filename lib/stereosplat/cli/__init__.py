"""The stereosplat command. Each module here is a subcommand, and is imported only if the command line names it."""

import argparse
import importlib
import logging
import sys

from stereosplat import __version__
from stereosplat.errors import InputError

_HELP_BY_COMMAND = {
    "analyse": "analyse forced-choice responses: preferences, the GLMM and a report",
    "audit": "find the depth artifacts that any trained model shows in stereo",
    "evaluate": "give another tool's model or renders the test views, stereo pairs and metrics of a run",
    "export": "write a trained model as a compressed file, a video, or a viewer for any static host",
    "fetch": "download the paper's scenes, VGGT's weights or a stereo metric",
    "grid": "print a profile's plan, and execute the unfinished runs of its grid",
    "manuscript": "write LaTeX tables, figures and a methods section from runs, studies and analyses",
    "new": "create a project directory with a copy of the notebooks and profiles",
    "power": "find the participants and scenes that a study needs, from a design file or a pilot's responses",
    "report": "execute a profile's runs and notebooks and write the HTML reports, as `make all` does",
    "run": "train a capture, render it in stereo and compute its metrics",
    "scale": "save a metric scale with a capture, for all later runs",
    "share": "pack the built reports into one archive, without participants' personal data",
    "study": "build, serve and export a forced-choice user study",
    "view": "view trained models interactively in a browser or a headset",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="stereosplat", description="3D Gaussian Splatting from few images, in stereo."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, text in _HELP_BY_COMMAND.items():
        subparser = commands.add_parser(name, help=text, description=text)
        if name in argv:
            importlib.import_module(f"{__name__}.{name}").add_arguments(subparser)
    arguments = parser.parse_args(argv)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("stereosplat").setLevel(logging.INFO)
    try:
        arguments.command(arguments)
    except (InputError, OSError) as error:
        print(f"stereosplat: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("stereosplat: interrupted. Repeat the command to resume.", file=sys.stderr)
        return 130
    return 0
