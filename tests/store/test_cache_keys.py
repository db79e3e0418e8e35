"""Every hyperparameter is in its stage's cache key, and the defaults translate to the keys of store format 1."""

import json
from dataclasses import fields, replace

import numpy as np
import pytest

from stereosplat.capture import matching, pose_estimation, pose_filtering
from stereosplat.initialization import vggt
from stereosplat.initialization.fusion import hull
from stereosplat.initialization.mvs import cost_volume, patchmatch_kernel
from stereosplat.pipeline import run as run_module
from stereosplat.pipeline.run import Run
from stereosplat.pipeline.scenes import open_scene
from stereosplat.pipeline.settings import Settings
from stereosplat.render import image_formation
from stereosplat.store import Store, compute_cache_key, migration
from stereosplat.store.hyperparameters import get_constants, get_key_fields
from stereosplat.training import budget, completion, exposure, views, vr
from stereosplat.training.vr import VrConfig

SETTINGS = Settings(device="cpu", downscale=8, steps=2, metres_per_unit=1, max_points=3000)
FORMAT_1_STAGES = "points", "mvs", "patchmatch", "fusion", "training", "renders", "ssim"


class CacheMiss(Exception):
    pass


def compute_all(capture, store):
    scene = open_scene(capture, SETTINGS, store)
    Run(scene, "fused", replace(SETTINGS, recipe="vr"), store).compute_metric("ssim")
    _ = Run(scene, "fused", SETTINGS, store).start
    Run(scene, "sfm+mvs", SETTINGS, store).compute_metric("ssim")


@pytest.fixture(scope="module")
def filled_store(capture, tmp_path_factory, low_resolution_mvs):
    compute_all(capture, store := Store(tmp_path_factory.mktemp("store")))
    return store


@pytest.fixture
def read_only_store(filled_store, monkeypatch):
    """Raises CacheMiss with the name of the first stage that it would compute."""
    get_result = Store.get_or_compute

    def get_cached_result(store, stage, version, inputs, _build, **_):
        if not store.get_directory(stage, version, inputs).exists():
            raise CacheMiss(stage)
        return get_result(store, stage, version, inputs, None)

    monkeypatch.setattr(Store, "get_or_compute", get_cached_result)
    return filled_store


@pytest.mark.parametrize("stage", FORMAT_1_STAGES)
def test_the_default_hyperparameters_are_implicit_in_format_1(filled_store, stage):
    """After a change that keeps the results, put the digest that this prints in IMPLICIT_HYPERPARAMETERS."""
    recipes = [json.loads(path.read_bytes()) for path in filled_store.root.glob(f"{stage}/*/recipe.json")]
    assert recipes
    for recipe in recipes:
        assert recipe["inputs"]["hyperparameters"]
        inputs = migration.to_format_1(recipe)["inputs"]
        if inputs.get("depth_supervision") or (stage == "fusion" and "config" in inputs):  # vr has changed since
            assert "hyperparameters" in inputs
        else:
            assert "hyperparameters" not in inputs, compute_cache_key(inputs["hyperparameters"])


@pytest.mark.parametrize("modules", [(pose_estimation, pose_filtering), (vggt,)])
def test_the_default_hyperparameters_of_slow_stages_are_implicit_in_format_1(modules):
    assert compute_cache_key(get_key_fields(*modules)["hyperparameters"]) in migration.IMPLICIT_HYPERPARAMETERS


def test_nothing_is_computed_twice(capture, read_only_store):
    compute_all(capture, read_only_store)


@pytest.mark.parametrize(
    ("module", "stage"),
    [
        (matching, "pose_check"),
        (patchmatch_kernel, "fusion"),
        (hull, "fusion"),
        (cost_volume, "mvs"),
        (image_formation, "training"),
        (budget, "training"),
        (exposure, "training"),
        (completion, "training"),
        (views, "training"),
        (vr, "training"),
    ],
)
def test_an_edited_constant_is_a_cache_miss(capture, read_only_store, monkeypatch, module, stage):
    name = next(name for name in get_constants(module) if isinstance(getattr(module, name), float | np.floating))
    monkeypatch.setattr(module, name, getattr(module, name) * 0.99)
    with pytest.raises(CacheMiss, match=stage):
        compute_all(capture, read_only_store)


def test_every_training_hyperparameter_is_in_the_key(capture, read_only_store):
    scene = open_scene(capture, SETTINGS, read_only_store)
    run = Run(scene, "fused", replace(SETTINGS, recipe="vr"), read_only_store)
    config = run.train_config
    for field in fields(VrConfig):
        value = getattr(config, field.name)
        run.train_config = replace(config, **{field.name: value[::-1] if isinstance(value, tuple) else value + 1})
        with pytest.raises(CacheMiss, match="training"):
            _ = run.ply_path


def compute_squared_error(render, target, _ssim_weight):
    return (render - target).square().mean()


def test_an_edited_loss_is_a_cache_miss(capture, read_only_store, monkeypatch):
    monkeypatch.setattr(run_module, "compute_photometric_loss", compute_squared_error)
    with pytest.raises(CacheMiss, match="training"):
        compute_all(capture, read_only_store)
