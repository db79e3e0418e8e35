"""Test helpers for the `free` condition: reference renders of what each eye should see, and browser probes."""

import numpy as np
from study_browser import take_screenshot

from stereosplat.capture.scale import estimate_up_direction
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.spz import read_spz
from stereosplat.geometry import Camera, make_rigid_transform
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.render import render_pixels
from stereosplat.run_directory import read_cameras, read_run_record
from stereosplat.stereo.rendering import scale_to_metres
from stereosplat.study.bundle import Bundle

HEAD_HEIGHT_M = 1.6  # the emulator's default
_CAPTION_BOTTOM_TANGENT = 0.45

# Counts the live WebGL objects and workers in `window.liveCounts`.
RESOURCE_COUNTER_SCRIPT = """
window.liveCounts = { Texture: 0, Buffer: 0, Framebuffer: 0, Program: 0, Worker: 0 };
for (const kind of ["Texture", "Buffer", "Framebuffer", "Program"]) {
  for (const [verb, change] of [["create", 1], ["delete", -1]]) {
    const original = WebGL2RenderingContext.prototype[verb + kind];
    WebGL2RenderingContext.prototype[verb + kind] = function (...parameters) {
      liveCounts[kind] += change;
      return original.apply(this, parameters);
    };
  }
}
window.Worker = class extends Worker {
  constructor(...parameters) { super(...parameters); liveCounts.Worker += 1; }
  terminate() { super.terminate(); liveCounts.Worker -= 1; }
};
"""


def load_bundle_model(study_directory, scene, option):
    """Return the Gaussians that the browser is sent."""
    item = next(item for item in Bundle.from_directory(study_directory).items if item.scene == scene)
    return Gaussians.from_arrays(read_spz(study_directory / "files" / item.options[option].model))


def make_eye_camera(run_directory, view, size, focal_px, offset_m):
    """Return a level camera `offset_m` to the right of a test camera, without using the study's start pose."""
    cameras = read_cameras(run_directory / "cameras.json")
    down = -estimate_up_direction(list(cameras.values()))
    right = np.cross(down, cameras[view].rotation[2])
    right /= np.linalg.norm(right)
    rotation = np.array([right, down, np.cross(right, down)])
    centre = cameras[view].centre + right * offset_m / read_run_record(run_directory).scale.metres_per_unit
    pose = make_rigid_transform(rotation, -rotation @ centre)
    return Camera(*size, focal_px, focal_px, size[0] / 2, size[1] / 2, pose)


def render_eyes(client, gaussians, run_directory, view, offset_m=0.0):
    """Render both eyes of a level head that is `offset_m` to the right of a test camera."""
    size = client.page.viewport_size["width"] // 2, client.page.viewport_size["height"]
    half_ipd_m = client.page.evaluate("quest.ipd") / 2
    eye_offsets_m = offset_m - half_ipd_m, offset_m + half_ipd_m
    cameras = [make_eye_camera(run_directory, view, size, client.focal_px, x_m) for x_m in eye_offsets_m]
    metres_per_unit = read_run_record(run_directory).scale.metres_per_unit
    return [render_pixels(*scale_to_metres(gaussians, camera, metres_per_unit)) for camera in cameras]


def compare_eyes(client, expected_eyes, screenshot=None):
    """Return the PSNR of each eye, over the rows below the caption."""
    screenshot = take_screenshot(client.page) if screenshot is None else screenshot
    top = max(0, round(len(screenshot) / 2 - _CAPTION_BOTTOM_TANGENT * client.focal_px))
    return [compute_psnr(eye[top:], expected[top:]) for eye, expected in zip(np.hsplit(screenshot, 2), expected_eyes)]
