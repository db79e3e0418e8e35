"""The training loop, on ray-traced images. It needs no SfM, so its GPU tests also run on a host without pycolmap."""

import logging
import pickle
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import synthetic
import torch
from PIL import Image

from stereosplat.datasets.synthetic import generate_cameras
from stereosplat.gaussians import Gaussians
from stereosplat.render import render_pixels
from stereosplat.scene import PointCloud, View
from stereosplat.training import trainer as trainer_module
from stereosplat.training.checkpoint import TrainingState
from stereosplat.training.config import TrainConfig
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.exposure import remove_gains
from stereosplat.training.trainer import Trainer, train_gaussians
from stereosplat.training.vr import VrConfig

IMAGE_SIZE = (60, 40)
FILE_SIZE = (180, 120)
SHORT_SCHEDULE = {"steps": 60, "sh_interval": 20, "densify_interval": 10}


@pytest.fixture(scope="module")
def all_views(tracer, tmp_path_factory):
    """Views whose files are larger than their cameras, so that images and masks are resampled."""
    directory = tmp_path_factory.mktemp("images")
    views = []
    for index, camera in enumerate(generate_cameras(10, FILE_SIZE)):
        path = directory / f"{index}.png"
        Image.fromarray(tracer.render_image(camera)).save(path)
        views.append(View(path.name, camera.resize(*IMAGE_SIZE), path, FILE_SIZE))
    return views


@pytest.fixture(scope="module")
def views(all_views):
    """All but the first, which is held out."""
    return all_views[1:]


@pytest.fixture(scope="module")
def points(views, tracer):
    """A sparse sample of the surfaces in the training views."""
    positions = [view.camera.unproject_depth(tracer.render_depth(view.camera).clip(max=50)) for view in views]
    colors = [view.load_image() for view in views]
    return PointCloud(np.reshape(positions, (-1, 3)), np.reshape(colors, (-1, 3)))[::23]


def assert_same_gaussians(actual, expected):
    torch.testing.assert_close(actual.gaussians.tensors, expected.gaussians.tensors, rtol=0, atol=0)
    assert [row["loss"] for row in actual.history] == [row["loss"] for row in expected.history]


@pytest.mark.parametrize("step", [2999, 3000, 3001, 6000, 9000, 12_000, 15_000])
def test_opacity_is_reset_at_scheduled_steps(views, points, step):
    state = replace(TrainingState.from_gaussians(Gaussians.from_points(points)), step=step - 1)
    Trainer.from_views(views, TrainConfig(), "cpu").run_training_step(state)
    is_reset = step in (3000, 6000, 9000, 12_000)
    assert (state.gaussians.opacity_logits.sigmoid().max() < 0.01001) == is_reset
    assert state.optimizer.exp_avg.opacity_logits.any() != is_reset
    assert state.optimizer.exp_avg.means.any()


def test_paper_recipe_starts_from_spheres_and_trains_on_the_images_alone(views, points):
    gaussians = Trainer.from_views(views, TrainConfig(), "cpu").create_initial_gaussians(points)
    torch.testing.assert_close(gaussians.tensors, Gaussians.from_points(points).tensors, rtol=0, atol=0)
    assert not Trainer.from_views(views, TrainConfig(), "cpu").views[0].shifted
    assert Trainer.from_views(views, VrConfig(), "cpu").views[0].shifted


def test_only_points_on_a_measured_depth_start_as_surfels(views):
    camera = views[0].camera
    surface, floaters = (camera.unproject_depth(np.full((40, 60), depth)) for depth in (3.0, 2.0))
    points = PointCloud(np.reshape([surface, floaters], (-1, 3)), np.zeros((4800, 3), np.uint8))
    supervision = DepthSupervision(np.full((20, 30), 3.0), np.broadcast_to(np.arange(30) < 10, (20, 30)))
    gaussians = Trainer.from_views(views, VrConfig(), "cpu", {0: supervision}).create_initial_gaussians(points)
    expected = np.zeros((2, 40, 60), bool)
    expected[0, :, :20] = True
    np.testing.assert_array_equal(gaussians.log_scales[:, 0] < gaussians.log_scales[:, 1], expected.ravel())
    np.testing.assert_allclose(gaussians.opacity_logits.sigmoid(), np.where(expected.ravel(), 0.3, 0.1), rtol=1e-5)


def test_vr_budget_is_limited_per_pixel(views, points):
    config = VrConfig(**SHORT_SCHEDULE, max_gaussians_per_pixel=0.5)
    assert len(points) < 0.95 * 1200 < len(train_gaussians(views, points, config, "cpu").gaussians) <= 1200


def test_each_epoch_is_a_new_permutation_of_views(views):
    trainer = Trainer.from_views(views, TrainConfig(), "cpu")
    epochs = np.reshape([trainer.get_view_index(step) for step in range(1, 2 * len(views) + 1)], (2, -1))
    assert (np.sort(epochs) == np.arange(len(views))).all()
    assert (epochs[0] != epochs[1]).any()


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_model_predicts_held_out_view_better_than_any_training_image(all_views, views, points, device):
    target = all_views[0].load_image().astype(float)
    gaussians = train_gaussians(views, points, TrainConfig(400), device).gaussians
    error = np.abs(render_pixels(gaussians, all_views[0].camera) - target).mean()
    assert error < 0.7 * min(np.abs(view.load_image() - target).mean() for view in views)


@pytest.mark.parametrize("config_type", [TrainConfig, VrConfig])
@pytest.mark.parametrize("max_gaussians", [300, 1300])
def test_budget_is_used_and_never_exceeded(views, points, monkeypatch, config_type, max_gaussians):
    counts = []
    run_step = trainer_module.run_optimizer_step

    def record_count(optimizer, *arguments):
        counts.append(len(optimizer.gaussians))
        return run_step(optimizer, *arguments)

    monkeypatch.setattr(trainer_module, "run_optimizer_step", record_count)
    train_gaussians(views, points, config_type(**SHORT_SCHEDULE, max_gaussians=max_gaussians), "cpu")
    assert counts[0] == min(len(points), 0.8 * max_gaussians)
    assert 0.95 * max_gaussians < max(counts) <= max_gaussians


def add_masked_occluder(views, value, directory):
    """Return `views` with a rectangle of every second image set to `value` and masked."""
    directory.mkdir()
    views = list(views)
    for index in range(0, len(views), 2):
        pixels = np.array(Image.open(views[index].path))
        mask = np.ones(pixels.shape[:2], bool)
        mask[31:80, 10 * index : 10 * index + 70] = False
        pixels[~mask] = value
        views[index] = replace(views[index], path=directory / f"{index}.png", mask_path=directory / f"mask{index}.png")
        Image.fromarray(pixels).save(views[index].path)
        Image.fromarray(mask).save(views[index].mask_path)
    return views


@pytest.mark.parametrize("config", [TrainConfig(**SHORT_SCHEDULE), VrConfig(**SHORT_SCHEDULE)], ids=["paper", "vr"])
def test_masked_pixels_do_not_change_the_model(views, points, tracer, tmp_path, config):
    states = []
    for value in (0, 255):
        masked_views = add_masked_occluder(views, value, tmp_path / str(value))
        supervision = {}
        for index, view in enumerate(masked_views):
            depth = tracer.render_depth(view.camera).clip(max=50)
            depth = np.where(view.load_mask(), depth, 1 + value) if view.mask_path else depth
            supervision[index] = DepthSupervision(depth, np.ones(depth.shape, bool))
        states.append(train_gaussians(masked_views, points, config, "cpu", depth_supervision=supervision))
    assert len(states[0].gaussians) > len(points)
    assert_same_gaussians(*states)


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_masked_occluder_is_not_learned(views, points, tmp_path, device):
    masked_views = add_masked_occluder(views, 255, tmp_path / "masked")
    unmasked_views = [replace(view, mask_path=None) for view in masked_views]
    is_occluded = ~masked_views[0].load_mask()
    errors = []
    for training_views in (views, masked_views, unmasked_views):
        gaussians = train_gaussians(training_views, points, TrainConfig(200), device).gaussians
        difference = render_pixels(gaussians, views[0].camera) - views[0].load_image().astype(float)
        errors.append(np.abs(difference[is_occluded]).mean())
    clean_error, masked_error, unmasked_error = errors
    assert masked_error - clean_error < (unmasked_error - clean_error) / 2


@pytest.mark.parametrize(
    ("is_terminal", "log_interval_s", "message_count"), [(True, 0, 0), (False, 0, 2), (False, 60, 0)]
)
def test_progress_is_a_bar_on_a_terminal_and_log_messages_otherwise(
    views, points, capsys, caplog, monkeypatch, is_terminal, log_interval_s, message_count
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(trainer_module, "_LOG_INTERVAL_S", log_interval_s)
    with caplog.at_level(logging.INFO, trainer_module.__name__):
        train_gaussians(views, points, TrainConfig(51), "cpu")
    assert ("51/51" in capsys.readouterr().err) == is_terminal
    assert sum("of 51" in message for message in caplog.messages) == message_count


def test_vr_training_with_exposure_drift_resumes_bit_identically(views, points, tracer, tmp_path, monkeypatch, caplog):
    drifting_views = []
    supervision = {}
    for index, view in enumerate(views):
        pixels = remove_gains(torch.tensor(np.array(Image.open(view.path))), np.full(3, 0.6 + index % 2))
        Image.fromarray(pixels.numpy()).save(tmp_path / view.name)
        drifting_views.append(replace(view, path=tmp_path / view.name, camera=view.camera.resize(120, 80)))
        depth = tracer.render_depth(view.camera).clip(max=50)
        supervision[index] = DepthSupervision(depth, np.ones(depth.shape, bool))
    checkpoint_path = tmp_path / "checkpoint.pt"
    save = TrainingState.save
    monkeypatch.setattr(TrainingState, "save", lambda state, path: state.step == 15 and save(state, path))
    for name in ("MIN_CHECKPOINT_INTERVAL_S", "_CHECKPOINT_INTERVAL_FACTOR"):
        monkeypatch.setattr(trainer_module, name, 0)
    monkeypatch.setattr(trainer_module, "_HISTORY_INTERVAL", 15)
    config = VrConfig(**SHORT_SCHEDULE, max_gaussians=1000)
    with caplog.at_level(logging.INFO, trainer_module.__name__):
        states = [
            train_gaussians(drifting_views, points, config, "cpu", checkpoint_path, supervision) for _ in range(2)
        ]
    assert "Compensating exposure" in caplog.text
    assert "Resuming from step 15" in caplog.text
    assert_same_gaussians(*states)


def test_training_resumed_from_checkpoint_is_bit_identical(views, points, tmp_path):
    config = TrainConfig(**SHORT_SCHEDULE)
    trainer = Trainer.from_views(views, config, "cpu")
    gaussians = Gaussians.from_points(points)
    state = TrainingState.from_gaussians(gaussians[gaussians.compute_morton_order()])
    while state.step < 15:  # between two densifications
        trainer.run_training_step(state)
    state.save(tmp_path / "checkpoint.pt")
    resumed = train_gaussians(views, points[:0], config, "cpu", tmp_path / "checkpoint.pt")
    expected = train_gaussians(views, points, config, "cpu")
    torch.testing.assert_close(resumed.gaussians.tensors, expected.gaussians.tensors, rtol=0, atol=0)


TRAINING_SCRIPT = """
import pickle, sys
from stereosplat.training import trainer

trainer.MIN_CHECKPOINT_INTERVAL_S = trainer._CHECKPOINT_INTERVAL_FACTOR = 0
with open(sys.argv[1], "rb") as file:
    trainer.train_gaussians(*pickle.load(file))
"""


@pytest.mark.slow
def test_killed_training_resumes_to_the_same_result(views, points, tmp_path):
    config = TrainConfig(1100)
    checkpoint_path = tmp_path / "checkpoint.pt"
    arguments_path = tmp_path / "arguments.pickle"
    arguments_path.write_bytes(pickle.dumps((views, points, config, "cpu", checkpoint_path)))

    def get_saved_step():
        return TrainingState.load(checkpoint_path, "cpu").step if checkpoint_path.exists() else 0

    with subprocess.Popen([sys.executable, "-c", TRAINING_SCRIPT, arguments_path]) as process:
        while process.poll() is None and get_saved_step() < 250:
            time.sleep(0.05)
        process.kill()
    assert 250 <= get_saved_step() < config.steps

    resumed = train_gaussians(views, points[:0], config, "cpu", checkpoint_path)
    expected = train_gaussians(views, points, config, "cpu")
    assert len(expected.gaussians) > len(points)
    assert_same_gaussians(resumed, expected)
