"""The argument and the result of every initialization method."""

from dataclasses import dataclass, field
from pathlib import Path

from stereosplat.initialization.alignment import Alignment
from stereosplat.initialization.fusion.result import FusionResult
from stereosplat.scene import DensePrediction, PointCloud, Scene, View
from stereosplat.store import Store


@dataclass(frozen=True, eq=False)
class InitializationRequest:
    """The inputs of an initialization method.

    Attributes:
        scene: Points may be computed only from its training views and SfM points.
        sources: The point sources to use.
        store: The cache of intermediate results.
        device: The device of VGGT and the plane sweep.
        patchmatch_device: The device of PatchMatch, which affects only its rounding.
        max_points: The budget of points other than the SfM points.
        confidence_percentile: The confidence threshold of a dense prediction, from 0 to 100.
        seed: The seed for subsampling a dense prediction.
        imported_vggt: Saved VGGT output, used instead of running the model.
        depth_directory: The user's depth maps.
        training_views: The views at the training resolution, if the fused initialization should adapt to it.
    """

    scene: Scene
    sources: set[str]
    store: Store
    device: str
    patchmatch_device: str
    max_points: int
    confidence_percentile: float
    seed: int
    imported_vggt: DensePrediction | None = None
    depth_directory: Path | None = None
    training_views: list[View] | None = None


@dataclass(frozen=True, eq=False)
class Initialization:
    """The initial points of a run, in the scene's frame.

    Attributes:
        points_by_source: The points of each source that contributed any.
        alignment: The fit of VGGT's cameras to the scene's, if the points were transformed by it.
        non_training_images: The inputs of an imported prediction that are not training views.
        fusion: The depth maps and statuses of a fused initialization.
    """

    points_by_source: dict[str, PointCloud]
    alignment: Alignment | None = None
    non_training_images: list[str] = field(default_factory=list)
    fusion: FusionResult | None = None

    @property
    def points(self) -> PointCloud:
        return PointCloud.concatenate(list(self.points_by_source.values()))
