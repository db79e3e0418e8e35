"""Studies of trained scenes, from the command line and from the notebook."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from free_viewing import load_bundle_model, make_eye_camera
from study_materials import build_study, enrol_participant, submit_answers, write_manifest, write_model_runs

from stereosplat.cli import main
from stereosplat.errors import InputError
from stereosplat.grid import Experiment
from stereosplat.grid.methods import Method
from stereosplat.io import images
from stereosplat.io.metric_columns import BINOCULAR_VERSION
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.pipeline.settings import Settings
from stereosplat.render import render_pixels
from stereosplat.report import study
from stereosplat.stats.responses import real_responses
from stereosplat.store import Store
from stereosplat.study.build import read_sources
from stereosplat.study.bundle import Bundle
from stereosplat.study.sources import Panel, StimulusSource

SETTINGS = {"steps": 2, "downscale": 8, "metres_per_unit": 1, "device": "cpu"}


def test_command_and_notebook_read_the_same_sources_from_a_run(capture, store, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    run_arguments = ["run", str(capture), "--init=sfm", "--scene-name=room", "--store", str(store.root), *flags]
    # One training, and two stereo renderings of it.
    assert main([*run_arguments, "--name=near", "--out", str(tmp_path / "room/near")]) == 0
    assert main([*run_arguments, "--name=far", "--out", str(tmp_path / "room/far"), "--metres-per-unit=3.2"]) == 0
    with pytest.raises(InputError, match=r"metres_per_unit 3\.2 for far .* and 1 for near"):
        build_study(tmp_path / "room", tmp_path / "study")
    assert main([*run_arguments, "--name=far", "--out", str(tmp_path / "room/far")]) == 0
    bundle = Bundle.from_directory(build_study(tmp_path / "room", tmp_path / "study"))
    assert bundle.binocular_version == BINOCULAR_VERSION
    assert [(item.scene, item.view, *item.options) for item in bundle.items] == [
        ("room", view, "far", "near") for view in ("00", "08")
    ]

    free_directory = build_study(tmp_path / "room", tmp_path / "free", conditions=["free"])
    free_items = Bundle.from_directory(free_directory).items
    run = Experiment([str(capture)], ["sfm"], False, SETTINGS, store.root).run(capture.name, "sfm")
    for item, source in zip(free_items, study._iterate_run_sources("room", run), strict=True):
        assert all(item.start_pose[name] == pytest.approx(value) for name, value in source.model.start_pose.items())
    for item, source in zip(bundle.items, study._iterate_run_sources("room", run), strict=True):
        stimulus = item.options["near"]
        assert (source.ipd_m, source.metres_per_unit, source.binocular_version) == (0.065, 1, BINOCULAR_VERSION)
        assert item.panel == source.panel
        assert stimulus.scores["psnr"] == pytest.approx(source.scores["psnr"])
        for filename, source_path in [(stimulus.stereo, *source.stereo), (stimulus.mono, source.mono)]:
            assert np.array_equal(
                images.read_image(tmp_path / "study/files" / filename), images.read_image(source_path)
            )


def make_fake_experiment(directory, scenes, starts, not_computed=(), stride=1):
    """Return an experiment whose runs are tuples of initialization and stride."""
    return SimpleNamespace(
        captures=scenes,
        labels={name: name for name in [*starts, *not_computed]},
        get_method=lambda _, name: Method.from_built_in(name),
        get_settings=lambda _: Settings(),
        is_usable=lambda _, name: name in starts,
        not_computed=dict(not_computed),
        store=Store(directory / "data/store"),
        with_settings=lambda stride: make_fake_experiment(directory, scenes, starts, stride=stride),
        run=lambda _, initialization: (initialization, stride),
    )


def test_build_uses_table_2_strides_and_never_replaces_a_study(tmp_path, monkeypatch, capsys):
    sources = read_sources([write_manifest(tmp_path, 1, 1)])

    def iterate_fake_sources(scene, run):
        source = sources[run[0] == "union"]
        yield StimulusSource(
            scene, "view", run[0], Panel.from_fov(40, 96, 64), source.stereo, source.mono, stride=run[1]
        )

    monkeypatch.setattr(study, "_iterate_run_sources", iterate_fake_sources)
    scenes = ["bicycle", "bonsai", "counter", "garden", "kitchen", "playroom", "room", "stump"]
    experiment = make_fake_experiment(tmp_path, scenes, ["sfm", "union"], {"vggt": "not needed"})
    first = study.build(experiment, {})
    assert [(item.scene, item.stride) for item in first.bundle.items] == list(zip(scenes, [8, 4, 8, 8, 8, 4, 4]))
    enrol_participant(first.folder)
    second = study.build(experiment, {"seed": 1})
    assert second.folder != first.folder
    assert first.folder.name in capsys.readouterr().out.splitlines()[-1]
    assert study.build(experiment, {}) == first

    with_three_breaks = study.build(experiment, {"seed": 2, "breaks": 3})  # the default of earlier releases
    assert study.build(experiment, {"seed": 2}).bundle.design.breaks == 0
    enrol_participant(with_three_breaks.folder)
    assert study.build(experiment, {"seed": 2}) == with_three_breaks


def test_free_preview_shows_the_bundles_models_from_the_start_pose(tmp_path):
    directory = build_study(write_model_runs(tmp_path), tmp_path / "study", conditions=["free"], views_per_scene=1)
    built = study.BuiltStudy(Bundle.from_directory(directory), directory)
    assert study.build_free(None, built, {}) is built
    for option, images_by_position in study.render_free_views(built, "scene0").items():
        gaussians = load_bundle_model(directory, "scene0", option)
        for image, offset_m in zip(images_by_position.values(), (-0.5, 0, 0.5), strict=True):
            camera = make_eye_camera(tmp_path / "scene0" / option, "015", (320, 320), 160, offset_m)
            assert compute_psnr(image, render_pixels(gaussians, camera)) > 50


def test_build_prints_why_no_study_applies(tmp_path, capsys):
    assert study.build(make_fake_experiment(tmp_path, ["room"], ["sfm"], {"union": "no weights"}), {"seed": 1}) is None
    assert "union is not computed: no weights" in capsys.readouterr().out
    assert study.build(make_fake_experiment(tmp_path, ["room"], ["sfm"]), {}) is None
    assert "only sfm" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"option.*'smf'"):
        study.build(make_fake_experiment(tmp_path, ["room"], ["sfm", "mvs"]), {"options": ["smf", "mvs"]})


def test_controls_serve_and_export_responses_that_the_analysis_reads(tmp_path):
    directory = build_study(write_manifest(tmp_path), tmp_path / "study")
    buttons, status = study.controls(directory, tmp_path / "responses", port=0).children
    click_by_label = {button.description: button.click for button in buttons.children}
    click_by_label["Serve"]()
    submit_answers(int(re.search(r"localhost:(\d+)", status.value)[1]), enrol_participant(directory))
    click_by_label["Export"]()
    click_by_label["Stop"]()
    analysed = real_responses(tmp_path / "responses")
    written = pd.read_csv(tmp_path / "responses/study.csv")
    assert len(written) == 4
    assert analysed["chosen"].tolist() == written["chosen"].tolist()
