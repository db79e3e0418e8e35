import json
import os
import pickle
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from stereosplat import cli
from stereosplat.errors import InputError
from stereosplat.gaussians import Gaussians
from stereosplat.geometry import SimilarityTransform
from stereosplat.initialization.point_cloud_file import read_point_cloud
from stereosplat.initialization.registry import get_method, make_absolute
from stereosplat.pipeline.initialization import build_initialization, validate_inputs
from stereosplat.pipeline.settings import Settings
from stereosplat.store import Store

SETTINGS = Settings(device="cpu")


def write_points(path, positions, colors=None, color_names=("red", "green", "blue"), text=False):
    columns = dict(zip("xyz", positions.T)) | ({} if colors is None else dict(zip(color_names, colors.T)))
    rows = np.rec.fromarrays(list(columns.values()), names=list(columns))
    PlyData([PlyElement.describe(rows, "vertex")], text=text).write(path)
    return path


def write_function(path, body, header=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{header}\ndef make(request):\n    points = request.scene.points\n    {body}\n")


@pytest.fixture
def build_points(scene, tmp_path, monkeypatch):
    """Build an initialization's points, with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)

    def build(init, scene=scene):
        return build_initialization(scene, str(init), SETTINGS, Store(tmp_path / "store")).points

    return build


def test_file_of_the_sfm_points_trains_the_sfm_model(capture, scene, store, tmp_path):
    path = write_points(tmp_path / "my points.ply", scene.points.positions, scene.points.colors)
    for name, init in {"user": path, "ours": "sfm"}.items():
        options = ["--init", init, "--out", tmp_path / name, "--store", store.root, "--steps", 3, "--downscale", 8]
        assert cli.main(["run", str(capture), "--device", "cpu", *map(str, options)]) == 0
    assert (tmp_path / "user/point_cloud.ply").read_bytes() == (tmp_path / "ours/point_cloud.ply").read_bytes()
    records = [json.loads((tmp_path / name / "run.json").read_text()) for name in ("user", "ours")]
    assert [(each["method"], each["init_is_user_supplied"]) for each in records] == [
        ("my points", True),
        ("sfm", False),
    ]


@pytest.mark.parametrize("is_in_capture_frame", [True, False])
def test_georeferenced_file_is_moved_into_the_scenes_frame(scene, build_points, tmp_path, is_in_capture_frame):
    transform = SimilarityTransform(2.0, np.eye(3), np.array([-1e6, -9e6, 0]))
    positions = scene.points.positions.astype(float)
    path = write_points(tmp_path / "a.ply", transform.invert()(positions) if is_in_capture_frame else positions)
    points = build_points(path, replace(scene, world_transform=transform))
    np.testing.assert_allclose(points.positions, positions, atol=1e-6)


@pytest.mark.parametrize(
    "move", [lambda xyz: xyz * (1, -1, -1), lambda xyz: xyz[:, [1, 2, 0]], lambda xyz: xyz / 2, lambda xyz: xyz + 1]
)
def test_file_in_another_frame_is_refused(scene, build_points, tmp_path, move):
    with pytest.raises(InputError, match=r"moved\.ply is in another frame"):
        build_points(write_points(tmp_path / "moved.ply", move(scene.points.positions)))


@pytest.mark.parametrize("sfm_point_count", [60, 150])
def test_shifted_file_is_refused_with_few_sfm_points(scene, build_points, tmp_path, sfm_point_count):
    shuffled = scene.points[np.random.default_rng(0).permutation(len(scene.points))]
    sparse_scene = replace(scene, points=shuffled[:sfm_point_count])
    points = shuffled[sfm_point_count:]
    assert len(build_points(write_points(tmp_path / "a.ply", points.positions, points.colors), sparse_scene))
    with pytest.raises(InputError, match="another frame"):
        build_points(write_points(tmp_path / "a.ply", points.positions + (0.3, 0, 0), points.colors), sparse_scene)


def test_colour_encodings_agree(scene, tmp_path):
    points = scene.points[:20]
    Gaussians.from_points(points).save_ply(tmp_path / "gaussians.ply")
    diffuse_names = "diffuse_red", "diffuse_green", "diffuse_blue"
    for path in (
        tmp_path / "gaussians.ply",
        write_points(tmp_path / "float.ply", points.positions, points.colors / 255, text=True),
        write_points(tmp_path / "wide.ply", points.positions, points.colors.astype(np.uint16) * 257),
        write_points(tmp_path / "diffuse.ply", points.positions, points.colors, diffuse_names),
    ):
        np.testing.assert_array_equal(read_point_cloud(path).colors, points.colors)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"points", "no PLY header"),
        (b"ply\nformat ascii 1.0\nelement vertex 99999999999\nend_header\n", "The limit is"),
        (b"ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nend_header\n1\n", "have no y"),
    ],
)
def test_invalid_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "bad.ply").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.ply.*{message}"):
        read_point_cloud(tmp_path / "bad.ply")


def test_function_gets_no_test_view_and_cannot_modify_the_scene(scene, build_points, tmp_path):
    body = "assert not request.scene.test; points.colors[:] = len(request.scene.train); return points"
    write_function(tmp_path / "mine.py", body)
    assert (build_points("mine:make").colors == len(scene.train)).all()
    assert scene.points.colors.std() > 0


def test_result_is_cached_until_an_imported_module_changes(build_points, tmp_path):
    header = "from .sizes import COUNT"
    write_function(tmp_path / "mine/methods.py", "open('calls', 'a').write('x'); return points[:COUNT]", header)
    for count in (10, 10, 20):
        (tmp_path / "mine/sizes.py").write_text(f"COUNT = {count}")
        os.utime(tmp_path / "mine/sizes.py", (0, 0))  # Python's bytecode cache cannot detect this edit
        assert len(build_points("mine.methods:make")) == count
    assert (tmp_path / "calls").read_text() == "xx"
    assert "mine" not in sys.modules


def test_absolute_specification_works_in_another_directory(build_points, tmp_path):
    write_function(tmp_path / "project/notebooks/mine.py", "return points.positions[:7], points.colors[:7]")
    for init in ("mine:make", "notebooks/mine.py:make"):
        absolute = make_absolute(init, tmp_path / "project")
        assert len(build_points(absolute)) == 7
        assert pickle.loads(pickle.dumps(get_method(absolute))).list_files() == [tmp_path / "project/notebooks/mine.py"]


def test_installed_module_is_found(build_points, tmp_path, monkeypatch):
    write_function(tmp_path / "site/installed_method.py", "return points[:5]")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert len(build_points("installed_method:make")) == 5


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"raised ZeroDivisionError at .*mine\.py, line 4"),
        ("raise SystemExit(0)", "raised SystemExit"),
        ("return (", "raised SyntaxError"),
        ("return None", "got a NoneType"),
        ("return points[:3]", "shape"),
        ("return points.positions, points.colors / 255", "dtype float64"),
        ("return points.positions * float('nan'), points.colors", "NaN"),
        ("return points.positions * 0 + (0, 0, 1e6), points.colors", None),
    ],
)
def test_failing_function_is_named(build_points, tmp_path, body, message):
    write_function(tmp_path / "mine.py", body)
    with pytest.raises(InputError, match=f"mine:make.*{message}" if message else "No training camera.*mine:make"):
        build_points("mine:make")


@pytest.mark.parametrize(
    ("init", "message"), [("absent:make", "needs the module absent"), ("mine:absent", "defines no function absent")]
)
def test_missing_function_is_refused_before_any_work(tmp_path, monkeypatch, init, message):
    write_function(tmp_path / "mine.py", "return points")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        validate_inputs(init, SETTINGS)


def test_manuals_example_runs(scene, build_points, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/initialization.md").read_text()
    (tmp_path / "my_methods.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0])
    assert len(build_points("my_methods:jitter")) == 4 * len(scene.points)
