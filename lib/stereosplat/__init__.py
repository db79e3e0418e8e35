"""3D Gaussian Splatting from few images, rendered in stereo and evaluated. docs/api.md describes this namespace."""

import importlib
import os
from typing import Any

# PyTorch, numba and pycolmap each load an OpenMP runtime, and NumPy and SciPy an OpenBLAS. Their idle threads would
# otherwise spin on the cores that another pool needs. Each reads its variable when it is loaded.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # log2 of the cycles to spin; the minimum

__version__ = "0.11.0"

# The module that defines each public name. It is imported on first access, since most of them import torch.
_PUBLIC_MODULES = {
    "load_scene": "api",
    "initialize_points": "api",
    "train_gaussians": "api",
    "render_view": "api",
    "render_stereo_pair": "api",
    "compute_metrics": "api",
    "load_gaussians": "api",
    "save_gaussians": "api",
    "resize_views": "pipeline.resolution",
    "run_capture": "pipeline.export",
    "evaluate_method": "pipeline.evaluate",
    "Settings": "pipeline.settings",
    "Camera": "geometry",
    "Gaussians": "gaussians",
    "PointCloud": "scene",
    "Scene": "scene",
    "View": "scene",
    "StereoPair": "stereo.pair",
    "InputError": "errors",
    "NotComputed": "errors",
}
__all__ = list(_PUBLIC_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PUBLIC_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
