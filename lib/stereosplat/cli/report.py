"""stereosplat report"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_profile_arguments(parser)
    parser.set_defaults(command=_build_reports)


def add_profile_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `Profile.load` takes."""
    add_profile_name_argument(parser)
    parser.add_argument("--capture", metavar="PATH", help="use this capture instead of the profile's")
    parser.add_argument("--slurm", metavar="PARTITION", help="train on this partition of a Slurm cluster")


def add_profile_name_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile", default="demo", help="a name in notebooks/profiles/, or a YAML file (default: %(default)s)"
    )


def _build_reports(arguments: argparse.Namespace) -> None:
    from stereosplat.report.build import build_reports

    print(f"Open {build_reports(Path.cwd(), arguments.profile, arguments.capture, arguments.slurm)}")
