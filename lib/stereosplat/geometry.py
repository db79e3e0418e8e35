"""Pinhole cameras and similarity transforms, in OpenCV axes with pixel centres at half-integers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]

# The radius is the largest distance of a camera from the median of the cameras.
_MIN_RADIUS = 1e-3
_MAX_RADIUS = 1e3
_LOCAL_RADIUS = 4.0  # about that of a COLMAP model
_MAX_OFFSET_RADII = 200  # beyond this, float32 rounds away the optimizer's position updates


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera. `cam_from_world` is a 4 x 4 rigid transform."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    cam_from_world: FloatArray

    @classmethod
    def from_look_at(cls, eye: FloatArray, target: FloatArray, size: tuple[int, int], fov_x_deg: float) -> Camera:
        """Build an upright camera at `eye` that faces `target`, in a world whose z axis points up."""
        forward = (target - eye) / np.linalg.norm(target - eye)
        right = np.cross(forward, [0.0, 0.0, 1.0])
        right /= np.linalg.norm(right)
        rotation = np.stack([right, np.cross(forward, right), forward])
        focal = float(size[0] / 2 / np.tan(np.radians(fov_x_deg) / 2))
        return cls(*size, focal, focal, size[0] / 2, size[1] / 2, make_rigid_transform(rotation, -rotation @ eye))

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def intrinsics(self) -> FloatArray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def rotation(self) -> FloatArray:
        return self.cam_from_world[:3, :3]

    @property
    def centre(self) -> FloatArray:
        return compute_camera_centre(self.cam_from_world)

    def resize(self, width: int, height: int) -> Camera:
        """Return the camera of the image resampled to `width` x `height`."""
        x = width / self.width
        y = height / self.height
        return Camera(width, height, self.fx * x, self.fy * y, self.cx * x, self.cy * y, self.cam_from_world)

    def rotate_quarter_turn(self) -> Camera:
        """Return the camera of the image rotated 90 degrees anticlockwise, as by `np.rot90`."""
        rotation = make_rigid_transform(np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]), np.zeros(3))
        return Camera(
            self.height,
            self.width,
            self.fy,
            self.fx,
            self.cy,
            self.width - self.cx,
            rotation @ self.cam_from_world,
        )

    def compute_rays(self, pixels: FloatArray) -> FloatArray:
        """Return the directions [..., 3] through `pixels` [..., 2], in camera coordinates with z = 1."""
        return np.insert((pixels - (self.cx, self.cy)) / (self.fx, self.fy), 2, 1, axis=-1)

    def project_points(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the pixels [..., 2] and the depths along the optical axis [...] of world `points` [..., 3]."""
        local = points @ self.rotation.T + self.cam_from_world[:3, 3]
        with np.errstate(divide="ignore", invalid="ignore"):
            return local[..., :2] / local[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy), local[..., 2]

    def is_in_frustum(self, pixels: FloatArray, depths: FloatArray) -> NDArray[np.bool_]:
        """Return which results of `project_points` lie in front of the camera and inside the image."""
        x = pixels[..., 0]
        y = pixels[..., 1]
        return (depths > 0) & (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)

    def compute_visible_depths(self, points: FloatArray) -> FloatArray:
        """Return the depths of those `points` [N, 3] that lie in the frustum, ignoring occlusion."""
        pixels, depths = self.project_points(points)
        return depths[self.is_in_frustum(pixels, depths)]

    def find_surface_points(
        self, points: FloatArray, depth: FloatArray | None, tolerance: float
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Return the indices [M] of the `points` [N, 3] in the frustum, and their pixels' rows and columns.

        If a `depth` map [H, W] is given, a point must also lie within the relative `tolerance` of it.
        """
        pixels, depths = self.project_points(points)
        indices = np.flatnonzero(self.is_in_frustum(pixels, depths))
        x, y = pixels[indices].astype(int).T
        kept = slice(None) if depth is None else np.abs(depth[y, x] / depths[indices] - 1) < tolerance
        return indices[kept], (y[kept], x[kept])

    def rasterize_depth(self, points: FloatArray) -> FloatArray:
        """Return the depth [H, W] of the nearest of `points` [N, 3] in each pixel, NaN where there is none."""
        pixels, depths = self.project_points(points)
        is_visible = self.is_in_frustum(pixels, depths)
        nearest = np.full((self.height, self.width), np.inf, np.float32)
        x, y = pixels[is_visible].astype(int).T
        np.minimum.at(nearest, (y, x), depths[is_visible].astype(np.float32))
        return np.where(nearest < np.inf, nearest, np.nan)

    def unproject_depth(self, depth: FloatArray) -> FloatArray:
        """Return the world point [H, W, 3] of each pixel of the depth map `depth` [H, W]."""
        by_column = np.outer((np.arange(self.width) + 0.5 - self.cx) / self.fx, self.rotation[0])
        by_row = np.outer((np.arange(self.height) + 0.5 - self.cy) / self.fy, self.rotation[1]) + self.rotation[2]
        planes = (by_column.T[:, None] + by_row.T[..., None]) * depth + self.centre[:, None, None]
        return np.moveaxis(planes, 0, -1)

    def compute_warp_matrix(self, other: Camera) -> FloatArray:
        """Return the matrix [3, 4] that maps (column, row, 1, inverse depth) to homogeneous indices in `other`."""
        relative = other.cam_from_world @ np.linalg.inv(self.cam_from_world)
        to_index = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
        rays = relative[:3, :3] @ np.linalg.inv(to_index @ self.intrinsics)
        return to_index @ other.intrinsics @ np.column_stack([rays, relative[:3, 3]])

    def make_eye_cameras(self, separation: float, convergence: float) -> tuple[Camera, Camera]:
        """Return the left and right off-axis eye cameras, whose optical axes are parallel.

        Args:
            separation: The distance between the eyes, in world units.
            convergence: The depth of zero disparity, in world units.
        """

        def make_eye(offset: float) -> Camera:
            pose = make_rigid_transform(np.eye(3), np.array([-offset, 0, 0])) @ self.cam_from_world
            return replace(self, cx=self.cx + self.fx * offset / convergence, cam_from_world=pose)

        return make_eye(-separation / 2), make_eye(separation / 2)


def make_rigid_transform(rotation: FloatArray, translation: FloatArray) -> FloatArray:
    """Return the matrix [4, 4] of `rotation` [3, 3] followed by `translation` [3]."""
    transform = np.eye(4)
    transform[:3, :3] = rotation
    transform[:3, 3] = translation
    return transform


def compute_camera_centre(cam_from_world: FloatArray) -> FloatArray:
    return -cam_from_world[:3, :3].T @ cam_from_world[:3, 3]


def compute_nearest_rotation(matrix: FloatArray) -> FloatArray:
    """Return the rotation closest to `matrix` [3, 3] in the Frobenius norm."""
    u, _, vt = np.linalg.svd(matrix)
    return u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt


def find_nearest_cameras(cameras: list[Camera], count: int) -> list[list[int]]:
    """Return, for each camera, the indices of the `count` nearest others. Those facing away from it rank last."""
    centres = np.array([camera.centre for camera in cameras])
    axes = np.array([camera.rotation[2] for camera in cameras])
    orders = (
        np.lexsort((np.linalg.norm(centres - centre, axis=1), axes @ axis < 0)) for centre, axis in zip(centres, axes)
    )
    return [order[order != index][:count].tolist() for index, order in enumerate(orders)]


def interpolate_camera(camera: Camera, cameras: list[Camera]) -> Camera:
    """Return `camera` moved and turned halfway to the nearest of `cameras` that has another position.

    Those that are turned by over 60 degrees rank last, so that a portrait camera is not paired with a landscape one.
    """

    def get_rank(other: Camera) -> tuple[bool, bool, float]:
        distance = float(np.linalg.norm(other.centre - camera.centre))
        is_coincident = distance <= 1e-9 * float(np.linalg.norm(camera.centre))
        return is_coincident, bool(np.trace(other.rotation @ camera.rotation.T) < 2), distance  # 1 + 2 cos(angle)

    neighbor = min(cameras, key=get_rank)
    rotation = compute_nearest_rotation(camera.rotation + neighbor.rotation)  # the midpoint of their geodesic
    centre = (camera.centre + neighbor.centre) / 2
    return replace(camera, cam_from_world=make_rigid_transform(rotation, -rotation @ centre))


@dataclass(frozen=True, eq=False)
class SimilarityTransform:
    """x -> scale * rotation @ x + translation."""

    scale: float
    rotation: FloatArray
    translation: FloatArray

    @classmethod
    def from_correspondences(cls, source: FloatArray, target: FloatArray) -> SimilarityTransform:
        """Fit `source` [N, 3] to `target` [N, 3] by least squares (Umeyama 1991).

        Collinear points leave the rotation about their line arbitrary.
        """
        source_mean = source.mean(0)
        target_mean = target.mean(0)
        covariance = (target - target_mean).T @ (source - source_mean)
        rotation = compute_nearest_rotation(covariance)
        scale = float(np.sum(rotation * covariance) / np.sum((source - source_mean) ** 2))
        return cls(scale, rotation, target_mean - scale * rotation @ source_mean)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> SimilarityTransform:
        """Read the result of `to_dict`. Raises ValueError unless it is finite and has a positive scale."""
        scale = float(values["scale"])
        rotation = np.array(values["rotation"], float).reshape(3, 3)
        translation = np.array(values["translation"], float).reshape(3)
        if not (scale > 0 and np.isfinite([scale, *rotation.flat, *translation]).all()):
            raise ValueError(f"expected a finite transform with a positive scale, not {values}")
        return cls(scale, rotation, translation)

    def to_dict(self) -> dict[str, Any]:
        return {"scale": self.scale, "rotation": self.rotation.tolist(), "translation": self.translation.tolist()}

    def __call__(self, points: FloatArray) -> FloatArray:
        return self.scale * points @ self.rotation.T + self.translation

    def invert(self) -> SimilarityTransform:
        return SimilarityTransform(1 / self.scale, self.rotation.T, -self.translation @ self.rotation / self.scale)

    def transform_camera(self, camera: Camera) -> Camera:
        """Return the camera that projects the transformed points to the same pixels."""
        rotation = camera.rotation @ self.rotation.T
        translation = self.scale * camera.cam_from_world[:3, 3] - rotation @ self.translation
        return replace(camera, cam_from_world=make_rigid_transform(rotation, translation))


def fit_local_frame(cameras: Iterable[Camera]) -> SimilarityTransform | None:
    """Return a transform to a frame that float32 represents well, or None if the cameras' own frame is one.

    The transform has no rotation. Its scale is a power of two, and 1 unless the units are extreme. Exclude far-away
    outliers from `cameras` first.
    """
    centres = np.array([camera.centre for camera in cameras])
    median = np.median(centres, axis=0)
    offset = float(np.linalg.norm(median))
    radius = float(np.linalg.norm(centres - median, axis=1).max())
    if radius <= 1e-12 * offset:  # all cameras have one position, which says nothing about the units
        radius = _LOCAL_RADIUS
    has_ordinary_units = _MIN_RADIUS <= radius <= _MAX_RADIUS
    if has_ordinary_units and offset <= _MAX_OFFSET_RADII * radius:
        return None
    scale = 1.0 if has_ordinary_units else 2.0 ** round(np.log2(_LOCAL_RADIUS / radius))
    grid_spacing = 2.0 ** round(np.log2(radius))  # a round origin is exact in any file format
    return SimilarityTransform(scale, np.eye(3), -scale * grid_spacing * np.round(median / grid_spacing))
