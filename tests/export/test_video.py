import av
import numpy as np
import pytest
from export_materials import GAUSSIANS, TEST_CAMERAS, TRAINING_CAMERAS, write_run
from scipy.spatial.transform import Rotation

from stereosplat.errors import InputError
from stereosplat.export.camera_path import compute_camera_path
from stereosplat.export.source import LoadedModel, ModelSource
from stereosplat.export.video import VideoConfig, export_video
from stereosplat.geometry import Camera
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.render import render_pixels
from stereosplat.stereo.pair import StereoConfig
from stereosplat.stereo.rendering import render_pair


def export_frames(source_path, output_path, **options):
    model = LoadedModel.from_source(ModelSource.from_path(source_path), "cpu")
    export_video(model, output_path, VideoConfig(seconds=2, fps=10, **options))
    with av.open(output_path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_side_by_side_video_runs_between_the_named_views_with_the_left_eye_on_the_left(tmp_path):
    frames = export_frames(write_run(tmp_path), tmp_path / "a.mp4", stereo=True, width=384, views=["img10", "img7"])
    assert len(frames) == 20
    for frame, camera in [(frames[0], TEST_CAMERAS["img10"]), (frames[-1], TRAINING_CAMERAS["img7"])]:
        pair = render_pair(GAUSSIANS, camera.resize(384, 256), 0.5, StereoConfig(0.1, 2))
        assert compute_psnr(frame, pair.side_by_side()) > 33 > compute_psnr(frame, np.hstack([pair.right, pair.left]))


def test_default_path_starts_at_the_first_image_in_numeric_order(tmp_path):
    frames = export_frames(write_run(tmp_path), tmp_path / "a.mp4", width=384)
    assert compute_psnr(frames[0], render_pixels(GAUSSIANS, TRAINING_CAMERAS["img7"].resize(384, 256))) > 33


def test_model_without_cameras_is_orbited_at_an_even_size(tmp_path):
    GAUSSIANS.save_ply(tmp_path / "a.ply")
    frames = export_frames(tmp_path / "a.ply", tmp_path / "a.mp4", width=101)
    assert frames[0].shape == (76, 100, 3)
    assert min(frame.mean() for frame in frames) > 10
    assert compute_psnr(frames[0], frames[-1]) < 25


@pytest.mark.parametrize("seed", range(3))
def test_path_through_erratic_cameras_has_bounded_speed_and_acceleration(seed):
    eyes = np.random.default_rng(seed).normal(size=(12, 3)).repeat(2, axis=0)  # every pose twice
    keyframes = [Camera.from_look_at(eye, np.zeros(3), (8, 8), 60) for eye in eyes]
    cameras = compute_camera_path(keyframes, depth=2, frame_count=600, frame_rate=30, max_speed_deg_per_s=30)
    rotations = Rotation.from_matrix([camera.rotation for camera in cameras])
    steps = np.hstack(
        [(rotations[1:] * rotations[:-1].inv()).as_rotvec(), np.diff([c.centre for c in cameras], axis=0) / 2]
    )
    velocities = 30 * np.degrees(steps)
    speeds = np.linalg.norm(velocities, axis=1)
    assert 25 < speeds.max() < 30.5
    assert max(speeds[0], speeds[-1]) < 0.5
    assert np.linalg.norm(30 * np.diff(velocities, axis=0), axis=1).max() < 45


def test_path_needs_two_poses():
    with pytest.raises(InputError, match="two cameras"):
        compute_camera_path([TEST_CAMERAS["img8"]] * 2, 1, 30, 30, 30)
