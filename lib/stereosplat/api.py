"""The functions that `import stereosplat` offers. docs/api.md shows them in use."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stereosplat.errors import InputError, validate_choices
from stereosplat.gaussians import Gaussians
from stereosplat.geometry import Camera
from stereosplat.io.images import Uint8Image
from stereosplat.metrics import METRICS
from stereosplat.pipeline.initialization import build_initialization, validate_inputs
from stereosplat.pipeline.run import Run, check_run
from stereosplat.pipeline.scenes import open_scene
from stereosplat.pipeline.settings import DEFAULT_INITIALIZATION, Settings
from stereosplat.render import render_pixels
from stereosplat.scene import PointCloud, Scene
from stereosplat.stereo.pair import StereoConfig, StereoPair
from stereosplat.stereo.rendering import render_pair
from stereosplat.store import Store

DEFAULT_SETTINGS = Settings()
DEFAULT_STORE = "data/store"  # relative to the working directory


def load_scene(capture: str | Path, settings: Settings = DEFAULT_SETTINGS, store: str | Path = DEFAULT_STORE) -> Scene:
    """Prepare a capture, or open a prepared scene.

    Args:
        capture: Anything that `stereosplat run` takes, such as a directory of images, a video or "demo:study".
        settings: `split`, `stride`, `downscale`, `metres_per_unit` and `device` apply.
        store: The cache directory. The scene's image files may lie in it.

    Returns:
        Training and test views, SfM points from the training views alone, and the metric scale.
    """
    return open_scene(capture, settings, Store(store))


def initialize_points(
    scene: Scene,
    init: str = DEFAULT_INITIALIZATION,
    settings: Settings = DEFAULT_SETTINGS,
    store: str | Path = DEFAULT_STORE,
) -> PointCloud:
    """Return the initial points for `init` (a name, "FILE.ply" or "MODULE:FUNCTION"), in the scene's frame."""
    validate_inputs(init, settings)
    return build_initialization(scene, init, settings.resolve_defaults(), Store(store)).points


def train_gaussians(
    scene: Scene,
    init: str | PointCloud = DEFAULT_INITIALIZATION,
    settings: Settings = DEFAULT_SETTINGS,
    store: str | Path = DEFAULT_STORE,
) -> Gaussians:
    """Train on the scene's training views. A finished training is loaded from `store`, and an interrupted one resumed.

    Args:
        scene: From `load_scene`.
        init: As for `initialize_points`, or points in the scene's frame: positions [N, 3] and uint8 colours [N, 3].
        settings: Training's resolution, steps, seed, recipe, hyperparameters and device.
        store: The cache directory.

    Raises:
        ValueError: The points are malformed.
        InputError: The file or function is invalid, or the recipe is vr and `init` is not fused.
    """
    check_run(init, settings)
    return Run(scene, init, settings, Store(store)).gaussians


def render_view(gaussians: Gaussians, camera: Camera) -> Uint8Image:
    """Render on the Gaussians' device, over black. Returns sRGB uint8 [H, W, 3] at the camera's size."""
    return render_pixels(gaussians, camera)


def render_stereo_pair(
    gaussians: Gaussians, camera: Camera, metres_per_unit: float, settings: Settings = DEFAULT_SETTINGS
) -> StereoPair:
    """Render an off-axis stereo pair, whose `left` and `right` are sRGB uint8 [H, W, 3].

    Args:
        gaussians: The model.
        camera: The camera midway between the eyes.
        metres_per_unit: The scale of the model and the camera, such as `scene.scale.metres_per_unit`.
        settings: `ipd_m` and `convergence_m` apply.
    """
    if not 0 < metres_per_unit < np.inf:
        raise InputError(f"metres_per_unit must be positive and finite, not {metres_per_unit}.")
    return render_pair(gaussians, camera, metres_per_unit, StereoConfig(settings.ipd_m, settings.convergence_m))


def compute_metrics(
    render: Uint8Image,
    target: Uint8Image,
    mask: NDArray[np.bool_] | None = None,
    names: Iterable[str] = ("psnr", "ssim"),
    device: str = "cpu",
) -> dict[str, float]:
    """Compare two sRGB uint8 images [H, W, 3], as a run does for metrics.csv.

    Args:
        render: The rendered image.
        target: The ground-truth image.
        mask: Bool [H, W], True where pixels count, as `View.load_mask` returns it.
        names: Any of "psnr", "ssim", "lpips_vgg" and "lpips_alex". LPIPS downloads its backbone on first use.
        device: "cpu" or "cuda".

    Raises:
        ValueError: An image has another dtype or shape.
        InputError: A name is unknown.
        NotComputed: A metric's weights are unavailable.
    """
    names = list(names)
    validate_choices("metric", names, METRICS)
    return {name: METRICS[name](device)(render, target, mask) for name in names}


def load_gaussians(path: str | Path, device: str = "cpu") -> Gaussians:
    """Read a 3DGS PLY file, ours or another tool's."""
    return Gaussians.load_ply(Path(path)).to(device)


def save_gaussians(gaussians: Gaussians, path: str | Path) -> None:
    """Write the standard 3DGS PLY format."""
    gaussians.save_ply(Path(path))
