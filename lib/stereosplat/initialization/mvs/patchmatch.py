"""Depth maps by coarse-to-fine, slanted-plane PatchMatch MVS."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from tqdm import tqdm

from stereosplat.geometry import Camera, FloatArray, find_nearest_cameras
from stereosplat.initialization.mvs.consistency import MAX_NEIGHBOR_VIEWS
from stereosplat.initialization.mvs.cost_volume import pack_pixel_quads
from stereosplat.initialization.mvs.patchmatch_kernel import (
    MAX_SOURCE_VIEWS,
    REFINE,
    SEARCH_ALL,
    SEARCH_LOCALLY,
    LevelBuffers,
)
from stereosplat.initialization.mvs.patchmatch_passes import run_pass
from stereosplat.initialization.mvs.plane_sweep import compute_depth_ranges
from stereosplat.io import images
from stereosplat.io.images import Mask, Uint8Image
from stereosplat.parallel import map_in_threads
from stereosplat.scene import PointCloud

PASS_COUNTS = {4: 6, 2: 8, 1: 4}  # by downscale factor
# The candidates of untrusted and of trusted pixels. Finer levels start near their result, so they search less.
SCHEDULES = {4: (SEARCH_ALL, SEARCH_ALL), 2: (SEARCH_ALL, REFINE), 1: (SEARCH_LOCALLY, REFINE)}
DEPTH_TOLERANCE = 0.01  # relative, at full size
MIN_MATCH = 0.25
_FAR_DEPTH_FACTOR = 3  # relative to the plane sweep's far depth
_MIN_BASELINE = 0.005  # relative to the near depth; without a baseline every depth would match
_TRIANGULATION_ANGLES_DEG = 0, 6, 25, 90
_TRIANGULATION_ANGLE_WEIGHTS = 0, 1, 1, 0


@dataclass(frozen=True)
class PatchMatchConfig:
    """The options of the vr recipe, which are off by default."""

    refinement_factor: float = 1.0  # if above 1, the pyramid ends at this downscale factor, and one more level follows
    refinement_pass_count: int = 2
    has_wide_range: bool = False  # few SfM points, or none on the background, give too narrow a depth range
    min_depth_ratio: float = 10.0  # of the wide range

    def list_levels(self) -> list[tuple[float, int, int]]:
        """Return each level's downscale factor, pass count and key in SCHEDULES, from the coarsest."""
        levels = [(factor * self.refinement_factor, count, factor) for factor, count in PASS_COUNTS.items()]
        return levels + [(1, self.refinement_pass_count, 1)] * (self.refinement_factor > 1)

    def compute_search_ranges(self, cameras: list[Camera], sfm_points: PointCloud) -> list[tuple[float, float]]:
        """Return each camera's near and far depth. The wide range extends to the farthest depth of any view."""
        ranges = compute_depth_ranges(cameras, sfm_points)
        if self.has_wide_range:
            farthest = max(far for _, far in ranges)
            ranges = [(near, max(farthest, self.min_depth_ratio * near)) for near, _ in ranges]
        return [(near, far * _FAR_DEPTH_FACTOR) for near, far in ranges]


def compute_depth_maps(
    cameras: list[Camera],
    rgb_images: list[Uint8Image],
    masks: list[Mask],
    sfm_points: PointCloud,
    device: str = "cpu",
    config: PatchMatchConfig | None = None,
) -> list[FloatArray]:
    """Estimate each view's depth map [H, W], before any consistency filtering.

    Args:
        cameras: The camera of each view.
        rgb_images: Images at their cameras' sizes, with masked pixels inpainted.
        masks: True where valid. A masked pixel is matched neither as a reference nor as a source.
        sfm_points: Points that set the depth ranges and the initial planes.
        device: "cpu" or "cuda".
        config: The pyramid and the depth range.

    Returns:
        Depths that are NaN where masked or unmatched.
    """
    config = config or PatchMatchConfig()
    depth_ranges = config.compute_search_ranges(cameras, sfm_points)
    sources = [
        select_source_views(cameras, index, neighbors, depth_ranges[index])
        for index, neighbors in enumerate(find_nearest_cameras(cameras, MAX_NEIGHBOR_VIEWS))
    ]
    inputs = PatchMatchInputs(cameras, rgb_images, masks, sources, depth_ranges)
    total_work = sum(pass_count * round(1000 / factor**2) for factor, pass_count, _ in config.list_levels())
    coarser = None
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc="PatchMatch", total=total_work, mininterval=2, bar_format=bar_format) as progress:
        for factor, pass_count, schedule_key in config.list_levels():
            level = PyramidLevel.from_inputs(inputs, factor, device, schedule_key)
            planes = level.upsample_planes(coarser) if coarser else level.initialize_planes(sfm_points, depth_ranges)
            level.set_planes(planes)
            for pass_index in range(pass_count):
                updates_trust = pass_index > (0 if coarser else pass_count // 2)
                depths = level.compute_depths() if updates_trust else None
                run_pass(level.buffers, pass_index, depths, DEPTH_TOLERANCE * factor**0.5, on_gpu=device == "cuda")
                progress.update(round(1000 / factor**2))
            coarser = level
    return [np.where(depth > 0, depth, np.nan)[..., 0] for depth in level.split_by_view(level.compute_depths())]


def select_source_views(
    cameras: list[Camera], view_index: int, neighbors: list[int], depth_range: tuple[float, float]
) -> list[int]:
    """Greedily select the `neighbors` that best cover a view's frustum from useful triangulation angles."""
    reference = cameras[view_index].resize(9, 6)
    probe_depths = np.geomspace(*depth_range, 10)[1:-2]
    probes = np.reshape([reference.unproject_depth(np.full((6, 9), depth)) for depth in probe_depths], (-1, 3))

    def compute_directions(camera: Camera) -> FloatArray:
        return (probes - camera.centre) / np.linalg.norm(probes - camera.centre, axis=1, keepdims=True)

    def compute_weights(camera: Camera) -> FloatArray:
        cosines = (compute_directions(reference) * compute_directions(camera)).sum(axis=1)
        angles_deg = np.degrees(np.arccos(np.clip(cosines, -1, 1)))
        angle_weights = np.interp(angles_deg, _TRIANGULATION_ANGLES_DEG, _TRIANGULATION_ANGLE_WEIGHTS)
        return camera.is_in_frustum(*camera.project_points(probes)) * angle_weights

    min_baseline = _MIN_BASELINE * depth_range[0]
    candidates = [index for index in neighbors if math.dist(cameras[index].centre, reference.centre) > min_baseline]
    weights = {index: compute_weights(cameras[index]) for index in candidates or neighbors}
    coverage = np.ones(len(probes))
    selected: list[int] = []
    while weights and len(selected) < MAX_SOURCE_VIEWS:
        selected.append(max(weights, key=lambda index: weights[index] @ (1 / coverage)))
        coverage += weights.pop(selected[-1])
    return selected


@dataclass(frozen=True)
class PatchMatchInputs:
    """The full-size views. Each list has one item per view."""

    cameras: list[Camera]
    rgb_images: list[Uint8Image]
    masks: list[Mask]
    sources: list[list[int]]
    depth_ranges: list[tuple[float, float]]


@dataclass(frozen=True)
class PyramidLevel:
    """All views at one resolution. `buffers` holds tensors on the device."""

    cameras: list[Camera]
    buffers: LevelBuffers

    @classmethod
    def from_inputs(cls, inputs: PatchMatchInputs, factor: float, device: str, schedule_key: int = 1) -> PyramidLevel:
        """Downscale the views by `factor` and pack them. Planes, matches and trusted depths start at 0."""
        cameras = [camera.resize(*images.downscale_size(camera.size, factor)) for camera in inputs.cameras]

        def prepare_view(index: int) -> tuple[Uint8Image, Uint8Image]:
            image = images.resize_image(inputs.rgb_images[index], cameras[index].size)
            is_masked = images.resize_image(np.uint8(255) * ~inputs.masks[index], cameras[index].size) > 127
            return images.convert_to_grayscale(image), np.dstack([gaussian_filter(image, (1, 1, 0)), is_masked])

        gray_images, color_images = zip(*map_in_threads(prepare_view, range(len(cameras))))
        quads, shapes = pack_pixel_quads(list(gray_images))
        colors = np.zeros((*quads.shape, 4), np.uint8)
        sources = np.zeros((len(cameras), MAX_SOURCE_VIEWS), np.int32)
        warps = np.zeros((len(cameras), MAX_SOURCE_VIEWS, 3, 4), np.float32)
        for index, camera in enumerate(cameras):
            colors[index, : camera.height * camera.width] = color_images[index].reshape(-1, 4)
            for slot, source in enumerate(inputs.sources[index]):
                sources[index, slot] = source
                warps[index, slot] = camera.compute_warp_matrix(cameras[source])
        limits = [(camera.fx, 1 / far, 1 / near) for camera, (near, far) in zip(cameras, inputs.depth_ranges)]

        def upload(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.ravel()).to(device)

        buffers = LevelBuffers(
            quads=upload(quads.view(np.int32)),
            colors=upload(colors.view(np.int32)),
            shapes=upload(shapes.astype(np.int32)),
            limits=upload(np.array(limits, np.float32)),
            source_counts=upload(np.array([len(indices) for indices in inputs.sources], np.int32)),
            sources=upload(sources),
            warps=upload(warps),
            planes=torch.zeros(3 * quads.size, device=device),
            previous_planes=torch.zeros(3 * quads.size, device=device),
            matches=torch.zeros(quads.size, device=device),
            trusted=torch.zeros(quads.size, device=device),
            schedule=torch.tensor(SCHEDULES[schedule_key], device=device).ravel(),
            stride=quads.shape[1],
        )
        return cls(cameras, buffers)

    def split_by_view(self, buffer: Tensor) -> list[FloatArray]:
        """Copy a per-pixel buffer to the host, as one [H, W, channels] array per view."""
        padded_views = buffer.view(len(self.cameras), self.buffers.stride, -1).cpu().numpy()
        return [
            pixels[: camera.height * camera.width].reshape(camera.height, camera.width, -1)
            for pixels, camera in zip(padded_views, self.cameras)
        ]

    def set_planes(self, planes: list[FloatArray]) -> None:
        """Upload one [H, W, 3] array per view."""
        for view_buffer, view_planes in zip(self.buffers.planes.view(len(planes), -1), planes):
            view_buffer[: view_planes.size] = torch.from_numpy(view_planes.astype(np.float32).ravel())

    def compute_depths(self) -> Tensor:
        """Return a per-pixel buffer of depths, which are 0 where unmatched."""
        return torch.where(self.buffers.matches > MIN_MATCH, 1 / self.buffers.planes[::3], 0)

    def initialize_planes(self, sfm_points: PointCloud, depth_ranges: list[tuple[float, float]]) -> list[FloatArray]:
        """Return fronto-parallel planes, at the depth of an SfM point in the pixel or else at a random depth."""
        planes: list[FloatArray] = []
        for index, (camera, (near, far)) in enumerate(zip(self.cameras, depth_ranges)):
            sfm_inverse = np.clip(1 / camera.rasterize_depth(sfm_points.positions), 1 / far, 1 / near)
            random_inverse = np.random.default_rng(index).uniform(1 / far, 1 / near, sfm_inverse.shape)
            planes.append(np.where(np.isnan(sfm_inverse), random_inverse, sfm_inverse)[..., None] * (1, 0, 0))
        return planes

    def upsample_planes(self, coarser: PyramidLevel) -> list[FloatArray]:
        """Evaluate the planes of `coarser` at this level's pixel centres."""
        coarse_planes = coarser.split_by_view(coarser.buffers.planes)

        def upsample_view(index: int) -> FloatArray:
            camera = self.cameras[index]
            coarse_height, coarse_width, _ = coarse_planes[index].shape
            y = ((np.arange(camera.height) + 0.5) * coarse_height / camera.height)[:, None]
            x = (np.arange(camera.width) + 0.5) * coarse_width / camera.width
            inverse_depth, slope_x, slope_y = coarse_planes[index][y.astype(int), x.astype(int)].transpose(2, 0, 1)
            inverse_depth = inverse_depth + slope_x * (x % 1 - 0.5) + slope_y * (y % 1 - 0.5)
            scale = coarse_width / camera.width
            return np.dstack([inverse_depth, slope_x * scale, slope_y * scale])

        return list(map_in_threads(upsample_view, range(len(self.cameras))))
