"""Test helpers: a small run directory that needs no training."""

import synthetic

from stereosplat import run_directory
from stereosplat.io.images import write_image
from stereosplat.pipeline.evaluation_set import EvaluationSet
from stereosplat.render import render_pixels
from stereosplat.scene import MetricScale, PointCloud, View

GAUSSIANS = synthetic.make_gaussians(300, spread=0.8, log_scale=-2.5)
TEST_CAMERAS = {f"img{index}": synthetic.make_camera(96, 64, eye=(index - 9, -5, 0)) for index in (8, 10)}
TRAINING_CAMERAS = {f"img{index}": synthetic.make_camera(96, 64, eye=(index - 9, -5, 0)) for index in (7, 9, 11)}
SCALE = MetricScale(0.5, "given")


def write_run(directory, gaussians=GAUSSIANS, cameras=TEST_CAMERAS, scale=SCALE, method="ours"):
    """Write a run whose held-out images are the renders of `gaussians`, darkened."""
    settings = run_directory.RecordedSettings(stride=1, ipd_m=0.1, convergence_m=2)
    record = run_directory.RunRecord(scene="hall", method=method, settings=settings, scale=scale)
    views = [View(f"{name}.png", camera, directory / f"{name}.png", camera.size) for name, camera in cameras.items()]
    for view in views:
        write_image(view.path, (0.9 * render_pixels(gaussians, view.camera)).astype("uint8"))
    points = PointCloud(gaussians.means.numpy(), gaussians.sh_dc.byte().numpy())
    with run_directory.open_run_output(directory).replace_files(record.model_dump()) as staging_directory:
        gaussians.save_ply(staging_directory / run_directory.MODEL_FILE)
        EvaluationSet(views, True, points).save(staging_directory / run_directory.EVALUATION_SET_DIRECTORY)
        (staging_directory / "cameras.json").write_text(run_directory.format_cameras(cameras))
        (staging_directory / "training_cameras.json").write_text(run_directory.format_cameras(TRAINING_CAMERAS))
    return directory
