"""stereosplat grid"""

import argparse
from pathlib import Path

from stereosplat.cli.report import add_profile_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_profile_arguments(parser)
    parser.add_argument("--plan", action="store_true", help="print the plan and exit")
    parser.set_defaults(command=_run_grid)


def _run_grid(arguments: argparse.Namespace) -> None:
    from stereosplat.grid.profile import Profile

    profile = Profile.load(Path.cwd(), arguments.profile, arguments.capture, arguments.slurm)

    from stereosplat.grid import launch  # imports torch, so an invalid profile is reported first

    if arguments.plan:
        launch.print_plan(profile)
    else:
        launch.raise_on_failures(launch.prepare_grid(profile).run(profile.slurm))
