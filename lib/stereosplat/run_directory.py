"""The schema, reader and writer of a run directory's run.json and cameras.json. It does not import torch."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError, field_validator

from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.geometry import Camera, SimilarityTransform, compute_nearest_rotation, make_rigid_transform
from stereosplat.io.images import check_file_size
from stereosplat.io.outputs import OutputDirectory
from stereosplat.scene import MetricScale

FORMAT_VERSION = 1
RECORD_FILE = "run.json"
CAMERAS_FILE = "cameras.json"
EYE_CAMERAS_FILE = "eye_cameras.json"
TRAINING_CAMERAS_FILE = "training_cameras.json"
MODEL_FILE = "point_cloud.ply"
SPLIT_FILE = "split.json"
METRICS_FILE = "metrics.csv"
EVALUATION_SET_DIRECTORY = "evaluation_set"
# The settings that apply to an external run. The others describe our own training.
EVALUATION_SETTINGS = "stride", "split", "downscale", "metres_per_unit", "device", "ipd_m", "convergence_m"
# The subdirectories that hold one file per test view, and the suffix of those files.
VIEW_SUFFIXES = {"renders": ".png", "stereo": ".png", "anaglyph": ".png", "wiggle": ".gif"}
# The subdirectory of a render directory for each camera of a view.
EYE_DIRECTORIES = {"centre": "renders", "left": "left", "right": "right"}
MAX_NAME_LENGTH = 255
MAX_CAMERAS = 100_000
MAX_JSON_BYTES = 200_000_000

_LEGACY_OUTPUT_NAMES = *VIEW_SUFFIXES, MODEL_FILE, SPLIT_FILE, CAMERAS_FILE, METRICS_FILE
# In the order of publication: METRICS_FILE is last, so that it never exists beside a partial run.
_OUTPUT_NAMES = EVALUATION_SET_DIRECTORY, EYE_CAMERAS_FILE, TRAINING_CAMERAS_FILE, *_LEGACY_OUTPUT_NAMES
_ROTATION_TOLERANCE = 0.02

_Vector3 = tuple[float, float, float]
_PixelLength = Annotated[float, Field(ge=1)]
_Transform = Annotated[
    SimilarityTransform,
    PlainValidator(lambda value: value if type(value) is SimilarityTransform else SimilarityTransform.from_dict(value)),
    PlainSerializer(lambda transform: transform.to_dict()),
]


class RecordedSettings(BaseModel):
    """The run's settings. Those that readers need are validated, and the others are kept as extra fields."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    stride: int = Field(ge=1)
    ipd_m: float = Field(ge=0)
    convergence_m: float = Field(gt=0)
    recipe: str = "paper"


class ExternalSource(BaseModel):
    """What `stereosplat evaluate` was given: a model's file or a directory of renders, and its base name.

    `frame_verified` is False for a model under --no-frame-check, and None for renders and in earlier releases.
    """

    model_config = ConfigDict(frozen=True)

    kind: Literal["model", "renders"]
    file_name: str
    frame_verified: bool | None = None


class RunRecord(BaseModel):
    """The fields of run.json, apart from the header and file list that `OutputDirectory` adds.

    Attributes:
        scene: The scene's name. None in the directories of releases that recorded no names.
        method: The method's name, or None likewise.
        external: Set if another tool made the model or the renders, so what it was trained on is unknown.
        init: The initialization's name, file or function. None if external.
        init_is_user_supplied: Whether the initial points are the user's, and so may depend on test views.
        settings: The resolved settings.
        size: The width and height of the first training image, in pixels.
        scale: Metres per unit of point_cloud.ply and cameras.json.
        starting_points: The number of initial points from each source.
        alignment: The fit of a dense prediction to the cameras, if one was needed.
        gaussians: The number of Gaussians in the trained model.
        training_seconds: The duration of training.
        binocular_version: The version of the binocular metrics, or None if it was not recorded.
        world_transform: From the capture's frame to that of point_cloud.ply and cameras.json. None if they are equal.
        reference: The reference geometry: a demo's name, a file, or the directories of a COLMAP model. Relative paths
            are within the run directory.
    """

    model_config = ConfigDict(frozen=True)

    scene: str | None = None
    method: str | None = None
    external: ExternalSource | None = None
    init: str | None = None
    init_is_user_supplied: bool = False
    settings: RecordedSettings
    size: tuple[int, int] | None = None
    scale: MetricScale
    starting_points: dict[str, int] = {}
    alignment: dict[str, Any] | None = None
    gaussians: int | None = None
    training_seconds: float | None = None
    binocular_version: int | None = None
    world_transform: _Transform | None = None
    reference: str | list[str] | None = None

    @property
    def method_name(self) -> str:
        """The recorded name of the method, or else its default name."""
        return self.method or get_default_method_name(self.init or "unnamed", self.settings.recipe)

    @field_validator("scale", mode="before")
    @classmethod
    def _parse_scale(cls, value: Any) -> Any:
        return MetricScale.from_dict(value) if isinstance(value, dict) else value


class _CameraEntry(BaseModel):
    """An entry of cameras.json, as `camera_to_JSON` in Inria's trainer writes it, plus the principal point."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    img_name: str | None = None
    position: _Vector3
    rotation: tuple[_Vector3, _Vector3, _Vector3]  # world from camera
    width: _PixelLength
    height: _PixelLength
    fx: _PixelLength
    fy: _PixelLength
    cx: float | None = None
    cy: float | None = None

    @field_validator("rotation", mode="before")
    @classmethod
    def _parse_rotation(cls, value: Any) -> list[list[float]]:
        matrix = np.array(value, float).reshape(3, 3)
        if not (np.allclose(matrix.T @ matrix, np.eye(3), atol=_ROTATION_TOLERANCE) and np.linalg.det(matrix) > 0):
            raise ValueError("the matrix is not a rotation")
        return matrix.tolist()

    def to_camera(self) -> Camera:
        rotation = compute_nearest_rotation(np.array(self.rotation)).T
        return Camera(
            round(self.width),
            round(self.height),
            self.fx,
            self.fy,
            self.width / 2 if self.cx is None else self.cx,
            self.height / 2 if self.cy is None else self.cy,
            make_rigid_transform(rotation, -rotation @ self.position),
        )


def get_default_method_name(init: str, recipe: str) -> str:
    """Return the initialization's name, with the recipe as a suffix unless it is the paper's: `sfm`, `fused-vr`."""
    return init if recipe == "paper" else f"{init}-{recipe}"


def validate_name(kind: str, name: str) -> str:
    """Return the `name` of a scene or a method, or raise InputError. `kind` is the noun for the message."""
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()):
        raise InputError(
            f"The {kind} name {name[:MAX_NAME_LENGTH]!r} is invalid; expected 1 to {MAX_NAME_LENGTH} printable "
            "characters, with no space at either end."
        )
    return name


def read_run_record(directory: Path) -> RunRecord:
    """Read `directory`/run.json.

    Raises:
        InputError: The file is missing or invalid, has a later format, or belongs to an unfinished run.
    """
    path = directory / RECORD_FILE
    with wrap_read_errors(path, "Write the directory again with `stereosplat run`."):
        saved = _read_json(path)
        if saved.get("format", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(f"{path} has format {saved['format']}, from a later stereosplat. Upgrade to read it.")
        if not saved["finished"]:
            raise InputError(f"The run in {directory} did not finish. Repeat its command to resume it.")
        return _validate_fields(RunRecord, saved)


def find_run_record(directory: Path) -> RunRecord | None:
    """Read `directory`/run.json, or return None if it does not exist."""
    return read_run_record(directory) if (directory / RECORD_FILE).exists() else None


def read_cameras(path: Path) -> dict[str, Camera]:
    """Read a cameras.json of ours or of Inria's trainer, keyed by image name.

    A repeated name, as in Blender scenes' training and test views, gets its index appended.
    """
    with wrap_read_errors(path, f"Expected a {CAMERAS_FILE} as Inria's trainer or stereosplat writes it."):
        entries = _read_json(path)
        if not isinstance(entries, list) or not 0 < len(entries) <= MAX_CAMERAS:
            raise ValueError(f"it is not a list of 1 to {MAX_CAMERAS:,} cameras")
        cameras: dict[str, Camera] = {}
        for index, fields in enumerate(entries):
            entry = _validate_fields(_CameraEntry, fields, prefix=f"camera {index}, ")
            name = entry.img_name or str(index)
            cameras[f"{name} ({index})" if name in cameras else name] = entry.to_camera()
        return cameras


def format_cameras(cameras: Mapping[str, Camera]) -> str:
    """Return the text of a cameras.json for `cameras`, which are keyed by image name."""
    entries = [to_camera_entry(index, name, camera) for index, (name, camera) in enumerate(cameras.items())]
    return json.dumps(entries, indent=1)


def to_camera_entry(index: int, name: str, camera: Camera) -> dict[str, Any]:
    """Return the entry of a cameras.json for `camera`."""
    return {
        "id": index,
        "img_name": name,
        "position": camera.centre.tolist(),
        "rotation": camera.rotation.T.tolist(),
        **{key: getattr(camera, key) for key in ("width", "height", "fx", "fy", "cx", "cy")},
    }


def find_model_directory(ply_path: Path) -> Path:
    """Return the directory that would hold the cameras.json of a model.

    That is the PLY's own, except in Inria's layout, `<directory>/point_cloud/iteration_<N>/point_cloud.ply`.
    """
    parent = ply_path.resolve().parent
    is_inria_layout = parent.name.startswith("iteration_") or parent.parent.name == "point_cloud"
    return parent.parent.parent if is_inria_layout and not (parent / CAMERAS_FILE).is_file() else parent


def open_run_output(directory: Path, inputs: Sequence[Path] = ()) -> OutputDirectory:
    """Return the writer of a run directory. Pass `RunRecord.model_dump()` to its `replace_files`."""
    return OutputDirectory(
        directory, "run", _OUTPUT_NAMES, RECORD_FILE, FORMAT_VERSION, inputs, read_legacy_files=_read_legacy_files
    )


def list_view_files(view_names: Iterable[str]) -> list[str]:
    """Return the relative paths of the per-view files that a run writes for `view_names`."""
    return [f"{kind}/{name}{suffix}" for name in view_names for kind, suffix in VIEW_SUFFIXES.items()]


def _read_legacy_files(directory: Path) -> list[str] | None:
    """Recognize a run.json that predates `generator`: it lists all of our outputs and no others."""
    if not (directory / RECORD_FILE).exists():
        return None
    match _read_json(directory / RECORD_FILE):
        case {"generator": _}:
            return None
        case {"format": 1, "finished": bool(), "files": list(files)}:
            top_level_names = {name.partition("/")[0] for name in files}
            return files if top_level_names == set(_LEGACY_OUTPUT_NAMES) else None
    return None


def _read_json(path: Path) -> Any:
    check_file_size(path, MAX_JSON_BYTES)
    return json.loads(path.read_bytes())


def _validate_fields[Schema: BaseModel](schema: type[Schema], fields: Any, prefix: str = "") -> Schema:
    """Validate `fields`, raising a one-line ValueError that names the first invalid one."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{prefix}{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
