"""Check that a model or a point cloud is in the frame of a set of cameras. Nothing is ever corrected.

The fit compares the model with displaced copies of the evidence, and detects a different frame. The refinement
searches for a better transform nearby, and detects a small offset. Both depend little on the model's quality.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from stereosplat.errors import InputError
from stereosplat.gaussians import Gaussians
from stereosplat.geometry import Camera, FloatArray
from stereosplat.io.images import read_image, resize_image
from stereosplat.registration.image_fit import IMAGE_SIDE_PX, ImageFit
from stereosplat.registration.point_fit import (
    MAX_QUERY_POINTS,
    MIN_FIT,
    MIN_POINTS,
    measure_point_fit,
    refine_point_transform,
    sample_points,
)
from stereosplat.registration.refinement import Refinement

GEOMETRY_TOLERANCE = 0.07  # the displacement that errors in depth can explain
_MIN_FIT_WITHOUT_POINTS = 0.18  # three views in 16; a model in another frame aligns in about one
_THICKNESS_SIGMAS = 3
_MAX_VIEWS = 16
_DRAFT_SIDE_PX = 4 * IMAGE_SIDE_PX  # the decoder rounds a draft's size up, which shifts its contents
_MIN_IMAGE_CONTRAST = 0.002  # the standard deviation, in [0, 1]
_MAX_ASPECT_ERROR = 0.05


@dataclass(frozen=True, eq=False)
class FitEvidence:
    """What a model is compared with.

    Attributes:
        camera_tree: A k-d tree of the cameras' centres.
        points: [N, 3] on the scene's surfaces, or empty if there are too few.
        views: Cameras of S x S pixels, each with its image [3, S, S] in [0, 1].
    """

    camera_tree: KDTree
    points: FloatArray
    views: list[tuple[Camera, FloatArray]]

    @classmethod
    def from_files(cls, cameras: list[Camera], points: FloatArray, images: list[tuple[Camera, Path]]) -> FitEvidence:
        """Take `points` and up to 16 of `images`, omitting unreadable, uniform and misshapen ones."""
        views: list[tuple[Camera, FloatArray]] = []
        for camera, path in sample_views(images):
            with suppress(InputError):
                image = read_image(path, draft_side=_DRAFT_SIDE_PX)
                aspect_error = abs(image.shape[1] / image.shape[0] * camera.height / camera.width - 1)
                colors = resize_image(image, (IMAGE_SIDE_PX, IMAGE_SIDE_PX)).transpose(2, 0, 1) / 255
                if aspect_error <= _MAX_ASPECT_ERROR and colors.std(axis=(1, 2)).max() >= _MIN_IMAGE_CONTRAST:
                    views.append((camera.resize(IMAGE_SIDE_PX, IMAGE_SIDE_PX), colors))
        points = points[np.isfinite(points).all(axis=1)]
        camera_tree = KDTree([camera.centre for camera in cameras])
        return cls(camera_tree, points if len(points) >= MIN_POINTS else points[:0], views)

    @property
    def description(self) -> str:
        """Names the kinds of evidence, and is empty if there is none."""
        counts = {"points": len(self.points), "images": len(self.views)}
        return " and ".join(kind for kind, count in counts.items() if count)

    def measure_fit(self, gaussians: Gaussians) -> float:
        """Return the mean of the point fit and the image fit, or the one that is available, in [0, 1]."""
        return self._average_fits(gaussians, self.compare_images(gaussians))

    def find_mismatch(self, gaussians: Gaussians) -> str | None:
        """Return why `gaussians` are not in the cameras' frame, or None.

        Images override points in the refinement: a model with biased depths that renders correctly is in the frame.
        """
        image_fit = self.compare_images(gaussians)
        fit = self._average_fits(gaussians, image_fit)
        if fit < (min_fit := MIN_FIT if len(self.points) else _MIN_FIT_WITHOUT_POINTS):
            return f"its fit to their {self.description} is {fit:.2f}, under the minimum of {min_fit}"
        if image_fit:
            # Nearer splats cover farther ones, so thick splats render a surface in front of its position.
            sample = gaussians[sample_points(np.arange(len(gaussians)), MAX_QUERY_POINTS)]
            thickness = sample.log_scales.amin(dim=1).exp().numpy() / self.camera_tree.query(sample.means.numpy())[0]
            tolerance = min(GEOMETRY_TOLERANCE, _THICKNESS_SIGMAS * float(np.median(thickness)))
            return describe_offset(image_fit.refine_transform(), "their images", tolerance)
        refinement = refine_point_transform(self.points, gaussians.means.numpy(), self.camera_tree)
        return describe_offset(refinement, "their points")

    def compare_images(self, gaussians: Gaussians) -> ImageFit | None:
        """Render `gaussians` from the views. Returns None if there are none."""
        if not self.views:
            return None
        cameras, images = zip(*self.views)
        return ImageFit(gaussians, list(cameras), np.array(images), self.camera_tree)

    def _average_fits(self, gaussians: Gaussians, image_fit: ImageFit | None) -> float:
        fits = [image_fit.measure_fit()] if image_fit else []
        if len(self.points):
            fits.append(measure_point_fit(self.points, gaussians.means.numpy(), self.camera_tree))
        return float(np.mean(fits))


def describe_offset(refinement: Refinement, evidence_name: str, tolerance: float = GEOMETRY_TOLERANCE) -> str | None:
    """Describe a significant refinement whose displacement exceeds `tolerance`. Returns None for any other."""
    if refinement.is_significant and refinement.displacement > tolerance:
        return (
            f"it fits {evidence_name} clearly better when it is moved by {refinement.displacement:.1%} of its "
            "distance from the cameras"
        )
    return None


def sample_views[T](views: Sequence[T]) -> list[T]:
    """Return the evenly spaced `views` that the check uses."""
    return [views[index] for index in np.linspace(0, len(views) - 1, min(len(views), _MAX_VIEWS), dtype=int)]
