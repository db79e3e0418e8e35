import numpy as np
import pytest
import synthetic
from initialization_helpers import make_gray_points
from skimage import data

from stereosplat.geometry import Camera, make_rigid_transform
from stereosplat.initialization.mvs.patchmatch import PatchMatchConfig, compute_depth_maps, select_source_views

FOCAL_LENGTH = 500


def match_motorcycle_pair(device, right_mask_columns=slice(0), left_mask_columns=slice(0), config=None, sfm_depth=None):
    """Return the estimated and true disparity of Middlebury's motorcycle at half size, with some columns masked."""
    left, right, disparity = (array[::2, ::2] for array in data.stereo_motorcycle())
    disparity = np.where(np.isfinite(disparity), disparity, np.nan) / 2
    height, width = disparity.shape
    poses = [make_rigid_transform(np.eye(3), (-x, 0, 0)) for x in (0, 1)]
    cameras = [Camera(width, height, FOCAL_LENGTH, FOCAL_LENGTH, width / 2, height / 2, pose) for pose in poses]
    sfm_depths = FOCAL_LENGTH / disparity if sfm_depth is None else np.full(disparity.shape, sfm_depth)
    positions = cameras[0].unproject_depth(sfm_depths)[::40, ::40].reshape(-1, 3)
    sfm_points = make_gray_points(positions[np.isfinite(positions[:, 0])])
    masks = np.ones((2, height, width), bool)
    masks[0, :, left_mask_columns] = False
    masks[1, :, right_mask_columns] = False
    depth, _ = compute_depth_maps(cameras, [left.copy(), right.copy()], list(masks), sfm_points, device, config)
    return FOCAL_LENGTH / depth, disparity


@pytest.mark.parametrize("device", synthetic.DEVICES)
@pytest.mark.parametrize("config", [None, PatchMatchConfig(refinement_factor=1.5)], ids=["paper", "refined"])
def test_disparity_of_a_real_pair_is_accurate(device, config):
    errors = np.abs(np.subtract(*match_motorcycle_pair(device, config=config)))
    assert np.isfinite(errors).mean() > 0.7
    assert np.nanmedian(errors) < 0.25
    assert np.mean(errors[np.isfinite(errors)] < 1) > 0.85


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_masked_pixels_are_matched_neither_as_reference_nor_as_source(device):
    disparity, expected = match_motorcycle_pair(device, slice(60, 120), left_mask_columns=slice(250, 300))
    assert np.isnan(disparity[:, 250:300]).all()
    source_columns = np.arange(disparity.shape[1]) - disparity
    assert not ((source_columns > 59.6) & (source_columns < 119.4)).any()
    assert np.nanmedian(np.abs(disparity - expected)[:, 160:250]) < 0.25


def test_wide_range_finds_a_background_without_sfm_points():
    recalls = []
    for config in (None, PatchMatchConfig(has_wide_range=True)):
        disparity, expected = match_motorcycle_pair("cpu", config=config, sfm_depth=16)
        recalls.append(np.mean(np.abs(disparity - expected)[FOCAL_LENGTH / expected > 90] < 1))
    assert recalls[0] < 0.05
    assert recalls[1] > 0.5


def test_view_without_baseline_is_not_selected_as_source():
    cameras = [synthetic.make_camera(eye=(x, -3, 0)) for x in (0, 0.001, 0.5, 1)]
    assert sorted(select_source_views(cameras, 0, [1, 2, 3], (2, 9))) == [2, 3]
