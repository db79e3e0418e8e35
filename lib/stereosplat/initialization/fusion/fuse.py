"""Fusion of all sources, in decreasing order of trust. Each adds only the surfaces that the earlier ones lack."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stereosplat.geometry import Camera, FloatArray, find_nearest_cameras
from stereosplat.initialization.fusion.depth_alignment import align_depth_map
from stereosplat.initialization.fusion.downsampling import voxel_downsample
from stereosplat.initialization.fusion.filters import CameraClearance, find_depth_edges, find_speckles
from stereosplat.initialization.fusion.hole_filling import fill_holes
from stereosplat.initialization.fusion.hull import SceneHull
from stereosplat.initialization.fusion.priors import apply_priors
from stereosplat.initialization.fusion.result import FusionResult
from stereosplat.initialization.fusion.status import DepthStatus
from stereosplat.initialization.fusion.view_graph import ViewGraph
from stereosplat.initialization.masking import mask_depth_maps
from stereosplat.initialization.mvs.consistency import (
    FREE_SPACE_MARGIN,
    MAX_NEIGHBOR_VIEWS,
    DepthConsistencyChecker,
)
from stereosplat.initialization.mvs.patchmatch import DEPTH_TOLERANCE
from stereosplat.io.images import Mask, Uint8Image
from stereosplat.scene import PointCloud

_VOXEL_SIZE_PX = 3
_FILLED_VOXEL_SIZE_PX = 9  # a filled depth is imprecise, so its Gaussian is initialized wide
_BACKGROUND_FRACTION = 0.15  # of the point budget
_MAX_BACKGROUND_POINTS = 60_000
_MAX_HULL_POINTS = 30_000
_MIN_AGREEMENTS_FOR_CLEARANCE = 2  # for a depth to bound a camera's clearance
_MIN_AGREEMENTS_NEAR_CAMERA = 3  # for a depth to be kept inside one
_ACCEPTED_STATUSES = DepthStatus.KEPT, DepthStatus.REDUNDANT  # both enter the depth maps; only KEPT gives points

_ClassifiedDepth = tuple[FloatArray, np.ndarray]  # one view's depth map from one source, and its DepthStatus map


def fuse_depth_maps(
    cameras: list[Camera],
    rgb_images: list[Uint8Image],
    masks: list[Mask],
    sfm_points: PointCloud,
    stereo_depths: list[FloatArray],
    predictions: dict[str, list[FloatArray]],
    max_points: int,
    *,
    use_priors: bool = False,
) -> FusionResult:
    """Filter and merge all sources, fill the remaining holes, and add background points.

    Args:
        cameras: The camera of each view.
        rgb_images: Images at their cameras' sizes, with masked pixels inpainted.
        masks: True where valid. A masked pixel has no depth from any source.
        sfm_points: The triangulated points.
        stereo_depths: One depth map per view in scene units, NaN where unknown.
        predictions: By source, one map of depth or inverse depth per view in arbitrary units, NaN where unknown.
        max_points: The budget of points other than the SfM points.
        use_priors: Whether to fit planes and sky where stereo fails, as the vr recipe does.
    """
    state = _FusionState(cameras, rgb_images, masks)
    clearance = state.add_stereo(mask_depth_maps(stereo_depths, masks), sfm_points)
    prior_depths = state.apply_priors(clearance) if use_priors else state.depths

    checker = DepthConsistencyChecker(cameras, state.depths)
    counts = checker.check_points(sfm_points.positions, range(len(cameras)), DEPTH_TOLERANCE)
    rejections = {DepthStatus.FREE_SPACE_VIOLATION: counts.violations > counts.agreements}
    sfm_statuses = _assign_statuses(np.ones(len(sfm_points), bool), rejections)
    sfm_points = sfm_points[sfm_statuses == DepthStatus.KEPT]

    anchors = [
        np.where(np.isnan(depth), camera.rasterize_depth(sfm_points.positions), depth)
        for camera, depth in zip(cameras, state.depths)
    ]
    for source, maps in predictions.items():
        state.add_source(source, partial(state.classify_prediction, mask_depth_maps(maps, masks), anchors, clearance))

    hull_points = np.r_[state.unproject_sparsely(state.depths), sfm_points.positions]
    hull_indices = np.random.default_rng(0).permutation(len(hull_points))[:_MAX_HULL_POINTS]
    hull = SceneHull.from_points(hull_points[hull_indices], clearance)
    state.add_source("guess", partial(state.fill_view, prior_depths, hull, clearance))

    background_budget = min(int(_BACKGROUND_FRACTION * max_points), _MAX_BACKGROUND_POINTS)
    focal = np.median([camera.fx for camera in cameras])
    sources = list(state.statuses)
    voxel_angles_rad = [(_FILLED_VOXEL_SIZE_PX if source == "guess" else _VOXEL_SIZE_PX) / focal for source in sources]
    clouds = [state.extract_points(source) for source in sources]
    clouds = voxel_downsample(clouds, voxel_angles_rad, clearance.centres, max_points - background_budget)
    points = {"sfm": sfm_points, **dict(zip(sources, clouds))}
    background = hull.sample_background_points(PointCloud.concatenate(list(points.values())), background_budget)
    points["backdrop"] = background[~_is_mostly_masked(background.positions, cameras, masks)]
    points = {source: cloud for source, cloud in points.items() if len(cloud)}
    return FusionResult(points, {"sfm": [sfm_statuses], **state.statuses}, state.depths)


def _assign_statuses(has_depth: Mask, rejections: dict[DepthStatus, Mask]) -> np.ndarray:
    """Return the first of `rejections` that applies to each element, or KEPT."""
    conditions = [~has_depth, *rejections.values()]
    return np.select(conditions, [DepthStatus.NO_DEPTH, *rejections], DepthStatus.KEPT).astype(np.uint8)


def _reject_speckles(depth: FloatArray, statuses: np.ndarray) -> np.ndarray:
    """Mark small connected components of the accepted pixels as UNCONFIRMED."""
    is_accepted = np.isin(statuses, _ACCEPTED_STATUSES)
    statuses[is_accepted & find_speckles(np.where(is_accepted, depth, np.nan))] = DepthStatus.UNCONFIRMED
    return statuses


def _is_mostly_masked(points: FloatArray, cameras: list[Camera], masks: list[Mask]) -> Mask:
    """Return which `points` [N, 3] project onto masked pixels in more views than onto valid pixels."""
    balance = np.zeros(len(points), int)
    if not all(mask.all() for mask in masks):
        for camera, mask in zip(cameras, masks):
            pixels, depths = camera.project_points(points)
            is_visible = camera.is_in_frustum(pixels, depths)
            x, y = pixels[is_visible].astype(int).T
            balance[is_visible] += np.where(mask[y, x], -1, 1)
    return balance > 0


class _FusionState:
    """The fused depth maps, and the status maps of the sources added so far."""

    def __init__(self, cameras: list[Camera], rgb_images: list[Uint8Image], masks: list[Mask]) -> None:
        self.cameras = cameras
        self.rgb_images = rgb_images
        self.masks = masks
        self.graph = ViewGraph(cameras, find_nearest_cameras(cameras, MAX_NEIGHBOR_VIEWS))
        self.depths: list[FloatArray] = [np.full(mask.shape, np.nan, np.float32) for mask in masks]
        self.statuses: dict[str, list[np.ndarray]] = {}

    def add_source(self, source: str, classify_view: Callable[[int], _ClassifiedDepth]) -> None:
        """Classify a source in every view, and copy its accepted depths to the pixels that have none."""
        depths, statuses = zip(*self.graph.map_views(classify_view))
        self.statuses[source] = list(statuses)
        self.depths = [
            np.where(np.isnan(old_depth) & np.isin(status, _ACCEPTED_STATUSES), new_depth, old_depth).astype(np.float32)
            for old_depth, new_depth, status in zip(self.depths, depths, statuses)
        ]

    def add_stereo(self, depths: list[FloatArray], sfm_points: PointCloud) -> CameraClearance:
        """Add the stereo depth maps, and return the clearance that they imply.

        Consistency is counted twice, so that only confirmed depths confirm or contradict others.
        """

        def remove_unconfirmed(index: int) -> FloatArray:
            depth = np.where(self.graph.check_view(index, depths[index], depths).agreements > 0, depths[index], np.nan)
            return np.where(find_speckles(depth), np.nan, depth)

        confirmed_depths = self.graph.map_views(remove_unconfirmed)
        counts = self.graph.map_views(
            lambda index: self.graph.check_view(index, confirmed_depths[index], confirmed_depths)
        )
        reliable_depths = [
            np.where(view_counts.agreements >= _MIN_AGREEMENTS_FOR_CLEARANCE, depth, np.nan)
            for view_counts, depth in zip(counts, confirmed_depths)
        ]
        reliable_points = np.r_[self.unproject_sparsely(reliable_depths), sfm_points.positions]
        clearance = CameraClearance.from_points(self.cameras, reliable_points)

        def classify_view(index: int) -> _ClassifiedDepth:
            depth = confirmed_depths[index]
            agreements, violations = counts[index]
            weak_depth = np.where(agreements < _MIN_AGREEMENTS_NEAR_CAMERA, depth, np.nan)
            rejections = {
                DepthStatus.UNCONFIRMED: agreements == 0,
                DepthStatus.FREE_SPACE_VIOLATION: violations >= agreements,
                DepthStatus.NEAR_CAMERA: clearance.contains(self.cameras[index].unproject_depth(weak_depth)),
                DepthStatus.DEPTH_EDGE: find_depth_edges(depth),
            }
            return depth, _reject_speckles(depth, _assign_statuses(np.isfinite(depths[index]), rejections))

        self.add_source("stereo", classify_view)
        return clearance

    def apply_priors(self, clearance: CameraClearance) -> list[FloatArray]:
        """Remove the fattened foreground from the stereo depths, and return the priors' depth maps."""
        priors = apply_priors(self.graph, self.rgb_images, self.masks, self.depths, clearance)
        for depth, statuses, (_, is_fattened) in zip(self.depths, self.statuses["stereo"], priors):
            depth[is_fattened] = np.nan
            statuses[is_fattened] = DepthStatus.DEPTH_EDGE
        return [prior.depth for prior in priors]

    def classify_prediction(
        self, predictions: list[FloatArray], anchors: list[FloatArray], clearance: CameraClearance, index: int
    ) -> _ClassifiedDepth:
        """Align one view's prediction to its `anchors`, and check it against the fused depth maps."""
        has_depth = np.isfinite(predictions[index])
        depth = align_depth_map(predictions[index], anchors[index])
        if depth is None:
            return predictions[index], _assign_statuses(has_depth, {DepthStatus.NOT_ALIGNED: has_depth})
        fused_depth = self.depths[index]
        agreements, violations = self.graph.check_view(index, depth, self.depths, FREE_SPACE_MARGIN)
        rejections = {
            DepthStatus.NOT_ALIGNED: np.isnan(depth),
            DepthStatus.FREE_SPACE_VIOLATION: (violations > 0) | (depth < (1 - FREE_SPACE_MARGIN) * fused_depth),
            DepthStatus.NEAR_CAMERA: clearance.contains(self.cameras[index].unproject_depth(depth)),
            DepthStatus.DEPTH_EDGE: find_depth_edges(depth),
            DepthStatus.REDUNDANT: np.isfinite(fused_depth) | (agreements > 0),
        }
        return depth, _reject_speckles(depth, _assign_statuses(has_depth, rejections))

    def fill_view(
        self, prior_depths: list[FloatArray], hull: SceneHull, clearance: CameraClearance, index: int
    ) -> _ClassifiedDepth:
        """Fill one view's unmasked holes from `prior_depths`, and the rest from the pixels around them.

        One of the latter that lies in free space or in the clearance gets the hull's depth instead.
        """
        camera = self.cameras[index]
        is_hole = np.isnan(self.depths[index]) & self.masks[index]
        known_depth = np.where(is_hole, prior_depths[index], self.depths[index])
        hull_depth = hull.render_depth(camera)
        depth = fill_holes(known_depth, self.rgb_images[index], hull_depth)
        extended_depth = np.where(is_hole & np.isnan(known_depth), depth, np.nan)
        is_rejected = self.graph.check_view(index, extended_depth, self.depths).violations > 0
        is_rejected |= clearance.contains(camera.unproject_depth(extended_depth))
        return np.where(is_rejected, hull_depth, depth), _assign_statuses(is_hole, {})

    def unproject_sparsely(self, depths: list[FloatArray]) -> FloatArray:
        """Return the finite points [N, 3] of every eighth row and column of `depths`."""
        grids = self.graph.map_views(lambda i: self.cameras[i].unproject_depth(depths[i])[::8, ::8].reshape(-1, 3))
        points = np.concatenate(grids)
        return points[np.isfinite(points).all(axis=1)]

    def extract_points(self, source: str) -> PointCloud:
        """Return the points that `source` contributes in every second row and column, which is finer than a voxel."""

        def extract_view(index: int) -> PointCloud:
            points = PointCloud(self.cameras[index].unproject_depth(self.depths[index]), self.rgb_images[index])
            return points[::2, ::2][self.statuses[source][index][::2, ::2] == DepthStatus.KEPT]

        return PointCloud.concatenate(self.graph.map_views(extract_view))
