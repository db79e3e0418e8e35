"""The inputs of a study: rendered images with their display geometry, and models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from stereosplat.geometry import Camera, FloatArray
from stereosplat.study.design import FrozenModel

DEFAULT_CONVERGENCE_M = 1.3


class Panel(FrozenModel):
    """The display geometry of one eye's image: pinhole intrinsics in pixels, and the convergence distance."""

    width: int
    height: int
    fx: Annotated[float, Field(gt=0)]
    fy: Annotated[float, Field(gt=0)]
    cx: float
    cy: float
    distance_m: Annotated[float, Field(gt=0)]

    @classmethod
    def from_fov(cls, fov_deg: float, width: int, height: int, distance_m: float = DEFAULT_CONVERGENCE_M) -> Self:
        """Create a panel with square pixels and a centred principal point from its horizontal field of view."""
        focal = width / 2 / math.tan(math.radians(fov_deg) / 2)
        return cls(width=width, height=height, fx=focal, fy=focal, cx=width / 2, cy=height / 2, distance_m=distance_m)

    @classmethod
    def from_camera(cls, camera: Camera, distance_m: float) -> Self:
        intrinsics = {name: getattr(camera, name) for name in cls.model_fields if name != "distance_m"}
        return cls(**intrinsics, distance_m=distance_m)

    @property
    def fov_deg(self) -> float:
        """The horizontal field of view."""
        return math.degrees(math.atan(self.cx / self.fx) + math.atan((self.width - self.cx) / self.fx))


@dataclass(frozen=True)
class SourceModel:
    """A trained model, as the `free` condition shows it from one view.

    Attributes:
        path: The model's file.
        training_cameras: Those that pruning measures contributions from. Empty if they were not recorded.
        start_pose: From `compute_start_pose`, for the view's camera.
    """

    path: Path
    training_cameras: list[Camera]
    start_pose: dict[str, Any]


@dataclass(frozen=True)
class ModelEncoder:
    """The functions that write the models of the `free` condition: `export.study_encoder.STUDY_ENCODER`."""

    encode_model: Callable[[Path, list[Camera], int, int], tuple[bytes, dict[str, Any]]]
    encode_fields: Callable[[dict[str, FloatArray]], bytes]


@dataclass(frozen=True)
class StimulusSource:
    """The image files and metadata of one option for one view of one scene.

    Attributes:
        stereo: One side-by-side file, a left and a right file, or none.
        mono: The on-axis image.
        scores: Metric values by column name.
        scale: A description of the metric scale and its provenance.
        ipd_m: The stereo baseline. Like the fields after it, None if the source does not state it.
        is_external: Whether another tool made the model or the renders, so what it was trained on is unknown.
        model: None if the source has only images.
    """

    scene: str
    view: str
    option: str
    panel: Panel
    stereo: tuple[Path, ...]
    mono: Path | None
    scores: dict[str, float] = field(default_factory=dict)
    stride: int | None = None
    scale: str = ""
    ipd_m: float | None = None
    metres_per_unit: float | None = None
    binocular_version: int | None = None
    is_external: bool = False
    model: SourceModel | None = None
