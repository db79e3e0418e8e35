"""Prune a model, encode it as SPZ or compressed PLY, and measure what the decoded file has lost."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from stereosplat.errors import InputError
from stereosplat.export.pruning import prune_to_budget, select_pruning_cameras
from stereosplat.export.source import LoadedModel, ModelSource, create_exterior_camera, read_model_fields
from stereosplat.gaussians import MAX_SH_DEGREE, Gaussians
from stereosplat.gaussians.ply import encode_compressed_ply
from stereosplat.gaussians.spz import SPZ_VERSION, encode_spz
from stereosplat.geometry import Camera
from stereosplat.io.images import limit_width
from stereosplat.io.outputs import atomic_write
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.pipeline.evaluation_set import EvaluationSet
from stereosplat.render import render_pixels
from stereosplat.run_directory import EVALUATION_SET_DIRECTORY
from stereosplat.scene import View

QUEST_BUDGET = 500_000  # Spark's, on any Quest
_MAX_FIDELITY_CAMERAS = 24
_MAX_FIDELITY_WIDTH_PX = 1600
_ENCODER_BY_SUFFIX = {".spz": encode_spz, ".ply": encode_compressed_ply}


@dataclass(frozen=True)
class ExportConfig:
    max_gaussians: int | None = QUEST_BUDGET  # None keeps all
    sh_degree: int = MAX_SH_DEGREE  # a maximum: a model of a lower degree is not padded
    refit_steps: int = 64  # after pruning; 0 leaves the remaining Gaussians unchanged

    def __post_init__(self) -> None:
        if self.max_gaussians is not None and self.max_gaussians < 1:
            raise InputError(f"max_gaussians is {self.max_gaussians}; expected at least 1.")
        if self.refit_steps < 0:
            raise InputError(f"refit_steps is {self.refit_steps}; expected at least 0.")
        if not 0 <= self.sh_degree <= MAX_SH_DEGREE:
            raise InputError(f"sh_degree is {self.sh_degree}; expected 0 to {MAX_SH_DEGREE}.")


@dataclass(frozen=True)
class Quality:
    """Means over views of PSNRs in dB.

    Attributes:
        fidelity_db: Of the decoded file's renders against the original model's.
        original_db: Of the original model against the held-out images. None without them.
        decoded_db: Likewise, of the decoded file.
    """

    view_count: int
    fidelity_db: float
    original_db: float | None = None
    decoded_db: float | None = None

    def __str__(self) -> str:
        if self.original_db is None or self.decoded_db is None:
            loss = "PSNR lost: not computed, since the model comes with no held-out images"
        else:
            loss = (
                f"PSNR lost: {self.original_db - self.decoded_db:z.2f} dB, from {self.original_db:.2f} to "
                f"{self.decoded_db:.2f} on {self.view_count} held-out images"
            )
        return f"{loss}\nPSNR against the original's renders: {self.fidelity_db:.1f} dB"


@dataclass(frozen=True, eq=False)
class ExportedModel:
    """The bytes of a pruned model's file. `pruning_cameras` describes them, and is None if nothing was pruned."""

    original: LoadedModel
    suffix: str
    data: bytes
    gaussian_count: int
    sh_degree: int
    pruning_cameras: str | None

    @classmethod
    def from_model(cls, model: LoadedModel, suffix: str, config: ExportConfig) -> Self:
        """Prune and encode `model`. `suffix` is ".spz", or ".ply" for the compressed layout."""
        gaussians = model.gaussians
        description = None
        if config.max_gaussians and len(gaussians) > config.max_gaussians:
            cameras, description = select_pruning_cameras(model)
            gaussians = prune_to_budget(gaussians, cameras, config.max_gaussians, config.refit_steps)
        gaussians = gaussians.with_sh_degree(min(config.sh_degree, _get_used_sh_degree(gaussians)))
        gaussians = gaussians[gaussians.compute_morton_order()]  # both formats compress neighbours better
        data = _ENCODER_BY_SUFFIX[suffix]({name: tensor.cpu().numpy() for name, tensor in gaussians.tensors.items()})
        return cls(model, suffix, data, len(gaussians), gaussians.sh_degree, description)

    def decode_gaussians(self) -> Gaussians:
        """Read `data` as a file, onto the original's device."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"model{self.suffix}")
            path.write_bytes(self.data)
            return Gaussians.from_arrays(read_model_fields(path)).to(str(self.original.gaussians.means.device))

    def measure_quality(self) -> Quality:
        """Compare the decoded file with the original at the run's held-out views, or else at the source's cameras."""
        model = self.original
        decoded = self.decode_gaussians()
        views = _load_held_out_views(model.source)
        cameras = [model.to_local_camera(view.camera) for view in views] or _select_fidelity_cameras(model)
        rows = []
        for index, camera in enumerate(tqdm(cameras, "PSNR", unit="view", delay=2, mininterval=2)):
            renders = render_pixels(model.gaussians, camera), render_pixels(decoded, camera)
            rows.append([compute_psnr(*renders)])
            if views:
                image = views[index].load_image()
                mask = views[index].load_mask()
                rows[-1] += [compute_psnr(render, image, mask) for render in renders]
        return Quality(len(cameras), *np.nanmean(rows, axis=0).tolist())  # a fully masked view has no PSNR

    def format_summary(self, measure_quality: bool = True) -> str:
        counts = f"{self.gaussian_count:,} of {len(self.original.gaussians):,}"
        lines = [f"{len(self.data) / 1e6:.2f} MB, {counts} Gaussians, SH degree {self.sh_degree}"]
        if self.pruning_cameras:
            lines.append(f"Pruned by contribution to {self.pruning_cameras}")
        if measure_quality:
            lines.append(str(self.measure_quality()))
        return "\n".join(lines)


def export_model(source: ModelSource, path: Path, config: ExportConfig, device: str) -> str:
    """Write `source` to `path`, whose suffix is .spz or .ply, and return a summary with its size and loss of PSNR."""
    with atomic_write(path) as temporary_path:
        exported = ExportedModel.from_model(LoadedModel.from_source(source, device), path.suffix.lower(), config)
        temporary_path.write_bytes(exported.data)
        summary = exported.format_summary()
    if transform := exported.original.local_from_source:
        summary += (
            f"\nThe format cannot hold the model's coordinates, so they were multiplied by {transform.scale:g} "
            f"and then moved by {transform.translation.tolist()}"
        )
    return summary


def encode_model(
    model_path: Path, training_cameras: list[Camera], max_gaussians: int, sh_degree: int
) -> tuple[bytes, dict[str, Any]]:
    """Return a pruned model as SPZ in its own frame and units, and JSON values that describe the encoding.

    If `training_cameras` is empty, those stored beside `model_path` are used.
    """
    config = ExportConfig(max_gaussians, sh_degree)
    source = ModelSource.from_path(model_path, metres_per_unit=1)
    if training_cameras:
        source = replace(source, training_cameras={str(index): each for index, each in enumerate(training_cameras)})
    model = LoadedModel.from_source(source, "cpu")
    if model.local_from_source:
        raise InputError(
            f"SPZ cannot hold the coordinates of {model_path}. Train on the capture in units of about a metre, "
            "with its origin near the cameras."
        )
    exported = ExportedModel.from_model(model, ".spz", config)
    return exported.data, {
        "encoding": f"SPZ {SPZ_VERSION}",
        "max_gaussians": max_gaussians,
        "sh_degree": exported.sh_degree,
        "source_gaussian_count": len(model.gaussians),
        "gaussian_count": exported.gaussian_count,
        "byte_count": len(exported.data),
        "pruning_cameras": exported.pruning_cameras,
    }


def _get_used_sh_degree(gaussians: Gaussians) -> int:
    """Return the highest SH degree with a nonzero coefficient. A run's PLY is zero-padded to degree 3."""
    indices = gaussians.sh_rest.any(dim=0).any(dim=1).nonzero()
    return math.isqrt(int(indices.max()) + 1) if len(indices) else 0


def _load_held_out_views(source: ModelSource) -> list[View]:
    if not (source.run_directory and (source.run_directory / EVALUATION_SET_DIRECTORY).is_dir()):
        return []
    evaluation_set = EvaluationSet.load(source.run_directory / EVALUATION_SET_DIRECTORY)
    return evaluation_set.views if evaluation_set.has_images else []


def _select_fidelity_cameras(model: LoadedModel) -> list[Camera]:
    cameras = list(map(model.to_local_camera, model.source.cameras.values()))
    cameras = cameras[:: len(cameras) // (_MAX_FIDELITY_CAMERAS + 1) + 1] or [
        create_exterior_camera(model.sampled_means)
    ]
    return [camera.resize(*limit_width(camera.size, _MAX_FIDELITY_WIDTH_PX)) for camera in cameras]
