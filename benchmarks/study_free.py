"""Benchmark of the `free` condition on a real scene: one participant, from consent to the exported rows.

Usage: python benchmarks/study_free.py RUN_DIRECTORY [SCENE_COUNT]

Each option of each scene is another random subset of the run's model, so that every change of scene loads two files.
It prints each eye's PSNR against our renderer, and the browser's memory after each scene.
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from free_viewing import HEAD_HEIGHT_M, RESOURCE_COUNTER_SCRIPT, compare_eyes, load_bundle_model, render_eyes
from study_browser import HeadsetClient, launch_chromium, take_screenshot
from study_materials import OPTIONS, SHORT_TIMINGS, build_study, enrol_participant

from stereosplat.export.model_file import encode_model
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.spz import read_spz
from stereosplat.study.export import export_table
from stereosplat.study.patterns import STEREOGRAMS
from stereosplat.study.server import StudyServer

GAUSSIAN_COUNT = 100_000
VIEWS_PER_SCENE = 4
CAPTURED_TRIAL_INDICES = 0, 9, 18, 27
STEP_M = 0.25
VIEWPORT_PX = 640, 320
VERTICAL_FOV_DEG = 90
# Without a GPU, drawing a model takes seconds. This skips that draw call in all frames but those that are read, runs
# frames only while the benchmark waits for one, and caps the intervals that the page sees, so that no trial restarts.
SLOW_RENDERING_SCRIPT = """
window.screenTimeoutMs = 300_000;
const drawInstanced = WebGL2RenderingContext.prototype.drawElementsInstanced;
WebGL2RenderingContext.prototype.drawElementsInstanced = function (...parameters) {
  if (window.isCapturing) drawInstanced.apply(this, parameters);
};
let waitCount = 0;
for (const name of ["waitForFrames", "waitForFrameClock", "waitForScreen"]) {
  const wait = window[name];
  window[name] = (...parameters) => (waitCount++, wait(...parameters).finally(() => waitCount--));
}
const requestFrame = window.requestAnimationFrame;
window.requestAnimationFrame = (callback) =>
  requestFrame(function runIfAwaited(timeMs) {
    if (waitCount || !window.xrSession) callback(timeMs);
    else requestFrame(runIfAwaited);
  });
let clockMs = 0;
const requestXrFrame = XRSession.prototype.requestAnimationFrame;
XRSession.prototype.requestAnimationFrame = function (callback) {
  return requestXrFrame.call(this, (timeMs, frame) => {
    callback((clockMs = Math.min(timeMs, clockMs + 100)), frame);
    const gl = this.renderState.baseLayer.context;
    gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4)); // waits until the frame is drawn
  });
};
"""


def write_runs(run_directory: Path, directory: Path, scene_count: int) -> None:
    pruned_path = directory / "pruned.spz"
    pruned_path.write_bytes(encode_model(run_directory / "point_cloud.ply", [], GAUSSIAN_COUNT * 5 // 4, 3)[0])
    gaussians = Gaussians.from_arrays(read_spz(pruned_path))
    record = json.loads((run_directory / "run.json").read_text())
    cameras = json.loads((run_directory / "cameras.json").read_text())
    generator = torch.Generator().manual_seed(0)
    for scene, option in np.ndindex(scene_count, 2):
        output = directory / f"scene{scene}" / OPTIONS[option]
        shutil.copytree(run_directory, output, ignore=shutil.ignore_patterns("*.ply", "*.gif", "evaluation_set"))
        (output / "run.json").write_text(json.dumps(record | {"scene": f"scene{scene}", "method": OPTIONS[option]}))
        (output / "cameras.json").write_text(json.dumps(cameras[scene:]))  # runs with equal cameras are one scene
        subset = torch.randperm(len(gaussians), generator=generator)[:GAUSSIAN_COUNT]
        gaussians[subset].save_ply(output / "point_cloud.ply")


def measure_memory(client: HeadsetClient) -> dict[str, float]:
    session = client.context.new_cdp_session(client.page)
    session.send("HeapProfiler.collectGarbage")
    usage = session.send("Runtime.getHeapUsage")
    session.detach()
    processes = [process for process in psutil.Process().children(recursive=True) if "chrom" in process.name()]
    return {
        # Anonymous memory only, since the share of file-backed pages depends on what else is running.
        "processes_mb": sum(info.rss - info.shared for info in map(psutil.Process.memory_info, processes)) / 1e6,
        "heap_mb": usage["usedSize"] / 1e6,
        "buffers_mb": usage["backingStorageSize"] / 1e6,
        **client.page.evaluate("liveCounts"),
    }


def capture_frame(client: HeadsetClient) -> np.ndarray:
    client.page.evaluate("async () => { window.isCapturing = true; await waitForFrames(1); isCapturing = false; }")
    return take_screenshot(client.page)


def run_trial(client: HeadsetClient, should_switch_back: bool, should_capture: bool) -> list[np.ndarray]:
    """Return screenshots if `should_capture`: at the start, after a step sideways, and at the choice."""
    client.wait_for_screen("viewing", new_step=True)
    screenshots = []
    if should_capture:
        screenshots.append(capture_frame(client))
        client.move_head(np.add(client.page.evaluate("[...quest.position.vec3]"), (STEP_M, 0, 0)))
        screenshots.append(capture_frame(client))
    for _ in range(1 + should_switch_back):
        client.toggle_image()
    client.wait_for_screen("choosing")
    if should_capture:
        screenshots.append(capture_frame(client))
    client.press_confirm()
    return screenshots


def main(run_directory: Path, directory: Path, scene_count: int) -> None:
    write_runs(run_directory, directory, scene_count)
    design = SHORT_TIMINGS | {"conditions": ["free"], "breaks": 0, "views_per_scene": VIEWS_PER_SCENE}
    study_directory = build_study(directory, directory / "study", **design)
    participant = enrol_participant(study_directory)
    screenshots_by_trial = {}
    memory = {}
    with StudyServer(study_directory, 0) as server, launch_chromium() as browser:
        client = HeadsetClient(browser, server.urls[0])
        client.context.add_init_script(RESOURCE_COUNTER_SCRIPT + SLOW_RENDERING_SCRIPT)
        client.enter_code(participant.code)
        client.submit_forms()
        client.start_display()
        client.answer_eye_check()
        client.answer_stereograms(STEREOGRAMS)
        client.wait_for_screen("notice", new_step=True)
        client.reload_at_size(VIEWPORT_PX)
        client.page.evaluate("(fov) => (quest.fovy = fov)", np.radians(VERTICAL_FOV_DEG))
        client.focal_px = VIEWPORT_PX[1] / 2 / np.tan(np.radians(VERTICAL_FOV_DEG) / 2)
        client.start_display()
        client.wait_for_screen("notice")
        client.move_head((0, HEAD_HEIGHT_M, 0))
        client.press_confirm()
        for _ in range(2):
            run_trial(client, should_switch_back=False, should_capture=False)
        client.dismiss_notice()
        for index in range(scene_count * VIEWS_PER_SCENE):
            if screenshots := run_trial(client, index % 2 == 1, index in CAPTURED_TRIAL_INDICES):
                screenshots_by_trial[index] = screenshots
            if index % VIEWS_PER_SCENE == 1:  # the next trial has the same models
                memory[index + 1] = measure_memory(client)
                print(f"Trial {index + 1}: {memory[index + 1]}", file=sys.stderr)
        client.wait_for_screen("end")
        memory[scene_count * VIEWS_PER_SCENE] = measure_memory(client)
        print(pd.DataFrame(memory).T.rename_axis("after trial").round(1).to_string())
        client.press_confirm()

        rows = export_table(study_directory, directory / "responses.csv")
        print(f"{len(rows)} rows, finished: {rows['finished'].all()}, head paths: {rows['head_offset_max_m'].count()}")
        psnrs = {}
        for index, (start, stepped, chosen) in screenshots_by_trial.items():
            row = rows.iloc[index]
            other_option = row["option_a" if row["chosen"] == row["option_b"] else "option_b"]
            cases = {
                "start": (start, row["option_a"], 0),
                "after a step": (stepped, row["option_a"], STEP_M),
                "recorded choice": (chosen, row["chosen"], STEP_M),
                "control: other option": (chosen, other_option, STEP_M),
                "control: no step": (stepped, row["option_a"], 0),
            }
            for name, (screenshot, option, offset_m) in cases.items():
                gaussians = load_bundle_model(study_directory, row["scene"], option)
                eyes = render_eyes(client, gaussians, directory / row["scene"] / option, row["view"], offset_m)
                psnrs.setdefault(name, []).extend(compare_eyes(client, eyes, screenshot))
        print("PSNR of an eye, in dB", pd.DataFrame(psnrs).agg(["min", "median", "max"]).T.round(1), sep="\n")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), Path(temporary_directory), int(sys.argv[2]) if len(sys.argv) > 2 else 7)
