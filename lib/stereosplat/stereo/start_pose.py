"""The transform that puts a headset's wearer at a camera's position, level and at metric scale."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from stereosplat.geometry import Camera, FloatArray


def compute_start_pose(camera: Camera, up: FloatArray, metres_per_unit: float) -> dict[str, Any]:
    """Return the transform from the scene's frame to a WebXR frame: metres, y up, and -z along the camera's heading.

    Args:
        camera: Its centre becomes the origin. Its pitch and roll are dropped, so the horizon is level.
        up: The unit vector [3] against gravity, in the scene's frame.
        metres_per_unit: The scene's scale.

    Returns:
        The argument of `SplatModel.setStartPose` in splats.js: x maps to `position` + `scale` * `quaternion`(x),
        with the quaternion as xyzw.
    """
    # The last pair has the least weight, and decides the heading only of a camera that faces straight up or down.
    rotation, _ = Rotation.align_vectors(
        [[0, 1, 0], [0, 0, -1], [1, 0, 0]], [up, camera.rotation[2], camera.rotation[0]], [np.inf, 1, 1e-6]
    )
    return {
        "position": (-metres_per_unit * rotation.apply(camera.centre)).tolist(),
        "quaternion": rotation.as_quat().tolist(),
        "scale": metres_per_unit,
    }
