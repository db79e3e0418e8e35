"""The fused initialization: its inputs, and its PatchMatch and fusion stages in the store."""

import logging
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from stereosplat.capture import exposure
from stereosplat.errors import InputError
from stereosplat.geometry import FloatArray
from stereosplat.initialization import dense
from stereosplat.initialization.fusion import (
    depth_alignment,
    downsampling,
    filters,
    fuse,
    hole_filling,
    hull,
    planes,
    priors,
    sky,
    textureless,
)
from stereosplat.initialization.fusion.result import FusionResult, load_maps, save_maps
from stereosplat.initialization.fusion.status import DepthStatus
from stereosplat.initialization.interface import Initialization, InitializationRequest
from stereosplat.initialization.masking import load_inpainted_image, load_valid_pixels
from stereosplat.initialization.mvs import consistency, patchmatch, patchmatch_kernel, plane_sweep
from stereosplat.io import depth_maps, images
from stereosplat.parallel import map_in_threads
from stereosplat.scene import DensePrediction, Scene, View, strip_suffix
from stereosplat.store.hyperparameters import get_key_fields

MAX_IMAGE_SIDE = 400
MAX_VIEWS = 200
# The limits of the resolution that adapts to the training views.
_MAX_ADAPTED_SIDE = 800
_MIN_REFINEMENT = 1.4  # relative to MAX_IMAGE_SIDE. Less does not repay another pyramid level
_MAX_SUPERSAMPLING = 2  # relative to the training resolution
_PIXEL_BUDGET_RANGE = 3.5e6, 16e6  # of all views together. Within it, the budget is the number of training pixels
_PATCHMATCH_MODULES = patchmatch, patchmatch_kernel, consistency, plane_sweep
_FUSION_MODULES = fuse, filters, hole_filling, depth_alignment, downsampling, hull
_PRIOR_MODULES = priors, planes, sky, textureless
_DEPTH_MAP_HINT = "Provide one depth or inverse depth per pixel, in the image's aspect ratio and without a colour map."

log = logging.getLogger(__name__)


def build_fused_initialization(request: InitializationRequest) -> Initialization:
    """Fuse SfM points, PatchMatch depth maps and the requested predictions."""
    vggt = None
    if "vggt" in request.sources:
        # The cloud is rendered to depth maps, so it must stay dense. Fusion applies the point budget.
        vggt = dense.sample_prediction(request, "vggt", max(request.max_points, dense.PointSamplingConfig.max_points))
    fusion = compute_fusion(request, vggt)
    _warn_of_unaligned_views(fusion)
    non_training_images = dense.list_non_training_images(vggt, request.scene) if vggt else []
    return Initialization(fusion.points, non_training_images=non_training_images, fusion=fusion)


def select_fusion_views(scene: Scene, side: float | None = None) -> list[View]:
    """Return at most MAX_VIEWS evenly spaced training views, downscaled to `side`, by default MAX_IMAGE_SIDE."""
    views = scene.train[:: math.ceil(len(scene.train) / MAX_VIEWS)]
    return [view.resize(images.limit_longest_side(view.camera.size, side or MAX_IMAGE_SIDE)) for view in views]


def compute_adapted_side(training_views: list[View], source_side: int) -> int:
    """Return the longest image side of PatchMatch, which the files' `source_side` limits.

    Fewer or larger `training_views` give a larger one.
    """
    training_side = max(max(view.camera.size) for view in training_views)
    pixel_count = sum(math.prod(view.camera.size) for view in training_views)
    factor = min(math.sqrt(np.clip(pixel_count, *_PIXEL_BUDGET_RANGE) / pixel_count), _MAX_SUPERSAMPLING)
    side = min(int(factor * training_side), _MAX_ADAPTED_SIDE, source_side)
    return side if side >= _MIN_REFINEMENT * MAX_IMAGE_SIDE else MAX_IMAGE_SIDE


def compute_fusion(request: InitializationRequest, vggt: DensePrediction | None) -> FusionResult:
    """Run PatchMatch and fusion, or load their results from the store."""
    is_vr = bool(request.training_views)
    source_side = max(max(view.camera.size) for view in request.scene.train)
    side = compute_adapted_side(request.training_views, source_side) if request.training_views else MAX_IMAGE_SIDE
    views = select_fusion_views(request.scene, side)
    cameras = [view.camera for view in views]
    sfm_points = request.scene.points
    depth_paths = None
    if request.depth_directory:
        depth_paths = depth_maps.find_depth_maps(request.depth_directory, [view.name for view in views])
    patchmatch_inputs = {"views": views, "sfm": sfm_points} | get_key_fields(*_PATCHMATCH_MODULES)
    config = patchmatch.PatchMatchConfig()
    if is_vr:
        config = patchmatch.PatchMatchConfig(refinement_factor=side / MAX_IMAGE_SIDE, has_wide_range=True)
        patchmatch_inputs |= {"config": asdict(config), "exposure": get_key_fields(exposure)}

    def build_fusion(output_directory: Path) -> None:
        predictions = {}  # read before PatchMatch, so that an invalid file fails early
        if depth_paths:
            predictions["depth"] = [_read_user_depth(path, view) for path, view in zip(depth_paths, views)]
        if vggt:
            predictions["vggt"] = _render_prediction_depths(vggt, views)
        rgb_images = list(map_in_threads(load_inpainted_image, views))
        masks = list(map_in_threads(load_valid_pixels, views))

        def build_depth_maps(directory: Path) -> None:
            matched_images = rgb_images
            if is_vr:  # the matching cost compares colours
                matched_images = exposure.equalize_exposures(cameras, rgb_images, masks, sfm_points.positions)
            depths = patchmatch.compute_depth_maps(
                cameras, matched_images, masks, sfm_points, request.patchmatch_device, config
            )
            save_maps(directory / "depths.npz", depths)

        patchmatch_directory = request.store.get_or_compute("patchmatch", 1, patchmatch_inputs, build_depth_maps)
        stereo_depths = load_maps(patchmatch_directory / "depths.npz")
        fusion = fuse.fuse_depth_maps(
            cameras,
            rgb_images,
            masks,
            sfm_points,
            stereo_depths,
            predictions,
            request.max_points,
            use_priors=is_vr,
        )
        fusion.save(output_directory)

    inputs = patchmatch_inputs | {"depth": depth_paths, "vggt": vggt, "max_points": request.max_points}
    inputs |= get_key_fields(*_PATCHMATCH_MODULES, *_FUSION_MODULES, *(_PRIOR_MODULES if is_vr else ()))
    return FusionResult.load(request.store.get_or_compute("fusion", 1, inputs, build_fusion))


def _warn_of_unaligned_views(fusion: FusionResult) -> None:
    for source in sorted(fusion.verdicts.keys() & {"depth", "vggt"}):
        view_statuses = [set(np.unique(statuses)) - {DepthStatus.NO_DEPTH} for statuses in fusion.verdicts[source]]
        if unaligned_count := view_statuses.count({DepthStatus.NOT_ALIGNED}):
            log.warning(
                "The source %s is ignored in %d of %d views, where it cannot be aligned to the measured depths.",
                source,
                unaligned_count,
                len(view_statuses),
            )


def _read_user_depth(path: Path | None, view: View) -> FloatArray:
    if path is None:
        return _make_empty_depth(view)
    depth = depth_maps.read_depth_map(path, view.camera, _DEPTH_MAP_HINT)
    return np.where(depth < np.inf, depth, np.nan)


def _render_prediction_depths(prediction: DensePrediction, views: list[View]) -> list[FloatArray]:
    assert prediction.cam_from_world is not None
    poses = dict(zip(map(strip_suffix, prediction.names), prediction.cam_from_world))
    if not poses.keys() & {view.stem for view in views}:
        raise InputError(
            f"None of the prediction's {len(poses)} images is a training view of this scene. "
            "Predict from the training images, which split.json lists."
        )

    def render_view(view: View) -> FloatArray:
        """Render at MAX_IMAGE_SIDE and upsample, since the points would leave holes between more pixels."""
        camera = view.camera.resize(*images.limit_longest_side(view.camera.size, MAX_IMAGE_SIDE))
        depth = depth_alignment.render_point_depth(prediction.points.positions, poses[view.stem], camera)
        return np.array(Image.fromarray(depth).resize(view.camera.size, Image.Resampling.NEAREST))

    return [render_view(view) if view.stem in poses else _make_empty_depth(view) for view in views]


def _make_empty_depth(view: View) -> FloatArray:
    return np.full(view.camera.size[::-1], np.nan, np.float32)
