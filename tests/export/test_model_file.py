import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import synthetic
import torch
from export_materials import GAUSSIANS, TEST_CAMERAS, TRAINING_CAMERAS, write_run
from skimage.metrics import peak_signal_noise_ratio

from stereosplat.errors import InputError
from stereosplat.export.model_file import ExportConfig, ExportedModel, encode_model, export_model
from stereosplat.export.source import LoadedModel, ModelSource, read_model_fields
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.transform import transform_fields
from stereosplat.geometry import SimilarityTransform
from stereosplat.io.images import read_image
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.render import render_pixels
from stereosplat.run_directory import format_cameras

CAMERA = TEST_CAMERAS["img8"]


def export_and_load(source_path, output_path, device="cpu", **options):
    summary = export_model(ModelSource.from_path(source_path), output_path, ExportConfig(**options), device)
    return summary, Gaussians.from_arrays(read_model_fields(output_path))


@pytest.mark.parametrize("suffix", [".spz", ".ply"])
@pytest.mark.parametrize("sh_degree", [0, 1, 3])
def test_decoded_file_renders_as_the_model_at_that_sh_degree(tmp_path, suffix, sh_degree):
    _, decoded = export_and_load(write_run(tmp_path), tmp_path / f"a{suffix}", sh_degree=sh_degree)
    assert (len(decoded), decoded.sh_degree) == (300, sh_degree)
    expected = render_pixels(GAUSSIANS.with_sh_degree(sh_degree), CAMERA)
    assert compute_psnr(render_pixels(decoded, CAMERA), expected) > 38


def test_sh_bands_that_are_only_padding_are_dropped(tmp_path):
    _, decoded = export_and_load(write_run(tmp_path, GAUSSIANS.with_sh_degree(1)), tmp_path / "a.ply")
    assert decoded.sh_degree == 1


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_printed_loss_is_that_of_the_file_on_the_held_out_images(tmp_path, device):
    summary, decoded = export_and_load(write_run(tmp_path), tmp_path / "a.spz", device, max_gaussians=100)
    original_db, decoded_db = (
        np.mean(
            [
                peak_signal_noise_ratio(read_image(tmp_path / f"{name}.png"), render_pixels(gaussians, camera))
                for name, camera in TEST_CAMERAS.items()
            ]
        )
        for gaussians in (GAUSSIANS, decoded)
    )
    assert len(decoded) == 100
    assert original_db - decoded_db > 0.5
    assert float(re.search(r"PSNR lost: (\S+) dB", summary)[1]) == pytest.approx(original_db - decoded_db, abs=0.02)


def test_pruning_depends_on_the_training_cameras_and_on_nothing_held_out(tmp_path):
    path = write_run(tmp_path) / "point_cloud.ply"
    data, record = encode_model(path, [], 100, 3)
    assert (record["gaussian_count"], record["pruning_cameras"]) == (100, "training cameras")
    shutil.rmtree(tmp_path / "evaluation_set")
    opposite_camera = synthetic.make_camera(eye=(0, 5, 0))
    (tmp_path / "cameras.json").write_text(format_cameras({"other": opposite_camera}))
    assert encode_model(path, [], 100, 3)[0] == data
    assert encode_model(path, [opposite_camera], 100, 3)[0] != data


def test_run_without_training_cameras_or_images_says_what_was_used(tmp_path):
    write_run(tmp_path).joinpath("training_cameras.json").unlink()
    shutil.rmtree(tmp_path / "evaluation_set")
    summary, _ = export_and_load(tmp_path, tmp_path / "a.spz", max_gaussians=100)
    assert "poses between those of cameras.json" in summary
    assert "PSNR lost: not computed" in summary


@pytest.mark.parametrize(("scale", "offset"), [(1e4, 0), (1, 1e5), (1e-4, 0)])
def test_coordinates_outside_the_range_of_spz_are_moved_into_it(tmp_path, scale, offset):
    transform = SimilarityTransform(scale, np.eye(3), np.full(3, offset))
    fields = {name: tensor.numpy() for name, tensor in GAUSSIANS.tensors.items()}
    Gaussians.from_arrays(transform_fields(fields, transform)).save_ply(tmp_path / "a.ply")
    model = LoadedModel.from_source(ModelSource.from_path(tmp_path / "a.ply"), "cpu")
    decoded = ExportedModel.from_model(model, ".spz", ExportConfig()).decode_gaussians()
    camera = model.to_local_camera(transform.transform_camera(CAMERA))
    _, ordinary = export_and_load(write_run(tmp_path / "run"), tmp_path / "ordinary.spz")
    expected = render_pixels(GAUSSIANS, CAMERA)
    ordinary_db = compute_psnr(render_pixels(ordinary, CAMERA), expected)
    assert compute_psnr(render_pixels(decoded, camera), expected) > ordinary_db - 0.5
    with pytest.raises(InputError, match="cannot hold the coordinates"):
        encode_model(tmp_path / "a.ply", list(TRAINING_CAMERAS.values()), 100, 3)


def test_gaussians_beyond_the_range_of_spz_keep_their_image_and_cost_the_others_no_precision(tmp_path):
    sky = synthetic.make_gaussians(1, seed=1, opacity_logit=5)
    sky = replace(sky, means=torch.tensor([[2e5, 4e5, 0]]), log_scales=torch.full((1, 3), 11.0))
    model = GAUSSIANS.concatenate(sky)
    _, decoded = export_and_load(write_run(tmp_path, model), tmp_path / "a.spz")
    assert compute_psnr(render_pixels(GAUSSIANS, CAMERA), render_pixels(model, CAMERA)) < 30
    assert compute_psnr(render_pixels(decoded, CAMERA), render_pixels(model, CAMERA)) > 36


def test_converting_spz_to_ply_does_not_bias_the_sh_coefficients(tmp_path):
    _, first = export_and_load(write_run(tmp_path), tmp_path / "a.spz")
    _, second = export_and_load(tmp_path / "a.spz", tmp_path / "b.ply")
    assert abs(second.sh_rest.mean() - first.sh_rest.mean()) < 0.002  # half a bin is 0.016
