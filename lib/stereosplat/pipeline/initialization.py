"""The initialization of a run, from its settings."""

from pathlib import Path

import numpy as np
import torch

from stereosplat.capture.vggt_export import read_vggt_export
from stereosplat.errors import InputError
from stereosplat.initialization import point_cloud_file, user_supplied, vggt, vggt_npz
from stereosplat.initialization.fused import select_fusion_views
from stereosplat.initialization.fusion.result import FusionResult
from stereosplat.initialization.fusion.status import DepthStatus
from stereosplat.initialization.interface import Initialization, InitializationRequest
from stereosplat.initialization.mvs import patchmatch_check
from stereosplat.initialization.point_masking import remove_masked_points
from stereosplat.initialization.registry import FILE_SOURCE, FUNCTION_SOURCE, InitializationSpec, get_method
from stereosplat.pipeline.resolution import resize_views
from stereosplat.pipeline.settings import VR_RECIPE, Settings, get_default_percentile
from stereosplat.render import backend
from stereosplat.scene import DensePrediction, Scene
from stereosplat.store import Store
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.self_check import check_cuda_kernels


def validate_inputs(name: InitializationSpec, settings: Settings) -> None:
    """Raise InputError if a file, function or model that the initialization `name` needs is missing."""
    sources = settings.get_sources(name)
    if FILE_SOURCE in sources:
        point_cloud_file.check_point_cloud_header(get_method(name).user_input)
    if FUNCTION_SOURCE in sources:
        user_supplied.check_function(get_method(name).user_input)
    if settings.depth and "depth" in sources and not settings.depth.is_dir():
        raise InputError(f"--depth {settings.depth} is not a directory; expected one depth map per training view.")
    if "vggt" in sources:
        if settings.vggt is None:
            vggt.find_weights()
        elif not settings.vggt.exists():
            raise InputError(
                f"--vggt {settings.vggt} does not exist; expected VGGT's predictions.npz or its COLMAP export."
            )


def get_unavailability_reason(name: str, settings: Settings) -> str | None:
    """Return why a comparison must skip the initialization `name`, or None. A missing file is an error instead."""
    if "vggt" in settings.get_sources(name) and settings.vggt is None:
        try:
            vggt.find_weights()
        except InputError:
            return "VGGT's package and weights are not set up (make vggt)"
    return None


def build_initialization(scene: Scene, name: InitializationSpec, settings: Settings, store: Store) -> Initialization:
    """Compute the initialization `name` of `scene`, reusing the results in `store`."""
    return get_method(name).build(build_request(scene, name, settings, store))


def build_request(scene: Scene, name: InitializationSpec, settings: Settings, store: Store) -> InitializationRequest:
    """Collect the settings that apply to the initialization `name`, and read imported VGGT output."""
    sources = settings.get_sources(name)
    device = str(settings.device)
    percentile = settings.get_percentile(name)
    imported_vggt = _read_vggt_output(settings.vggt, scene) if settings.vggt and "vggt" in sources else None
    if imported_vggt and imported_vggt.confidence is None and percentile != get_default_percentile(name):
        raise InputError(f"--vggt {settings.vggt} has no confidences. Leave confidence_percentile unset.")
    return InitializationRequest(
        scene=scene,
        sources=sources,
        store=store,
        device=device,
        patchmatch_device=_select_patchmatch_device(device) if "stereo" in sources else "cpu",
        max_points=settings.max_points,
        confidence_percentile=percentile,
        seed=settings.seed,
        imported_vggt=imported_vggt,
        depth_directory=settings.depth if "depth" in sources else None,
        training_views=resize_views(scene.train, settings) if settings.recipe == VR_RECIPE else None,
    )


def build_depth_supervision(scene: Scene, fusion: FusionResult) -> dict[int, DepthSupervision]:
    """Return the depth targets of the vr recipe, by index into `scene.train`. Fully masked views have none."""
    indices = {view.name: index for index, view in enumerate(scene.train)}
    return {
        indices[view.name]: DepthSupervision(depth, statuses == DepthStatus.KEPT)
        for view, depth, statuses in zip(select_fusion_views(scene), fusion.depths, fusion.verdicts["stereo"])
        if np.isfinite(depth).any()
    }


def _read_vggt_output(path: Path, scene: Scene) -> DensePrediction:
    views = scene.train + scene.test
    if path.is_dir():
        return remove_masked_points(read_vggt_export(path), views)
    return vggt_npz.read_prediction(path, views)


def _select_patchmatch_device(device: str) -> str:
    """Use the GPU only with the numba CUDA backend, since gsplat is selected where those kernels do not work."""
    if device == "cpu" or not torch.cuda.is_available() or backend.get_cuda_backend() != backend.NUMBA_CUDA:
        return "cpu"
    check_cuda_kernels(patchmatch_check.measure_errors)
    return "cuda"
