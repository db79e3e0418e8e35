import json
from dataclasses import replace

import numpy as np
import pytest
import synthetic
import torch
from initialization_helpers import count_points_near, generate_streak, make_gray_points, save_vggt_outputs
from PIL import Image

from stereosplat import cli
from stereosplat.binocular.rays import compute_ray_statistics
from stereosplat.gaussians import Gaussians
from stereosplat.initialization.accuracy import measure_accuracy
from stereosplat.initialization.fused import compute_adapted_side, select_fusion_views
from stereosplat.initialization.fusion.status import DepthStatus
from stereosplat.initialization.fusion.textureless import TexturelessRegions
from stereosplat.pipeline.initialization import build_initialization
from stereosplat.pipeline.run import Run
from stereosplat.pipeline.settings import Settings
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.vr import VrConfig

SETTINGS = Settings(device="cpu", max_points=60_000)


@pytest.fixture(scope="module")
def cameras(scene):
    return [view.camera for view in select_fusion_views(scene)]


@pytest.fixture(scope="module")
def true_depths(cameras, tracer):
    return [tracer.render_depth(camera) for camera in cameras]


@pytest.fixture(scope="module")
def fusion(scene, store):
    return build_initialization(scene, "fused", SETTINGS, store).fusion


def test_fusion_is_accurate_and_more_complete_than_the_plane_sweep(scene, store, fusion, cameras, true_depths):
    assert list(fusion.points) == ["sfm", "stereo", "guess", "backdrop"]
    assert sum(map(len, fusion.points.values())) <= SETTINGS.max_points + len(scene.points)
    fused_coverage, sweep_coverage = (
        measure_accuracy(points.positions, cameras, true_depths)["surface covered"]
        for points in (fusion.points["stereo"], build_initialization(scene, "mvs", SETTINGS, store).points)
    )
    assert fused_coverage > sweep_coverage
    errors = np.abs(np.divide(fusion.depths, true_depths) - 1)[np.equal(fusion.verdicts["stereo"], DepthStatus.KEPT)]
    assert np.median(errors) < 0.005
    assert np.mean(errors < 0.03) > 0.8
    assert all(np.isfinite(depth).all() and depth.min() > 0 for depth in fusion.depths)


def test_vr_fusion_has_a_smaller_disparity_error_where_the_images_are_plain(scene, store, fusion, true_depths):
    vr_fusion = build_initialization(scene, "fused", replace(SETTINGS, recipe="vr"), store).fusion
    views = select_fusion_views(scene)
    is_plain = np.array([TexturelessRegions.from_image(view.load_image(), np.True_).labels > 0 for view in views])
    vr_error, paper_error = (
        np.abs(np.reciprocal(result.depths) - np.reciprocal(true_depths))[is_plain].mean()
        for result in (vr_fusion, fusion)
    )
    assert vr_error < 2 / 3 * paper_error


@pytest.mark.parametrize(
    ("view_count", "size", "expected"),
    [
        (10, (100, 60), 400),
        (5, (300, 200), 600),
        (12, (400, 250), 683),
        (25, (400, 250), 400),
        (24, (1600, 1000), 800),
        (50, (1600, 1000), 715),
        (1000, (1600, 1000), 400),
    ],
)
def test_adapted_side_follows_the_training_resolution_within_the_pixel_budget(scene, view_count, size, expected):
    assert compute_adapted_side([scene.train[0].resize(size)] * view_count, source_side=4000) == expected


@pytest.mark.parametrize(("source_side", "expected"), [(480, 400), (600, 600)])
def test_adapted_side_exceeds_400_only_if_the_files_are_clearly_larger(scene, source_side, expected):
    assert compute_adapted_side([scene.train[0].resize((400, 250))] * 6, source_side) == expected


def test_predicted_streak_is_kept_by_union_and_removed_by_fusion(scene, store, tracer, tmp_path):
    outputs = synthetic.make_vggt_outputs(scene.train, tracer, (252, 168))
    camera = scene.train[0].camera
    streak = generate_streak(camera, tracer.render_depth(camera)[130:150, 200:220].min(), 2500)
    outputs["world_points"][0, 60:110, 100:150] = synthetic.OTHER_FRAME(streak).reshape(50, 50, 3)
    outputs["world_points_conf"][0, 60:110, 100:150] = 9
    settings = Settings(device="cpu", vggt=save_vggt_outputs(tmp_path, outputs))
    union, fused = (build_initialization(scene, name, settings, store) for name in ("union", "fused"))
    assert count_points_near(union.points, streak, 0.02) >= 2500
    assert count_points_near(fused.points, streak, 0.02) == 0
    assert len(fused.points_by_source["vggt"]) > 1000
    small_budget = build_initialization(scene, "fused", replace(settings, max_points=5000), store)
    assert len(small_budget.points_by_source["vggt"]) > 100


def test_prediction_covers_as_much_of_the_vr_recipes_larger_maps(scene, store, tracer, tmp_path, monkeypatch):
    monkeypatch.setattr("stereosplat.initialization.fused.MAX_IMAGE_SIDE", 60)
    vggt = save_vggt_outputs(tmp_path, synthetic.make_vggt_outputs(scene.train, tracer, (28, 14)))
    paper, vr = (
        build_initialization(
            scene, "fused", Settings(downscale=6, device="cpu", vggt=vggt, recipe=recipe), store
        ).fusion
        for recipe in ("paper", "vr")
    )
    assert vr.depths[0].shape[1] >= 2 * paper.depths[0].shape[1]
    paper_coverage, vr_coverage = (
        np.not_equal(fusion.verdicts["vggt"], DepthStatus.NO_DEPTH).mean() for fusion in (paper, vr)
    )
    assert vr_coverage == pytest.approx(paper_coverage, abs=0.02)


def test_user_depth_maps_fill_stereo_holes_and_are_recorded(capture, scene, store, true_depths, fusion, tmp_path):
    depth_directory = tmp_path / "maps"
    depth_directory.mkdir()
    for view, depth in zip(scene.train[1:], true_depths[1:]):
        inverse_depth = (30_000 / depth).clip(max=65_535).astype(np.uint16)
        Image.fromarray(inverse_depth).save(depth_directory / f"{view.stem}.PNG")
    options = f"--device cpu --steps 2 --downscale 8 --metres-per-unit 1 --store {store.root} --depth {depth_directory}"
    assert cli.main(["run", str(capture), "--out", str(tmp_path / "out"), *options.split()]) == 0
    assert json.loads((tmp_path / "out/run.json").read_text())["starting_points"]["depth"] > 1000

    with_maps = build_initialization(scene, "fused", Settings(device="cpu", depth=depth_directory), store).fusion
    outliers_with_maps, outliers_without_maps = (
        np.mean(np.abs(np.divide(result.depths, true_depths) - 1)[1:] > 0.05) for result in (with_maps, fusion)
    )
    assert outliers_with_maps < 0.7 * outliers_without_maps
    assert not with_maps.verdicts["depth"][0].any()


def test_depth_loss_penalizes_errors_that_cancel_in_the_mean():
    camera = synthetic.make_camera(24, 16)
    supervision = DepthSupervision(np.full((8, 12), 2.0), np.ones((8, 12), bool))

    def compute_loss(*layer_depths):
        layers = [
            Gaussians.from_points(make_gray_points(camera.unproject_depth(np.full((16, 24), depth)).reshape(-1, 3)))
            for depth in layer_depths
        ]
        layers[-1].opacity_logits.fill_(5)
        return float(supervision.compute_loss(layers[0].concatenate(layers[-1]), camera, VrConfig(depth_weight=0.2)))

    assert compute_loss(2.0) < 0.005
    assert compute_loss(1.3, 4.0) > 10 * compute_loss(2.0)


def test_vr_recipe_reduces_depth_spread_and_bounds_angular_scale(scene, store, monkeypatch):
    monkeypatch.setattr("stereosplat.binocular.rays.HAZE_DEG", np.inf)  # count faint Gaussians too
    paper, vr = (
        Run(scene, "fused", Settings(downscale=6, steps=150, device="cpu", max_points=15_000, recipe=recipe), store)
        for recipe in ("paper", "vr")
    )
    vr_spread, paper_spread = (
        sum(compute_ray_statistics(run.gaussians, view.camera, 0.065).spread.mean() for view in run.test_views)
        for run in (vr, paper)
    )
    assert vr_spread < 0.7 * paper_spread
    centres = torch.tensor(np.array([view.camera.centre for view in scene.train]), dtype=torch.float32)
    assert (vr.gaussians.log_scales.amax(1).exp() / torch.cdist(vr.gaussians.means, centres).amin(1)).max() < 0.15
