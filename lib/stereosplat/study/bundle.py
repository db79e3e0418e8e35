"""The schema of a study bundle: an immutable design and its content-addressed images and models."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.study.design import Condition, FrozenModel, StudyDesign
from stereosplat.study.sources import Panel

BUNDLE_FORMAT = 4  # format 1 lacks binocular_version, format 2 is_external, and format 3 models and ratings
BUNDLE_FILENAME = "study.json"
DATABASE_FILENAME = "answers.sqlite"
FILES_DIRECTORY = "files"
LOCK_FILENAME = ".lock"
RESTORE_HINT = "Restore it from a backup."
GAP_PX = 24  # between side-by-side images on the monitor
CAPTION_PX = 150  # the height of the caption below them

Layout = Literal["side by side", "toggled"]


class ModelEncoding(FrozenModel):
    """How a model of the `free` condition was pruned and encoded."""

    encoding: str
    max_gaussians: int
    sh_degree: int
    source_gaussian_count: int
    gaussian_count: int
    byte_count: int
    pruning_cameras: str | None = None  # a description; None if the model was within the budget


class Stimulus(FrozenModel):
    """One option of a view: file names within FILES_DIRECTORY, and metric values."""

    stereo: str | None
    mono: str | None
    scores: dict[str, float]
    is_external: bool = False  # whether another tool made the model or the renders
    model: str | None = None
    encoding: ModelEncoding | None = None  # of `model`

    def get_file_name(self, condition: Condition) -> str | None:
        return {"stereo": self.stereo, "free": self.model}.get(condition, self.mono)


class StudyItem(FrozenModel):
    """One view of one scene, with a stimulus for each option."""

    scene: str
    view: str
    panel: Panel
    layout: Layout  # on the monitor; the headset always toggles
    options: dict[str, Stimulus]
    stride: int | None = None
    scale: str = ""
    start_pose: dict[str, Any] | None = None  # of the `free` condition, from `compute_start_pose`


class Bundle(FrozenModel):
    """The contents of study.json."""

    format: int = BUNDLE_FORMAT
    key: str  # hash of the design and the sources
    design: StudyDesign
    items: list[StudyItem]
    practice: StudyItem
    check_panel: Panel  # of the eye check and the stereograms
    arrows: dict[str, dict[str, str]]  # file name by the left eye's direction, then the right eye's
    stereograms: list[dict[str, str]]  # for each stereogram, file name by direction
    files: dict[str, str]  # SHA-256 of each file that is served
    binocular_version: int | None = None  # of the stimuli's binocular metrics, if the sources stated it

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        path = directory / BUNDLE_FILENAME
        if not path.is_file():
            raise InputError(
                f"{directory} has no {BUNDLE_FILENAME}; expected the --out directory of `stereosplat study build`."
            )
        with wrap_read_errors(path, RESTORE_HINT):
            record = json.loads(path.read_bytes())
            if record["format"] > BUNDLE_FORMAT:
                raise InputError(f"{path} has format {record['format']}, from a later stereosplat. Upgrade to open it.")
            return cls(**record)

    def verify_files(self, directory: Path) -> None:
        """Raise InputError if a file of the bundle in `directory` is missing or fails its checksum."""
        for name, digest in self.files.items():
            path = directory / FILES_DIRECTORY / name
            with wrap_read_errors(path, RESTORE_HINT):
                if compute_sha256(path.read_bytes()) != digest:
                    raise ValueError("it has changed since the study was built")

    def table(self) -> pd.DataFrame:
        """Return a summary with one row per scene."""
        rows = [
            {
                "scene": item.scene,
                "views": item.view,
                "stride": str(item.stride or ""),
                "size": f"{item.panel.width} x {item.panel.height}",
                "in the headset": f"{item.panel.fov_deg:.0f}° wide at {item.panel.distance_m:g} m",
                "on the monitor": item.layout,
                "scale": item.scale,
                "external": ", ".join(name for name, stimulus in item.options.items() if stimulus.is_external),
            }
            for item in self.items
        ]
        table = pd.DataFrame(rows).groupby("scene", sort=False).agg(lambda cells: ", ".join(cells.unique()))
        return table if table["external"].any() else table.drop(columns="external")

    def build_model_table(self) -> pd.DataFrame:
        """Return one row per scene and option of the `free` condition, with its model's size and encoding."""
        rows = [
            {"scene": item.scene, "option": option, **stimulus.encoding.model_dump()}
            for item in self.items
            for option, stimulus in item.options.items()
            if stimulus.encoding
        ]
        return pd.DataFrame(rows).drop_duplicates(ignore_index=True)


def get_required_window_px(panel: Panel, layout: Layout) -> tuple[int, int]:
    """Return the (width, height) in device pixels of a monitor trial, including its caption."""
    width = 2 * panel.width + GAP_PX if layout == "side by side" else panel.width
    return width, panel.height + CAPTION_PX


def compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
