import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import gsply
import numpy as np
import pandas as pd
import pytest
import synthetic
from scipy.spatial.transform import Rotation

from stereosplat import cli
from stereosplat.binocular import texture
from stereosplat.errors import InputError, NotComputed
from stereosplat.export.source import ModelSource
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.ply import read_ply
from stereosplat.gaussians.transform import transform_fields
from stereosplat.geometry import Camera, SimilarityTransform
from stereosplat.io import images
from stereosplat.metrics import METRICS, cvvdp
from stereosplat.pipeline.evaluate import evaluate_method
from stereosplat.pipeline.export import export_run
from stereosplat.pipeline.external import NO_MODEL_REASON
from stereosplat.pipeline.run import Run
from stereosplat.pipeline.settings import Settings
from stereosplat.render import render_pixels
from stereosplat.run_directory import read_cameras, read_run_record
from stereosplat.scene import MetricScale, Scene
from stereosplat.study.runs import read_runs

SETTINGS = Settings(device="cpu", downscale=4, steps=30, metres_per_unit=1, max_points=3000)
RELEASED = Path(__file__).parents[1] / "fixtures/e23c229"
GEOMETRY_COLUMNS = ["binocular", "disparity_error_arcmin", "disparity_far_arcmin", "disparity_near_arcmin"]


@pytest.fixture(scope="module")
def like(scene, store, tmp_path_factory):
    """A run directory whose first test view is masked, and whose reference geometry is the SfM initialization."""
    directory = tmp_path_factory.mktemp("like")
    mask = np.ones(scene.test[0].camera.size[::-1], bool)
    mask[:, :100] = False
    images.write_image(directory / "mask.png", mask)
    masked = replace(scene, test=[replace(scene.test[0], mask_path=directory / "mask.png"), scene.test[1]])
    (directory / "hall").mkdir()
    Gaussians.from_points(scene.points, opacity=0.9).save_ply(directory / "hall/reference.ply")

    def raise_not_computed(_device):
        raise NotComputed("no weights in tests")

    with pytest.MonkeyPatch.context() as patch:  # as the function-scoped fixture in conftest.py does
        for name in ("lpips_vgg", "lpips_alex"):
            patch.setitem(METRICS, name, raise_not_computed)
        patch.setattr(cvvdp, "find_package_version", lambda: None)
        patch.setattr(texture, "MIN_TEXTURE_PER_DEG", 0)  # so that this small, blurred model has a binocular score
        export_run(Run(masked, "sfm", SETTINGS, store, directory / "hall", name="ours"), directory / "run")
    return directory / "run"


@pytest.fixture
def renders(like, tmp_path):
    """A render directory, made from the fields of eye_cameras.json that another rasterizer would use."""
    gaussians = Gaussians.load_ply(like / "point_cloud.ply")
    for entry in json.loads((like / "eye_cameras.json").read_bytes()):
        (fx, _, cx), (_, fy, cy), _ = entry["K"]
        camera = Camera(entry["width"], entry["height"], fx, fy, cx, cy, np.array(entry["cam_from_world"]))
        images.write_image(tmp_path / "images" / f"{entry['img_name']}.png", render_pixels(gaussians, camera))
    return tmp_path / "images"


def read_metrics(directory):
    return pd.read_csv(directory / "metrics.csv", dtype=str).drop(columns=["external", "not_computed"])


def assert_same_files(first, second, *patterns):
    for pattern in patterns:
        paths = list(first.glob(pattern))
        assert paths, pattern
        for path in paths:
            assert (second / path.relative_to(first)).read_bytes() == path.read_bytes(), path


def test_own_ply_gives_the_same_metrics_and_files_and_is_labelled_external(like, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(texture, "MIN_TEXTURE_PER_DEG", 0)
    moved = shutil.copytree(like, tmp_path / "runs/moved")
    model = shutil.copy(like / "point_cloud.ply", tmp_path / "model.ply")
    out = tmp_path / "runs/out"
    assert cli.main(["evaluate", str(model), "--like", str(moved), "--name", "theirs", "--out", str(out)]) == 0
    assert "theirs is external" in capsys.readouterr().out
    pd.testing.assert_frame_equal(read_metrics(out), read_metrics(like))
    assert read_metrics(out)[["psnr", "ssim", *GEOMETRY_COLUMNS]].notna().any().all()
    assert_same_files(like, out, "*.ply", "*cameras.json", "split.json", "renders/*", "stereo/*", "evaluation_set/*/*")

    record = read_run_record(out)
    assert (record.scene, record.method, record.init, record.external.kind) == ("hall", "theirs", None, "model")
    assert record.external.frame_verified
    assert "steps" not in record.settings.model_dump()
    assert pd.read_csv(out / "metrics.csv")["external"].all()
    assert not pd.read_csv(like / "metrics.csv")["external"].any()
    labels = {(source.scene, source.option, source.is_external) for source in read_runs([tmp_path / "runs"])}
    assert labels == {("hall", "ours", False), ("hall", "theirs", True)}
    model_source = ModelSource.from_path(out)
    training_names = json.loads((like / "split.json").read_bytes())["train"]
    assert (model_source.name, model_source.is_external) == ("hall, theirs", True)
    assert list(model_source.training_cameras) == [name.removesuffix(".png") for name in training_names]


@pytest.mark.parametrize("is_side_by_side", [False, True])
def test_own_renders_give_the_same_image_metrics_and_none_of_geometry(like, renders, tmp_path, is_side_by_side):
    out = tmp_path / "out"
    scores = evaluate_method(like if is_side_by_side else renders, like, "theirs", out).scores
    expected = read_metrics(like).drop(columns=GEOMETRY_COLUMNS)
    pd.testing.assert_frame_equal(read_metrics(out).drop(columns=GEOMETRY_COLUMNS), expected)
    assert read_metrics(out)[GEOMETRY_COLUMNS].isna().all(axis=None)
    assert f"binocular, disparity_error_arcmin not computed: {NO_MODEL_REASON}" in scores["not_computed"][0]
    assert_same_files(like, out, "renders/*", "stereo/*", "anaglyph/*", "wiggle/*")
    with pytest.raises(InputError, match="renders of theirs and no model"):
        ModelSource.from_path(out)


def test_eye_cameras_follow_the_metric_scale(scene, store, tmp_path):
    export_run(Run(replace(scene, scale=MetricScale(0.5, "given")), "sfm", SETTINGS, store), tmp_path)
    cameras = read_cameras(tmp_path / "eye_cameras.json")
    centre, left, right = (cameras[f"{directory}/08"] for directory in ("renders", "left", "right"))
    np.testing.assert_allclose(centre.rotation @ (right.centre - left.centre), [0.13, 0, 0], atol=1e-9)
    convergence_point = centre.centre + 2.6 * centre.rotation[2]
    for eye in (left, right):
        np.testing.assert_allclose(eye.project_points(convergence_point)[0], (centre.cx, centre.cy), atol=1e-6)
    assert [entry["near"] for entry in json.loads((tmp_path / "eye_cameras.json").read_bytes())[:3]] == [0.2, 0.4, 0.4]


@pytest.mark.parametrize(
    ("removed", "added", "width", "message"),
    [
        ("right/08.png", None, 105, "right/08.png is missing (1 of 2 views"),
        (None, "renders/03.png", 105, "renders/03.png is of an unknown view"),
        (None, "left/00.png", 104, "left/00.png is 104 x 70 pixels; expected 105 x 70"),
        (None, "left/00.jpg", 105, "left/00.png are both of the view 00"),
    ],
)
def test_invalid_render_directory_names_the_file(like, renders, tmp_path, removed, added, width, message):
    if removed:
        (renders / removed).unlink()
    if added:
        images.write_image(renders / added, np.zeros((70, width, 3), np.uint8))
    with pytest.raises(InputError, match=re.escape(message)):
        evaluate_method(renders, like, "theirs", tmp_path / "out")
    assert not (tmp_path / "out/run.json").exists()


def test_invalid_arguments_are_named_before_any_work(like, tmp_path):
    valid = {"path": like / "point_cloud.ply", "like": like, "name": "theirs", "out": tmp_path / "out"}
    for change, message in [
        ({"path": tmp_path / "absent.ply"}, "absent.ply does not exist"),
        ({"like": tmp_path}, "has no run.json"),
        ({"name": "Ours"}, "--name Ours is already the name"),
        ({"name": "a\nb"}, "method name .* is invalid"),
        ({"out": like}, "is an input"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate_method(**valid | change)
    assert not (tmp_path / "out").exists()


def test_model_in_another_frame_is_refused(like, tmp_path):
    fields = transform_fields(read_ply(like / "point_cloud.ply"), synthetic.OTHER_FRAME)
    Gaussians.from_arrays(fields).save_ply(tmp_path / "moved.ply")
    with pytest.raises(InputError, match=r"moved\.ply is in another frame"):
        evaluate_method(tmp_path / "moved.ply", like, "theirs", tmp_path / "out")


@pytest.mark.parametrize("axes", [(1, 1, 1), (1, -1, -1)])
def test_spz_in_either_axis_convention_scores_like_its_ply(like, tmp_path, axes):
    transform = SimilarityTransform(1.0, np.diag(axes).astype(float), np.zeros(3))
    Gaussians.from_arrays(transform_fields(read_ply(like / "point_cloud.ply"), transform)).save_ply(tmp_path / "a.ply")
    gsply.write_spz(tmp_path / "a.spz", gsply.plyread(tmp_path / "a.ply"))
    scores = evaluate_method(tmp_path / "a.spz", like, "theirs", tmp_path / "out").scores
    np.testing.assert_allclose(scores["psnr"], read_metrics(like)["psnr"].astype(float), atol=0.1)


def test_slightly_rotated_model_is_refused_by_the_training_images_unless_the_check_is_off(like, tmp_path):
    rotation = Rotation.from_euler("z", 6, degrees=True).as_matrix()
    fields = transform_fields(read_ply(like / "point_cloud.ply"), SimilarityTransform(1.0, rotation, np.zeros(3)))
    Gaussians.from_arrays(fields).save_ply(tmp_path / "a.ply")
    blanked = shutil.copytree(like, tmp_path / "blanked")
    for path in blanked.glob("evaluation_set/images/*"):
        images.write_image(path, 0 * images.read_image(path))
    arguments = tmp_path / "a.ply", blanked, "theirs", tmp_path / "out"
    with pytest.raises(InputError, match="fits their images clearly better"):
        evaluate_method(*arguments)
    evaluate_method(*arguments, check_frame=False)
    assert read_run_record(tmp_path / "out").external.frame_verified is False


def test_run_without_test_images_gives_its_stereo_pairs_and_no_image_metrics(scene, store, tmp_path):
    like = tmp_path / "run"
    export_run(Run(replace(scene, test=[], split_rule="all"), "sfm", SETTINGS, store), like)
    model = shutil.copy(like / "point_cloud.ply", tmp_path / "model.ply")
    assert evaluate_method(model, like, "theirs", tmp_path / "out").scores["psnr"].isna().all()
    assert read_run_record(tmp_path / "out").settings.split == "all"
    assert_same_files(like, tmp_path / "out", "eye_cameras.json", "stereo/*")
    assert not (like / "evaluation_set/images").exists()


def test_run_of_an_earlier_release_needs_its_own_capture(tmp_path):
    scene = Scene.load(RELEASED / "scene")
    replace(scene, test=[replace(scene.test[0], camera=scene.train[0].camera)]).save(tmp_path / "other")
    arguments = RELEASED / "run", RELEASED / "run", "theirs", tmp_path / "out"
    with pytest.raises(InputError, match=r"earlier releases.*--capture"):
        evaluate_method(*arguments)
    with pytest.raises(InputError, match="another camera for the test view 00"):
        evaluate_method(*arguments, capture=tmp_path / "other")
    scores = evaluate_method(*arguments, capture=RELEASED / "scene").scores
    expected = pd.read_csv(RELEASED / "run/metrics.csv")
    np.testing.assert_allclose(scores[["psnr", "ssim"]], expected[["psnr", "ssim"]], atol=1e-6)
    assert {source.option for source in read_runs([RELEASED / "run", tmp_path / "out"])} == {"sfm", "theirs"}
