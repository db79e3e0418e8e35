"""A smooth camera path through keyframes, at a comfortable speed."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp

from stereosplat.errors import InputError
from stereosplat.geometry import Camera, compute_nearest_rotation, make_rigid_transform

MAX_SPEED_DEG_PER_S = 30.0
SMOOTHING_S = 0.6  # the standard deviation of the temporal filter
_MIN_SEGMENT_RAD = 1e-6


def compute_camera_path(
    keyframes: list[Camera], depth: float, frame_count: int, frame_rate: int, max_speed_deg_per_s: float
) -> list[Camera]:
    """Return `frame_count` cameras with the intrinsics of the first keyframe, which start and end at rest.

    Speed combines the rate of rotation with the parallax of a point at `depth`, in scene units. The path ends before
    the last keyframe if reaching it would exceed `max_speed_deg_per_s`.
    """
    centres = np.array([camera.centre for camera in keyframes])
    rotations = Rotation.from_matrix([camera.rotation for camera in keyframes])
    turns = Rotation.from_matrix(rotations.as_matrix()[1:] @ rotations.as_matrix()[:-1].mT).magnitude()
    lengths = np.hypot(turns, np.linalg.norm(np.diff(centres, axis=0), axis=1) / depth)
    is_distinct = np.append(True, lengths > _MIN_SEGMENT_RAD)
    knots = np.append(0, np.cumsum(lengths))[is_distinct]
    if len(knots) < 2:
        raise InputError("A camera path needs at least two cameras with different poses.")

    # The path rests for three standard deviations at each end, which the filter turns into an acceleration.
    sigma_frames = min(SMOOTHING_S * frame_rate, frame_count / 12)
    moving_frames = frame_count - 1 - 6 * sigma_frames
    length = min(knots[-1], np.radians(max_speed_deg_per_s) * moving_frames / frame_rate)
    distances = length * np.clip((np.arange(frame_count) - 3 * sigma_frames) / moving_frames, 0, 1)
    path_centres = make_interp_spline(knots, centres[is_distinct], k=1)(distances)
    path_rotations = Slerp(knots, rotations[is_distinct])(distances).as_matrix()

    cameras = []
    smoothed = (
        gaussian_filter1d(each, sigma_frames, axis=0, mode="nearest") for each in (path_centres, path_rotations)
    )
    for centre, matrix in zip(*smoothed):
        rotation = compute_nearest_rotation(matrix)
        cameras.append(replace(keyframes[0], cam_from_world=make_rigid_transform(rotation, -rotation @ centre)))
    return cameras
