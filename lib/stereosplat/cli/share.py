"""stereosplat share"""

import argparse
from pathlib import Path

from stereosplat.cli.report import add_profile_name_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_profile_name_argument(parser)
    parser.add_argument(
        "--capture", metavar="PATH", help="as passed to `make all` (default: that of the profile's latest build)"
    )
    parser.set_defaults(command=_share_reports)


def _share_reports(arguments: argparse.Namespace) -> None:
    from stereosplat.report.share import load_built_profile, write_archive

    print(f"Wrote {write_archive(load_built_profile(Path.cwd(), arguments.profile, arguments.capture))}")
