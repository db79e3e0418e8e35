from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from audit_inputs import CAMERAS, POINTS_AT_1_M, write_colmap_project, write_inria_output, write_point_cloud
from binocular_scenes import CAMERA, VERGENCE_AT_1_M, WALL, WALL_WITH_FLOATER, compute_score
from plyfile import PlyData, PlyElement

from stereosplat.geometry import SimilarityTransform, make_rigid_transform
from stereosplat.io.metric_columns import BINOCULAR_VERSION
from stereosplat.pipeline.audit import Audit
from stereosplat.pipeline.export import run_capture
from stereosplat.pipeline.settings import Settings

CAPTURE_FRAMES = {
    "ordinary": SimilarityTransform(1.0, np.eye(3), np.zeros(3)),
    "UTM": SimilarityTransform(1.0, np.eye(3), np.array([5e5, 5.4e6, 120])),
    "tiny units": SimilarityTransform(1e7, np.eye(3), np.zeros(3)),
}


def write_double_precision_model(path, gaussians, transform):
    """Write `gaussians` with float64 positions, in the frame that the unrotated `transform` maps to."""
    replace(gaussians, log_scales=gaussians.log_scales + np.log(transform.scale)).save_ply(path)
    rows = np.array(PlyData.read(path)["vertex"].data)
    rows = rows.astype([(name, "f8" if name in ("x", "y", "z") else "f4") for name in rows.dtype.names])
    rows["x"], rows["y"], rows["z"] = transform(gaussians.means.numpy().astype(float)).T
    PlyData([PlyElement.describe(rows, "vertex")]).write(path)


@pytest.mark.parametrize("units_per_metre", [1, 10])
def test_assumed_scale_depends_only_on_the_cameras(tmp_path, units_per_metre):
    centres = units_per_metre * np.array([[0.5, 0, 0], [-0.5, 0, 0], [0, 0.5, 0], [0, -0.5, 0]])
    cameras = {str(c): replace(CAMERA, cam_from_world=make_rigid_transform(np.eye(3), -c)) for c in centres}
    for depth_factor in (1, 5):
        gaussians = replace(WALL, means=WALL.means * depth_factor * units_per_metre)
        scale = Audit.of_files(write_inria_output(tmp_path, gaussians, cameras)).scale
        assert scale.metres_per_unit == pytest.approx(2 / units_per_metre)
        assert scale.is_assumed


def test_colmap_cameras_give_the_same_scores_as_cameras_json(tmp_path):
    ply_path = write_inria_output(tmp_path, WALL_WITH_FLOATER)
    write_colmap_project(tmp_path / "project")
    expected = Audit.of_files(str(ply_path)).ranking()
    table = Audit.of_files(str(ply_path), str(tmp_path / "project"), check_frame=False).ranking()
    assert not table["frame_verified"].any()
    assert expected["binocular"].count() == 2
    np.testing.assert_allclose(table["binocular"], expected["binocular"], rtol=1e-3)
    assert "assumed" in table["scale"][0]


@pytest.mark.parametrize("frame", CAPTURE_FRAMES)
@pytest.mark.parametrize("kind", ["model", "points", "colmap", "depth"])
def test_each_kind_of_reference_gives_the_true_error_in_any_capture_frame(tmp_path, kind, frame):
    transform = CAPTURE_FRAMES[frame]
    cameras = {name: transform.transform_camera(camera) for name, camera in CAMERAS.items()}
    ply_path = write_inria_output(tmp_path, WALL, cameras)
    write_double_precision_model(ply_path, WALL, transform)
    path = tmp_path / "reference"
    path.mkdir()
    if kind == "model":
        path /= "all_views.ply"
        write_double_precision_model(path, replace(WALL, means=WALL.means / 2), transform)
    elif kind == "points":
        path /= "points.ply"
        write_point_cloud(path, transform(POINTS_AT_1_M))
    elif kind == "colmap":
        write_colmap_project(path, cameras, transform(POINTS_AT_1_M[::13]), transform(POINTS_AT_1_M[::30] / 2))
    else:
        np.save(path / "front.npy", np.full((200, 300), transform.scale))
    # The reference model is displaced on purpose.
    audit = Audit.of_files(ply_path, truth=path, metres_per_unit=0.5 / transform.scale, check_frame=False)
    assert audit.findings("front").scores["disparity_error_arcmin"] == pytest.approx(VERGENCE_AT_1_M, rel=1e-3)


def test_georeferenced_model_has_the_score_of_the_local_one(tmp_path):
    transform = CAPTURE_FRAMES["UTM"]
    cameras = {name: transform.transform_camera(camera) for name, camera in CAMERAS.items()}
    write_colmap_project(tmp_path, cameras, unobserved=transform(2 * POINTS_AT_1_M[::50]))
    write_double_precision_model(tmp_path / "model.ply", WALL_WITH_FLOATER, transform)
    findings = Audit.of_files(tmp_path / "model.ply", tmp_path, metres_per_unit=1).findings("front.png")
    assert findings.scores["binocular"] == pytest.approx(compute_score(WALL_WITH_FLOATER), rel=1e-3)


@pytest.mark.parametrize("frame", ["ordinary", "UTM"])
def test_run_directory_audits_to_its_own_metrics(scene, store, tmp_path, monkeypatch, frame):
    monkeypatch.setattr("stereosplat.binocular.texture.MIN_TEXTURE_PER_DEG", 0)  # five steps give a blur
    transform = CAPTURE_FRAMES[frame]
    replace(scene, world_transform=transform.invert() if frame == "UTM" else None).save(tmp_path / "scene")
    points = np.vstack([view.camera.unproject_depth(np.ones(view.camera.size[::-1]))[::2, ::2] for view in scene.test])
    write_point_cloud(tmp_path / "scene/reference.ply", transform(points.reshape(-1, 3)))
    settings = Settings(steps=5, downscale=4, metres_per_unit=0.7, ipd_m=0.05, device="cpu")
    run = run_capture(tmp_path / "scene", tmp_path / "out", "sfm", settings, store)
    assert len(run.start.points) == len(scene.points)  # the reference does not enter the initialization
    assert pd.read_csv(tmp_path / "out/metrics.csv")["binocular_version"].tolist() == [BINOCULAR_VERSION] * 2

    cameras = {view.stem: transform.transform_camera(view.camera) for view in run.test_views}
    write_colmap_project(tmp_path / "project", cameras, unobserved=transform(scene.points.positions.astype(float)))
    reference_path = tmp_path / "scene/reference.ply"
    audits = [
        Audit.of_run(run),
        Audit.of_files(tmp_path / "out", truth=reference_path),
        Audit.of_files(tmp_path / "out", tmp_path / "project", reference_path, metres_per_unit=0.7, ipd_m=0.05),
    ]
    columns = ["binocular", "disparity_error_arcmin"]
    for audit in audits:
        table = audit.ranking().sort_values("view")
        np.testing.assert_allclose(table[columns], run.scores[columns], rtol=1e-3, equal_nan=False)
