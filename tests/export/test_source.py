import json

import pytest
from export_materials import GAUSSIANS

from stereosplat.errors import InputError
from stereosplat.export.source import ModelSource, create_exterior_camera


def test_ply_without_a_run_gets_no_cameras_and_an_assumed_scale(tmp_path):
    GAUSSIANS.save_ply(tmp_path / "point_cloud.ply")
    source = ModelSource.from_path(tmp_path / "point_cloud.ply")
    assert source.scale.is_assumed
    assert not source.all_cameras


def test_exterior_camera_has_most_of_the_model_in_its_frustum():
    means = GAUSSIANS.means.numpy() + 7
    assert len(create_exterior_camera(means).compute_visible_depths(means)) > 250


def test_unfinished_run_is_rejected(tmp_path):
    GAUSSIANS.save_ply(tmp_path / "point_cloud.ply")
    (tmp_path / "run.json").write_text(json.dumps({"finished": False}))
    with pytest.raises(InputError, match="did not finish"):
        ModelSource.from_path(tmp_path)
