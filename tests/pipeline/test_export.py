import errno
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from stereosplat import cli
from stereosplat.initialization import vggt
from stereosplat.io import images
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.pipeline.export import export_run
from stereosplat.pipeline.run import Run
from stereosplat.pipeline.scenes import open_scene
from stereosplat.pipeline.settings import Settings
from stereosplat.scene import Scene
from stereosplat.store import SIZES_FILE, Store, list_files

pytestmark = pytest.mark.usefixtures("low_resolution_mvs")

SMALL_SETTINGS = Settings(device="cpu", downscale=4, steps=30, metres_per_unit=1, max_points=3000)


def make_arguments(capture, output_directory, *options):
    return ["run", str(capture), "--out", str(output_directory), "--device", "cpu", "--steps", "5", *map(str, options)]


def test_the_command_writes_the_documented_files(capture, scene, store, tmp_path):
    assert cli.main(make_arguments(capture, tmp_path, "--downscale", 4, "--store", store.root)) == 0
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["scene"], record["method"], record["external"]) == ("small study", "fused", None)
    split = json.loads((tmp_path / "split.json").read_text())
    assert (len(split["train"]), split["test"]) == (9, ["00.png", "08.png"])
    assert images.read_image(tmp_path / "stereo/08.png").shape == (70, 210, 3)
    assert (tmp_path / "point_cloud.ply").read_bytes().startswith(b"ply")

    table = pd.read_csv(tmp_path / "metrics.csv", dtype={"view": str})
    assert table.columns[:3].tolist() == ["view", "psnr", "ssim"]
    assert table["view"].tolist() == ["00", "08"]
    image = np.array(Image.open(capture / "images/08.png").resize((105, 70), Image.Resampling.LANCZOS))
    assert table["psnr"][1] == pytest.approx(compute_psnr(images.read_image(tmp_path / "renders/08.png"), image))
    assert table["lpips_vgg"].isna().all()
    assert table["not_computed"][0].startswith("lpips_vgg, lpips_alex not computed: no weights in tests; cvvdp not")
    assert table["scale"].str.contains("assumed").all()
    assert (table["disparity_far_arcmin"] < table["disparity_near_arcmin"]).all()


def test_held_out_pixels_affect_neither_initialization_nor_model(capture, scene, store, tmp_path):
    changed = shutil.copytree(capture, tmp_path / "changed")
    for name in scene.split["test"]:
        images.write_image(changed / "images" / name, 255 - images.read_image(changed / "images" / name)[::-1])
    fresh = Store(tmp_path / "store")
    other = open_scene(changed, SMALL_SETTINGS, fresh)
    for init, settings in {"sfm+mvs": SMALL_SETTINGS, "fused": replace(SMALL_SETTINGS, recipe="vr")}.items():
        before = Run(scene, init, settings, store)
        after = Run(other, init, settings, fresh)
        assert len(before.start.points) > len(scene.points) + 1000
        np.testing.assert_equal(vars(after.start.points), vars(before.start.points))
        assert after.ply_path.read_bytes() == before.ply_path.read_bytes()
        assert (after.scores["psnr"] < before.scores["psnr"]).all()


def test_only_settings_that_apply_are_in_a_key(scene, store):
    def make_run(**changes):
        return Run(scene, "sfm", replace(SMALL_SETTINGS, **changes), store)

    assert make_run(max_points=9, confidence_percentile=75, ipd_m=0.07, downscale=4.0).ply_path == make_run().ply_path
    assert (
        len(
            {
                make_run().ply_path,
                make_run(seed=1).ply_path,
                make_run(steps=31).ply_path,
                make_run(downscale=5).ply_path,
            }
        )
        == 4
    )
    assert make_run(ipd_m=0.07).stereo_directory != make_run().stereo_directory


def test_a_prepared_scene_trains_without_pycolmap_or_jupyter(capture, store, tmp_path):
    assert cli.main(make_arguments(capture, tmp_path / "scene", "--prepare-only", "--store", store.root)) == 0
    program = (
        "import sys; sys.modules.update(pycolmap=None, IPython=None)\n"
        "from stereosplat import cli, metrics; del metrics.METRICS['lpips_vgg'], metrics.METRICS['lpips_alex']\n"
        "sys.exit(cli.main())"
    )
    subprocess.run(
        [sys.executable, "-c", program, *make_arguments(tmp_path / "scene", tmp_path / "out", "--init", "sfm")],
        check=True,
    )
    assert len(pd.read_csv(tmp_path / "out/metrics.csv")) == 2


def test_a_second_run_replaces_only_the_first_runs_files(scene, store, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export_run(Run(scene, "sfm", SMALL_SETTINGS, store), tmp_path)
    (tmp_path / "renders/mine.png").touch()
    export_run(Run(replace(scene, test=scene.test[1:]), "sfm", SMALL_SETTINGS, store), tmp_path)
    assert [path.name for path in list_files(tmp_path / "renders")] == ["08.png", "mine.png"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_another_tools_run_json_is_refused_before_any_work(capture, tmp_path, capsys):
    files = {"run.json": json.dumps({"format": 1, "finished": True, "files": ["data.csv"]}), "data.csv": "user"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cli.main(make_arguments(capture, tmp_path)) == 1
    assert "run.json was not written by `stereosplat run`" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_an_unlisted_render_is_refused_before_training(capture, scene, store, tmp_path, capsys):
    export_run(Run(replace(scene, test=scene.test[1:]), "sfm", SMALL_SETTINGS, store), tmp_path)
    (tmp_path / "renders/00.png").write_text("user")
    with mock.patch("stereosplat.pipeline.export.export_run", side_effect=AssertionError):
        assert cli.main(make_arguments(capture, tmp_path, "--store", store.root)) == 1
    assert "already holds renders/00.png" in capsys.readouterr().err


def test_preparing_again_replaces_only_the_prepared_scene(capture, store, tmp_path, capsys):
    options = "--prepare-only", "--store", store.root
    assert cli.main(make_arguments(capture, tmp_path / "scene", *options)) == 0
    (tmp_path / "scene/reference.ply").write_text("user")
    assert cli.main(make_arguments(capture, tmp_path / "scene", *options, "--stride", 2)) == 0
    assert len(list_files(tmp_path / "scene/images")) == 7
    assert (tmp_path / "scene/reference.ply").read_text() == "user"
    for directory, message in {tmp_path / "scene": "is an input", tmp_path: "is not empty"}.items():
        assert cli.main(make_arguments(tmp_path / "scene", directory, *options)) == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("has_sizes", [True, False])
def test_damaged_store_entries_are_recomputed(scene, tmp_path, has_sizes):
    store = Store(tmp_path / "store")
    settings = replace(SMALL_SETTINGS, downscale=8, steps=3)

    def export_and_read():
        export_run(Run(scene, "sfm", settings, store), tmp_path / "out")
        files = [path for path in list_files(tmp_path / "out") if path.name != "run.json"]
        return {path: path.read_bytes() for path in files}

    expected = export_and_read()
    damages = {
        "training/*/point_cloud.ply": lambda path: path.write_bytes(path.read_bytes()[:-4]),
        "training/*/history.csv": lambda path: path.write_text(path.read_text().partition("\n")[0] + "\n"),
        "renders/*/renders/08.png": truncate_file,
        "stereo/*/wiggle/08.gif": truncate_file,
        "stereo/*/anaglyph/00.png": Path.unlink,
        "stereo/*/disparity.csv": lambda path: path.write_text("".join(path.read_text().splitlines(True)[:-1])),
        "psnr/*/values.json": lambda path: path.write_text("[1"),
        "ssim/*/values.json": Path.unlink,
    }
    for pattern, damage in {"psnr/*/recipe.json": None, **damages}.items():
        for path in [] if has_sizes else list(store.root.glob(f"*/*/{SIZES_FILE}")):
            path.unlink()
        [path] = store.root.glob(pattern)
        if damage:
            damage(path)
        before = {recipe: recipe.stat().st_mtime_ns for recipe in store.root.glob(f"*/{'?' * 20}/recipe.json")}
        assert export_and_read() == expected
        rebuilt = [recipe.parts[-3] for recipe, mtime in before.items() if recipe.stat().st_mtime_ns != mtime]
        assert rebuilt == ([pattern.partition("/")[0]] if damage else [])


def test_a_view_name_is_escaped_in_the_csv(scene, store, tmp_path):
    export_run(
        Run(replace(scene, test=[replace(scene.test[0], name="=1+1.png")]), "sfm", SMALL_SETTINGS, store), tmp_path
    )
    assert pd.read_csv(tmp_path / "metrics.csv")["view"][0] == "'=1+1"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-50])


def keep_three_images(directory):
    for path in sorted((directory / "images").iterdir())[3:]:
        path.unlink()


def remove_poses_and_corrupt_image(directory):
    shutil.rmtree(directory / "sparse")
    truncate_file(directory / "images/05.png")


def add_foreign_results(directory):
    (directory.parent / "out").mkdir()
    (directory.parent / "out/metrics.csv").touch()


BAD_INPUTS = {
    "missing directory": (shutil.rmtree, [], "copy does not exist"),
    "no images": (lambda directory: shutil.rmtree(directory / "images"), [], "holds no images"),
    "corrupt training image": (lambda directory: truncate_file(directory / "images/05.png"), [], "05.png"),
    "corrupt held-out image": (lambda directory: (directory / "images/08.png").write_text("x"), [], "08.png"),
    "corrupt unposed image": (remove_poses_and_corrupt_image, [], "05.png"),
    "cropped image": (
        lambda directory: Image.new("RGB", (99, 99)).save(directory / "images/05.png"),
        [],
        "05.png is 99 x 99",
    ),
    "corrupt model": (lambda directory: (directory / "sparse/0/images.bin").unlink(), [], "sparse/0"),
    "bad scale": (lambda directory: (directory / "scale.json").write_text('{"metres_per_unit": 0}'), [], "scale.json"),
    "too few images": (keep_three_images, [], "Too few views"),
    "too large a stride": (None, ["--stride", 5], "smaller --stride"),
    "zero stride": (None, ["--stride", 0], "stride cannot be 0"),
    "too small a size": (None, ["--downscale", 50], "8 x 6"),
    "missing weights": (None, ["--init", "union"], "make vggt"),
    "missing predictions": (None, ["--init", "vggt", "--vggt", "absent.npz"], "absent.npz"),
    "unused predictions": (None, ["--init", "sfm", "--vggt", "absent.npz"], "--init union"),
    "missing depth maps": (None, ["--depth", "absent"], "absent is not a directory"),
    "unused depth maps": (None, ["--init", "sfm", "--depth", "."], "--init fused"),
    "vr recipe without fused": (None, ["--init", "sfm", "--recipe", "vr"], "Use fused, not sfm"),
    "occupied output": (add_foreign_results, [], "already holds metrics.csv"),
}


@pytest.mark.parametrize("case", BAD_INPUTS)
def test_invalid_input_is_refused_before_feature_extraction(capture, tmp_path, monkeypatch, capsys, case):
    corrupt, options, message = BAD_INPUTS[case]
    copy = shutil.copytree(capture, tmp_path / "copy")
    if corrupt:
        corrupt(copy)
    monkeypatch.setenv(vggt.WEIGHTS_VARIABLE, str(tmp_path / "absent"))
    assert cli.main(make_arguments(copy, tmp_path / "out", *options)) == 1
    assert not (tmp_path / "out/store/features").exists()
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_real_kitchen_export_trains_as_union_but_is_not_scored(real_data, tmp_path):
    kitchen = real_data / "kitchen"
    options = "--init", "union", "--vggt", kitchen / "vggt", "--downscale", 8, "--stride", 3, "--metres-per-unit", 0.2
    assert cli.main(make_arguments(kitchen, tmp_path, *options)) == 0
    assert json.loads((tmp_path / "run.json").read_text())["starting_points"]["vggt"] == 100_000
    table = pd.read_csv(tmp_path / "metrics.csv")
    assert table[["psnr", "ssim"]].isna().all(axis=None)
    assert table["not_computed"].str.contains("held-out").all()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "larger --downscale"),
        (OSError(errno.ENOSPC, "No space left on device"), "Free some space"),
        (KeyboardInterrupt(), "Repeat the command"),
    ],
)
def test_an_interrupted_run_is_unfinished_and_can_be_resumed(capture, store, tmp_path, capsys, error, message):
    arguments = make_arguments(capture, tmp_path, "--downscale", 4, "--store", store.root)
    with mock.patch("shutil.copyfile", side_effect=error):
        assert cli.main(arguments) != 0
    assert message in capsys.readouterr().err
    assert not json.loads((tmp_path / "run.json").read_text())["finished"]
    assert not (tmp_path / "metrics.csv").exists()
    assert cli.main(arguments) == 0


def test_an_interrupted_preparation_leaves_no_files(capture, store, tmp_path):
    arguments = make_arguments(capture, tmp_path, "--prepare-only", "--store", store.root)
    with mock.patch("numpy.savez", side_effect=KeyboardInterrupt):
        assert cli.main(arguments) != 0
    assert not list_files(tmp_path)
    assert cli.main(arguments) == 0
    assert Scene.load(tmp_path).registered_count == 11


@pytest.mark.parametrize(("init", "recipe"), [("sfm+mvs", "paper"), ("fused", "vr")])
def test_portrait_and_landscape_images_of_two_sizes_train_together(scene, store, tmp_path, init, recipe):
    def rotate_view(view):
        images.write_image(tmp_path / view.name, np.rot90(view.load_image()))
        return replace(view, camera=view.camera.rotate_quarter_turn(), path=tmp_path / view.name, full_size=(280, 420))

    train = [rotate_view(scene.train[0]), replace(scene.train[1], full_size=(300, 200)), *scene.train[2:4]]
    mixed = replace(scene, train=train, test=[scene.test[0], rotate_view(scene.test[1])])
    export_run(Run(mixed, init, replace(SMALL_SETTINGS, steps=5, recipe=recipe), store), tmp_path / "out")
    assert [images.read_image(path).shape[:2] for path in list_files(tmp_path / "out/stereo")] == [
        (70, 210),
        (105, 140),
    ]
