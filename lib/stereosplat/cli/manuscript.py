"""stereosplat manuscript"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="DIR",
        type=Path,
        nargs="+",
        help="run directories or a directory above them, study bundles, and output directories of `analyse`",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="output directory")
    parser.set_defaults(command=_write_manuscript)


def _write_manuscript(arguments: argparse.Namespace) -> None:
    from stereosplat.report.manuscript.collect import write_manuscript

    print(f"Wrote {write_manuscript(arguments.paths, arguments.out)}, which includes the other files.")
