"""Test helpers: small studies whose colours encode each image's identity, and a scripted participant."""

import http.client
import json
import re
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd

from stereosplat.io.images import write_image
from stereosplat.study.build import StudyPlan, read_sources
from stereosplat.study.database import StudyDatabase
from stereosplat.study.design import StudyDesign
from stereosplat.study.messages import AnswerRequest
from stereosplat.study.server import StudyServer

OPTIONS = "nightingale", "pomegranate", "quicksilver"  # strings that occur nowhere else, for the blinding tests
EYES = "left", "right", "mono"
SHORT_TIMINGS = {"trial_grey_s": 0.05, "scene_grey_s": 0.15, "min_view_s": 0.05, "breaks": 1, "break_s": 0.3}
MODEL_METRES_PER_UNIT = 0.5
ALIAS_BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def encode_colour(scene_index, view_index, option_index, eye):
    return 10 + 30 * scene_index + 3 * view_index, 20 + 50 * option_index, 30 + 70 * EYES.index(eye)


def decode_colour(rgb):
    """Invert `encode_colour`, returning names. Fails on a value that is off by one."""
    red, green, blue = map(int, rgb)
    scene_index = (red - 10) // 30
    view_index = (red - 10) % 30 // 3
    option_index = (green - 20) // 50
    eye = EYES[(blue - 30) // 70]
    assert encode_colour(scene_index, view_index, option_index, eye) == (red, green, blue)
    return f"scene{scene_index}", f"view{view_index}", OPTIONS[option_index], eye


def write_manifest(directory, scene_count=2, view_count=2, sizes=((96, 64),), draw_image=None, fov_deg=40):
    """Write images of two options and their manifest. `draw_image(option_index, eye)` replaces the flat colours."""
    rows = []
    for scene, view, option in np.ndindex(scene_count, view_count, 2):
        width, height = sizes[scene % len(sizes)]
        left, right, mono = (
            draw_image(option, eye)
            if draw_image
            else np.full((height, width, 3), encode_colour(scene, view, option, eye), np.uint8)
            for eye in EYES
        )
        stem = f"{OPTIONS[option]}/{scene}-{view}"
        write_image(directory / f"{stem}-pair.png", np.hstack([left, right]))
        write_image(directory / f"{stem}.png", mono)
        row = {"scene": f"scene{scene}", "view": f"view{view}", "option": OPTIONS[option], "fov_deg": fov_deg}
        rows.append(row | {"stereo": f"{stem}-pair.png", "mono": f"{stem}.png", "psnr": 20.5 + view * option})
    pd.DataFrame(rows).to_csv(directory / "manifest.csv", index=False)
    return directory / "manifest.csv"


def write_run_directory(directory, initialization, camera_x=0.0, ipd_m=0.065, metres_per_unit=1, **record_fields):
    """Write the files of a run directory that a study reads, with three views."""
    views = ["007", "015", "=23"]
    for view in views:
        write_image(directory / f"renders/{view}.png", np.full((30, 40, 3), len(initialization), np.uint8))
        write_image(directory / f"stereo/{view}.png", np.full((30, 80, 3), len(initialization), np.uint8))
    intrinsics = {"width": 40, "height": 30, "fx": 50.0, "fy": 51.0, "cx": 19.0, "cy": 15.0}
    cameras = [
        {"img_name": view, "position": [camera_x, index, 0], "rotation": np.eye(3).tolist(), **intrinsics}
        for index, view in enumerate(views)
    ]
    record = {
        "finished": True,
        "init": initialization,
        "settings": {"stride": 8, "convergence_m": 2.0, "ipd_m": ipd_m},
        "scale": {"metres_per_unit": metres_per_unit, "source": "assumed: a guess"},
    }
    (directory / "cameras.json").write_text(json.dumps(cameras))
    (directory / "run.json").write_text(json.dumps(record | record_fields))
    (directory / "metrics.csv").write_text(f"view,psnr,isqoe\n007,20,\n015,{20 + len(initialization)},\n'=23,18,\n")


def write_model_runs(directory, scene_count=1, spread=0.8, log_scale=-2.2):
    """Write runs of two options, whose models are random Gaussians that differ between options and scenes."""
    import synthetic

    from stereosplat.run_directory import format_cameras

    for scene, option in np.ndindex(scene_count, 2):
        run_directory = directory / f"scene{scene}/{OPTIONS[option]}"
        write_run_directory(run_directory, OPTIONS[option], metres_per_unit=MODEL_METRES_PER_UNIT)
        eyes = {"007": (scene, -5, 0.7), "015": (5, 1, 0.5), "=23": (-3, 4, 0.3)}
        cameras = {name: synthetic.make_camera(40, 30, eye) for name, eye in eyes.items()}
        (run_directory / "cameras.json").write_text(format_cameras(cameras))
        gaussians = synthetic.make_gaussians(
            200 + 100 * option, seed=2 * scene + option, spread=spread, log_scale=log_scale
        )
        gaussians.save_ply(run_directory / "point_cloud.ply")
    return directory


def build_study(source_path, study_directory, **design):
    plan = StudyPlan.from_sources(read_sources([source_path]), StudyDesign.from_dict(design))
    if plan.design.shows_models:
        from stereosplat.export.study_encoder import STUDY_ENCODER  # imports torch

        plan.write_bundle(study_directory, STUDY_ENCODER)
    else:
        plan.write_bundle(study_directory)
    return study_directory


def enrol_participant(study_directory, condition=None, pilot=False):
    with closing(StudyDatabase(study_directory)) as database:
        return database.enrol_participant(condition, pilot)


def make_answer(step, position=0):
    """Return a valid answer that consents, passes screening, and chooses `position` in a trial."""
    if step.kind == "trial":
        display = {"device": "script", "display_width": 2560, "display_height": 1440}
        timing = {"response_ms": 2000, "toggles": 1, "dwell_ms": [900, 1100], "grey_ms": 500, "restarts": 0}
        choice = {"position": position, "picture": step.show["pictures"][position]}
        if step.condition == "free":
            timing["tracking"] = {"frame_counts": [63, 77], "faded_ms": 0}
        return {"kind": "trial", "display": display, **choice, **timing}
    if step.kind == "rating":
        return {"kind": "rating", "choice": position, "response_ms": 800}
    return {"kind": step.kind, **step.truth} | ({"agreed": True} if step.kind == "consent" else {})


def list_passing_steps(participant):
    """Return (index, step) for the steps of a participant who passes the first round of the eye check."""
    return [(index, step) for index, step in enumerate(participant.steps) if step.stage not in ("eyes 2", "eyes 3")]


def count_steps_before_first_trial(participant):
    return [step.is_main_trial for _, step in list_passing_steps(participant)].index(True)


def record_session(study_directory, participant, trial_count=None, get_answer=make_answer):
    """Write answers directly to the database, until the session ends or `trial_count` trials are answered."""
    with closing(StudyDatabase(study_directory)) as database, database.transaction():
        participant = database.get_participants()[participant.token]
        while (indices := participant.pending_indices) and len(participant.get_answered_trials()) != trial_count:
            body = {"step": indices[0], "answer": get_answer(participant.steps[indices[0]])}
            database.record_answer(participant.token, AnswerRequest.model_validate_json(json.dumps(body)))


def send_request(port, path, token=None, body=None):
    """Return the response's status and body. `path` is sent without normalization."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        is_json = "json" in response.headers.get("Content-Type", "")
        return response.status, json.loads(response.read()) if is_json else response.read()


def submit_answers(port, participant, step_count=None, **overrides_by_kind):
    """Answer the participant's first `step_count` steps, or all, through the server."""
    for index, step in list_passing_steps(participant)[:step_count]:
        body = {"step": index, "answer": make_answer(step, index % 2) | overrides_by_kind.get(step.kind, {})}
        assert send_request(port, "/api/answer", participant.token, body) == (200, {"saved": index})


def start_server_process(study_directory):
    """Run `stereosplat study serve` in a subprocess, and return the process and its port."""
    script = (
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job inherits SIG_IGN
        "from stereosplat.cli import main\n"
        "sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "study", "serve", study_directory, "--port", "0"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    return process, int(re.search(r"localhost:(\d+)", process.stdout.readline())[1])


def serve_until_killed(study_directory, port_pipe):
    server = StudyServer(study_directory, 0)
    port_pipe.send(server.port)
    server.wait_until_stopped()
