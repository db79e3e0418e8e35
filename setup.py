"""Puts the notebooks and the published tables into the wheel. All else is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

BUNDLED = "notebooks/[0-9]*.ipynb", "notebooks/profiles/*.yml", "data/paper/*.*"


class BuildWithBundle(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # which finds them in the checkout
            return
        bundle = Path(self.build_lib, "stereosplat/bundled")
        shutil.rmtree(bundle, ignore_errors=True)  # an earlier build's notebooks may have had other names
        for file in (file for pattern in BUNDLED for file in Path().glob(pattern)):
            (bundle / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, bundle / file)


setup(cmdclass={"build_py": BuildWithBundle})
