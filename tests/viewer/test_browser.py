"""The viewer directory, on a plain static server under a sub-path, read by pixels in Chromium."""

import json
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import synthetic
from export_materials import GAUSSIANS, SCALE, write_run
from numpy.lib import recfunctions
from plyfile import PlyData, PlyElement
from study_browser import CHROMIUM_PATH, BrowserClient, get_emulator_script, launch_chromium, take_screenshot

from stereosplat.export.model_file import ExportConfig
from stereosplat.export.source import ModelSource, create_exterior_camera
from stereosplat.gaussians import Gaussians
from stereosplat.geometry import make_rigid_transform
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.render import render_pixels
from stereosplat.scene import MetricScale
from stereosplat.viewer.site import write_site

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM_PATH, reason="no Chromium on the PATH")]

CAMERAS = {"front": synthetic.make_camera(320, 240, (0.4, -5, 0)), "side": synthetic.make_camera(320, 240, (5, 1, 0))}
OTHER_GAUSSIANS = synthetic.make_gaussians(100, seed=1, spread=0.7, log_scale=-2.3)
MIN_PSNR_DB = 30
EMULATOR_HALF_IPD_M = 0.0315
ABOVE_LABEL = np.s_[:160]
LABEL_TITLE = np.s_[169:174]


@pytest.fixture
def open_viewer(tmp_path):
    """Return a function that exports `paths`, and opens the viewer on an emulated headset."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever).start()
    url = f"http://localhost:{server.server_port}/site/"
    requested_urls = []
    clients = []

    def open_page(paths):
        write_site(list(map(ModelSource.from_path, paths)), tmp_path / "site", ExportConfig(), "cpu")
        clients.append(BrowserClient(browser, "about:blank", (320, 240), get_emulator_script(vertical_fov_deg=90)))
        page = clients[0].page
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        page.get_by_text("300 Gaussians").wait_for(timeout=90_000)
        page.add_style_tag(content="header, footer { opacity: 0 }")
        return page

    try:
        with launch_chromium() as browser:
            yield open_page
    finally:
        server.shutdown()
        server.server_close()
    assert all(each.startswith((url, "blob:", "data:")) for each in requested_urls)
    assert not any(client.errors for client in clients)


def wait_until_canvas_matches(page, expected_image, rows=np.s_[:], timeout_s=60):
    """Spark sorts asynchronously, so the canvas converges over several frames. Returns the screenshot."""
    deadline = time.monotonic() + timeout_s
    while (psnr := compute_psnr((image := take_screenshot(page))[rows], expected_image[rows])) <= MIN_PSNR_DB:
        assert time.monotonic() < deadline, f"the canvas matches at only {psnr:.1f} dB"
    return image


def render_headset(gaussians, camera, head_x_m):
    """Render both eyes of the emulator, with the head `head_x_m` to the right of `camera`."""
    images = []
    for x_m in (head_x_m - EMULATOR_HALF_IPD_M, head_x_m + EMULATOR_HALF_IPD_M):
        pose = make_rigid_transform(np.eye(3), [-x_m / SCALE.metres_per_unit, 0, 0]) @ camera.cam_from_world
        images.append(render_pixels(gaussians, replace(camera, width=160, fx=120, fy=120, cx=80, cam_from_world=pose)))
    return np.hstack(images)


def test_models_of_one_capture_share_scale_and_viewpoint_on_the_monitor_and_in_vr(open_viewer, tmp_path):
    first = write_run(tmp_path / "first", GAUSSIANS, CAMERAS, method="<b>")
    second = write_run(tmp_path / "second", OTHER_GAUSSIANS, CAMERAS, MetricScale(0.25, "assumed", True), "<b>")
    page = open_viewer([first, second])
    assert page.locator("#model option").all_inner_texts() == ["hall, <b> [first]", "hall, <b> [second]"]
    wait_until_canvas_matches(page, render_pixels(GAUSSIANS, CAMERAS["front"]))
    page.select_option("#view", "side")
    page.select_option("#model", index=1)
    expected = render_pixels(OTHER_GAUSSIANS, CAMERAS["side"])
    wait_until_canvas_matches(page, expected)
    page.keyboard.down("d")
    page.evaluate("waitForFrameClock(300)")
    page.keyboard.up("d")
    assert compute_psnr(take_screenshot(page), expected) < MIN_PSNR_DB
    page.keyboard.press("r")
    wait_until_canvas_matches(page, expected)
    page.get_by_text(" fps").wait_for()

    page.click("#vr")
    second_image = wait_until_canvas_matches(page, render_headset(OTHER_GAUSSIANS, CAMERAS["side"], 0), ABOVE_LABEL)
    assert page.evaluate("xrSession.renderState.baseLayer instanceof XRWebGLLayer")
    page.evaluate("quest.position.x = 0.4")
    page.evaluate("pressButton('trigger')")
    wait_until_canvas_matches(page, render_headset(GAUSSIANS, CAMERAS["side"], 0.4), ABOVE_LABEL)
    page.evaluate("quest.quaternion.set(0, 0.6, 0, 0.8)")
    page.evaluate("pressButton('squeeze')")
    first_image = wait_until_canvas_matches(page, render_headset(GAUSSIANS, CAMERAS["side"], 0), ABOVE_LABEL)
    titles = [image[LABEL_TITLE, 50:110] for image in (first_image, second_image)]
    assert all(title[:, 0].tolist() == [[0x1F, 0x2A, 0x37]] * len(title) for title in titles)
    assert not np.array_equal(*titles)


def test_large_gaussian_centred_outside_the_frustum_matches_our_renderer(open_viewer, tmp_path):
    camera = CAMERAS["front"]
    fields = {
        "means": [camera.centre + camera.rotation.T @ (3, 0, 2)],  # x in NDC: 2.9 on the monitor, 2.25 in VR
        "log_scales": np.log([[1.5, 0.6, 1.5]]),
        "quaternions": [[1, 0, 0, 0]],
        "opacity_logits": [0],
        "sh_dc": [[1, 1, 1]],
        "sh_rest": np.zeros((1, 15, 3)),
    }
    large_gaussian = Gaussians.from_arrays({name: np.float32(values) for name, values in fields.items()})
    gaussians = GAUSSIANS[1:].concatenate(large_gaussian)
    page = open_viewer([write_run(tmp_path / "run", gaussians, CAMERAS)])
    wait_until_canvas_matches(page, render_pixels(gaussians, camera))
    page.click("#vr")
    wait_until_canvas_matches(page, render_headset(gaussians, camera, 0), ABOVE_LABEL)


def test_every_readable_layout_is_shown_from_its_own_viewpoint_and_a_failure_is_reported(open_viewer, tmp_path):
    paths = [tmp_path / f"{name}.ply" for name in ("text", "big-endian", "2dgs", "broken")]
    for index, path in enumerate(paths):
        replace(GAUSSIANS, means=GAUSSIANS.means + 50 * index).with_sh_degree(index).save_ply(path)
        rows = PlyData.read(path, mmap=False)["vertex"].data
        rows = recfunctions.drop_fields(rows, "scale_2") if path.stem == "2dgs" else rows
        byte_order = ">" if path.stem == "big-endian" else "<"
        PlyData([PlyElement.describe(rows, "vertex")], text=path.stem == "text", byte_order=byte_order).write(path)
    page = open_viewer(paths)
    for index, path in enumerate(paths[:3]):
        page.select_option("#model", index=index)
        gaussians = Gaussians.load_ply(path)
        expected = render_pixels(gaussians, create_exterior_camera(gaussians.means.numpy()).resize(320, 240))
        wait_until_canvas_matches(page, expected)

    broken_path = tmp_path / "site" / json.loads((tmp_path / "site/models.json").read_text())[3]["url"]
    broken_path.write_bytes(broken_path.read_bytes()[:1000])
    page.select_option("#model", "broken")
    page.get_by_text("Cannot load broken").wait_for()
    assert page.input_value("#model") == "2dgs"
    wait_until_canvas_matches(page, expected)
