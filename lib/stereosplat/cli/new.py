"""stereosplat new"""

import argparse
import importlib.util
import shutil
from pathlib import Path

from stereosplat.errors import InputError
from stereosplat.io.bundled import get_bundled_path
from stereosplat.io.outputs import temporary_directory

_GITIGNORE = "/data/\n/figures/\n.ipynb_checkpoints/\n"  # data/ will hold participants' responses


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path, help="the directory in which to create notebooks/")
    parser.set_defaults(command=_create_project)


def _create_project(arguments: argparse.Namespace) -> None:
    root = arguments.directory
    if (root / "notebooks").exists():
        raise InputError(f"{root} already holds notebooks/. Choose another directory.")
    with temporary_directory(root) as staging_directory:
        staged = staging_directory / "notebooks"
        shutil.copytree(get_bundled_path("notebooks"), staged, ignore=shutil.ignore_patterns(".*"))
        staged.rename(root / "notebooks")
    if not (root / ".gitignore").exists():
        (root / ".gitignore").write_text(_GITIGNORE)
    print(f"Wrote {root / 'notebooks'}. In {root}, run `stereosplat report`, or `jupyter lab notebooks`.")
    if not all(map(importlib.util.find_spec, ["papermill", "jupyterlab"])):
        print('Both need the notebooks extra. In a clone of the project: pip install ".[notebooks]"')
