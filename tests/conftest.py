import importlib.util
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from stereosplat.capture import sparse_model
from stereosplat.datasets import synthetic
from stereosplat.errors import NotComputed
from stereosplat.initialization import fused
from stereosplat.initialization.mvs import plane_sweep
from stereosplat.io import images, weights
from stereosplat.metrics import METRICS, cvvdp
from stereosplat.pipeline.scenes import open_scene
from stereosplat.pipeline.settings import Settings
from stereosplat.store import Store

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    import torch  # after stereosplat, which configures OpenMP

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("STEREOSPLAT_TEST_DATA")):
        pytest.skip("STEREOSPLAT_TEST_DATA names no directory of real captures")
    return Path(directory)


@pytest.fixture(scope="session")
def tracer(store):
    world = synthetic.WORLD_BUILDERS["study"]()

    def bake_lightmaps(directory):
        np.save(directory / "ambient.npy", synthetic.RayTracer.from_world(world).ambient.texels)

    directory = store.get_or_compute("test_lightmaps", 1, {}, bake_lightmaps)
    return synthetic.RayTracer.from_world(world, np.load(directory / "ambient.npy"))


@pytest.fixture(scope="session")
def capture(tracer, tmp_path_factory):
    """Eleven small images of the demo's study, with true poses. Images 00 and 08 are held out."""
    if not importlib.util.find_spec("pycolmap"):
        pytest.skip("needs pycolmap")
    directory = tmp_path_factory.mktemp("captures") / "small study"
    cameras = {f"{index:02}.png": camera for index, camera in enumerate(synthetic.generate_cameras(11, (420, 280)))}
    for name, camera in cameras.items():
        images.write_image(directory / "images" / name, tracer.render_image(camera))
    (directory / "sparse/0").mkdir(parents=True)
    sparse_model.write_colmap_model(directory / "sparse/0", cameras)
    return directory


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """One store for all of xdist's workers, so that each stage is computed once. A test must not damage it."""
    directory = tmp_path_factory.getbasetemp()
    root = (directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory) / "store"
    root.mkdir(exist_ok=True)
    return Store(root)


@pytest.fixture(scope="session")
def scene(capture, store):
    return open_scene(capture, Settings(metres_per_unit=1, device="cpu"), store)


@pytest.fixture(scope="module")
def low_resolution_mvs():
    """Speed up PatchMatch and the plane sweep for the rest of a module. Both sizes are in their stages' cache keys."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(fused, "MAX_IMAGE_SIDE", 105)
        monkeypatch.setattr(plane_sweep, "PlaneSweepConfig", partial(plane_sweep.PlaneSweepConfig, max_width=140))
        yield


@pytest.fixture(autouse=True)
def no_downloaded_metrics(monkeypatch, tmp_path):
    """Runs are scored as on a machine without LPIPS's weights or cvvdp. tests/metrics calls both itself."""

    def raise_not_computed(_device):
        raise NotComputed("no weights in tests")

    for name in ("lpips_vgg", "lpips_alex"):
        monkeypatch.setitem(METRICS, name, raise_not_computed)
    monkeypatch.setattr(cvvdp, "find_package_version", lambda: None)
    monkeypatch.setenv(weights.DIRECTORY_VARIABLE, str(tmp_path / "models"))
