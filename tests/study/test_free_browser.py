"""End-to-end tests of the `free` condition and of ratings in Chromium, which assert on rendered pixels."""

import shutil
import time
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pytest
from free_viewing import HEAD_HEIGHT_M, RESOURCE_COUNTER_SCRIPT, compare_eyes, load_bundle_model, render_eyes
from study_browser import CHROMIUM_PATH, HeadsetClient, MonitorClient, launch_chromium, take_screenshot
from study_materials import (
    OPTIONS,
    SHORT_TIMINGS,
    build_study,
    count_steps_before_first_trial,
    enrol_participant,
    submit_answers,
    write_manifest,
    write_model_runs,
)

from stereosplat.cli import main
from stereosplat.study import api
from stereosplat.study.database import StudyDatabase
from stereosplat.study.patterns import GREY_LEVEL, STEREOGRAMS
from stereosplat.study.server import StudyServer
from stereosplat.study.tables import build_rating_table, build_response_table

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM_PATH, reason="no Chromium on the PATH")]

DESIGN = SHORT_TIMINGS | {"conditions": ["free"], "breaks": 0, "views_per_scene": 1, "free": {"radius_m": 0.3}}
MIN_PSNR_DB = 30
SMALL_SIZE = 160, 80
# Resolves with the trigger's state and a checksum of the framebuffer, after each of `count` frames.
FRAME_PROBE_SCRIPT = """(count) => new Promise((resolve) => {
  const { context, framebufferWidth, framebufferHeight } = xrSession.renderState.baseLayer;
  const pixels = new Uint8Array(4 * framebufferWidth * framebufferHeight);
  const frames = [];
  xrSession.requestAnimationFrame(function probe() {
    context.readPixels(0, 0, framebufferWidth, framebufferHeight, context.RGBA, context.UNSIGNED_BYTE, pixels);
    const isPressed = [...xrSession.inputSources].some((source) => source.gamepad.buttons[0].pressed);
    frames.push([isPressed, pixels.reduce((sum, value) => sum + value, 0)]);
    if (frames.length === 2) quest.controllers.right.updateButtonValue("trigger", 1);
    if (frames.length < count) return xrSession.requestAnimationFrame(probe);
    quest.controllers.right.updateButtonValue("trigger", 0);
    resolve(frames);
  });
})"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return write_model_runs(tmp_path_factory.mktemp("runs"), scene_count=3)


@pytest.fixture
def server(runs_directory, tmp_path):
    with StudyServer(build_study(runs_directory, tmp_path / "study", **DESIGN), 0) as server:
        yield server


@pytest.fixture
def open_client(browser):
    """Opens a client at its first display, and fails the test if its page raised an exception."""
    clients = []

    def open_client(server, participant, *arguments, client_class=HeadsetClient):
        clients.append(client := client_class(browser, server.urls[0], *arguments))
        client.enter_code(participant.code)
        client.start_display()
        return client

    yield open_client
    for client in clients:
        client.context.close()
    assert not [error for client in clients for error in client.errors]


def enrol_at_first_trial(server):
    participant = enrol_participant(server.directory)
    submit_answers(server.port, participant, count_steps_before_first_trial(participant))
    return participant


def choose_second_model(client):
    client.wait_for_screen("viewing", new_step=True)
    client.toggle_image()
    client.wait_for_screen("choosing")
    client.press_confirm()


def read_table(server, build_table=build_response_table):
    with closing(StudyDatabase(server.directory)) as database:
        return build_table(database)


def read_traffic(response):
    """Return the URL, and the headers and body unless the response is local to the page or a third-party library."""
    if not response.url.startswith("http") or "/spark/" in response.url or "/three/" in response.url:
        return response.url.removeprefix("blob:"), b""
    return response.url, str(response.all_headers()).encode() + response.body()


def wait_until(predicate, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_full_session_is_blind_and_exports_the_model_on_screen(browser, runs_directory, tmp_path, monkeypatch):
    ratings = {"trial": "confidence", "session": "comfort"}
    directory = build_study(runs_directory, tmp_path / "study", **DESIGN, ratings=ratings)
    participant = enrol_participant(directory)
    responses = []
    with StudyServer(directory, 0) as server, closing((client := HeadsetClient(browser, "about:blank")).context):
        client.context.add_init_script(RESOURCE_COUNTER_SCRIPT)
        client.page.on("response", lambda response: responses.append(response))
        client.page.goto(server.urls[0])
        client.enter_code(participant.code)
        client.page.wait_for_selector("text=position and direction of your head")
        client.submit_forms()
        client.start_display()
        client.answer_eye_check()
        client.answer_stereograms(STEREOGRAMS)
        client.wait_for_screen("notice", new_step=True)
        traffic = [read_traffic(response) for response in responses]
        responses.clear()
        client.reload_at_size(SMALL_SIZE)  # only the stereograms need more pixels
        client.start_display()
        client.wait_for_screen("notice")
        client.press_confirm()
        for _ in range(2):
            choose_second_model(client)
        client.wait_for_screen("notice", new_step=True)

        def identify_model(offset_m):
            """Return the only (scene, option) whose reference matches both eyes."""
            screenshot = take_screenshot(client.page)
            [key] = [
                key
                for key in {(item.scene, option) for item in server.bundle.items for option in item.options}
                if min(compare_eyes(client, render_reference(*key, offset_m), screenshot)) >= MIN_PSNR_DB
            ]
            return key

        @cache
        def render_reference(scene, option, offset_m):
            model = load_bundle_model(directory, scene, option)
            return render_eyes(client, model, runs_directory / scene / option, "015", offset_m)

        observations = []
        resource_counts = []
        for trial_index in range(3):
            # Wherever the head is and whichever way it faces, the trial starts at the test camera.
            client.move_head((trial_index, HEAD_HEIGHT_M, 0), yaw_deg=90)
            client.press_confirm()
            client.wait_for_screen("viewing", new_step=True)
            scene, first_option = identify_model(0)
            client.move_head((trial_index, HEAD_HEIGHT_M, -0.2), yaw_deg=90)
            assert identify_model(0.2) == (scene, first_option)
            client.toggle_image()
            client.wait_for_screen("choosing")
            second_option = identify_model(0.2)[1]
            if trial_index == 1:
                client.toggle_image()
            observations.append([scene, first_option, second_option, identify_model(0.2)[1]])
            resource_counts.append(client.page.evaluate("liveCounts"))
            client.press_confirm()
            client.wait_for_screen("rating", new_step=True)
            client.press_confirm()  # must be ignored, since no label is selected
            for _ in range(trial_index + 1):
                client.move_selection("down")
        client.press_confirm()
        client.answer_rating("up", "up")
        client.wait_for_screen("end")
        traffic += map(read_traffic, responses)
        assert not client.errors
        assert client.page.evaluate("localStorage.length") == 0

    assert all(url.startswith((server.urls[0], "data:")) for url, _ in traffic)
    assert not [name for name in (*OPTIONS, "scene0") if name in str(traffic)]
    assert resource_counts[0] == resource_counts[1] == resource_counts[2]

    monkeypatch.chdir(tmp_path)
    assert main(["study", "export", str(directory)]) == 0
    rows, ratings, paths = (pd.read_csv(f"data/responses/{name}/study.csv") for name in (".", "ratings", "head_paths"))
    assert rows[["scene", "option_a", "option_b", "chosen"]].to_numpy().tolist() == observations
    assert rows["finished"].all()
    assert rows["low_frame_rate"].all()  # without a GPU, the browser draws at most 60 frames per second
    assert rows["head_offset_max_m"].tolist() == [0.2] * 3
    assert ratings[["rating", "value"]].to_numpy().tolist() == [*(["confidence", n] for n in (1, 2, 3)), ["comfort", 4]]
    by_trial = paths.groupby("trial")
    assert np.allclose(by_trial[["x_m", "y_m", "z_m", "yaw_deg"]].first(), 0)
    assert np.allclose(by_trial[["x_m", "y_m", "z_m", "yaw_deg"]].last(), [0.2, 0, 0, 0])
    assert by_trial["shown"].last().tolist() == rows["chosen"].tolist()
    assert np.allclose(
        by_trial["frame_ms"].count(), rows.eval("fps_a * dwell_a_ms + fps_b * dwell_b_ms") / 1000, atol=2
    )


def test_switch_shows_in_the_same_frame_and_the_model_fades_beyond_the_radius(server, open_client):
    client = open_client(server, enrol_at_first_trial(server), SMALL_SIZE)
    client.wait_for_screen("viewing")
    client.wait_for_minimum_dwell()
    frames = client.page.evaluate(FRAME_PROBE_SCRIPT, 8)
    assert len({tuple(frame) for frame in frames}) == len({checksum for _, checksum in frames}) == 2

    client.wait_for_screen("choosing")
    deviations = []
    for x_m in (0.29, 0.35, 0.41):
        client.move_head((x_m, HEAD_HEIGHT_M, 0))
        deviations.append(np.abs(take_screenshot(client.page)[:25].astype(int) - GREY_LEVEL).mean())
    assert deviations[0] > 50
    assert deviations[1] == pytest.approx(deviations[0] / 2, rel=0.2)
    assert deviations[2] == 0
    client.press_confirm()  # must be ignored, since no model is visible
    client.move_head((0, HEAD_HEIGHT_M, 0))
    assert read_table(server).empty
    client.press_confirm()
    wait_until(lambda: len(read_table(server)))
    [row] = read_table(server).itertuples()
    assert row.faded_ms > 0
    assert row.dwell_a_ms + row.dwell_b_ms + row.faded_ms == pytest.approx(row.response_ms, abs=2)


def test_large_gaussians_around_the_head_match_our_renderer(open_client, tmp_path):
    directory = build_study(write_model_runs(tmp_path, spread=4, log_scale=-0.5), tmp_path / "study", **DESIGN)
    with StudyServer(directory, 0) as server:
        participant = enrol_at_first_trial(server)
        client = open_client(server, participant, SMALL_SIZE)
        client.wait_for_screen("viewing")
        option = next(step for step in participant.steps if step.is_main_trial).truth["option_a"]
        eyes = render_eyes(client, load_bundle_model(directory, "scene0", option), tmp_path / "scene0" / option, "015")
        assert min(compare_eyes(client, eyes)) >= MIN_PSNR_DB


def test_headset_continues_from_models_to_stereo_pairs(runs_directory, open_client, tmp_path):
    design = DESIGN | {"conditions": ["free", "stereo"], "assignment": "within", "scenes": ["scene0"]}
    with StudyServer(build_study(runs_directory, tmp_path / "study", **design), 0) as server:
        client = open_client(server, enrol_at_first_trial(server), SMALL_SIZE)
        choose_second_model(client)
        client.dismiss_notice()
        client.start_display()  # each display has its own XR session, with its own resolution
        client.answer_eye_check()
        client.wait_for_screen("notice", new_step=True)
        with closing(StudyDatabase(server.directory)) as database:
            [participant] = database.get_participants().values()
        assert participant.grade_answers("eyes 1", "stereo") == [True] * 4


@pytest.mark.parametrize("failure", ["missing", "truncated"])
def test_model_that_fails_to_load_stops_the_trial_without_an_answer(server, open_client, tmp_path, failure):
    participant = enrol_at_first_trial(server)
    path = (
        server.directory / "files" / next(step for step in participant.steps if step.is_main_trial).show["pictures"][1]
    )
    backup_path = shutil.move(path, tmp_path)
    if failure == "truncated":
        path.write_bytes((tmp_path / path.name).read_bytes()[:-100])
    client = open_client(server, participant, SMALL_SIZE)
    client.page.wait_for_selector("text=could not be loaded")
    client.press_confirm()
    assert read_table(server).empty

    if failure == "missing":
        shutil.move(backup_path, path)
        with client.page.expect_navigation():
            client.page.click("text=Try again")
        client.start_display()
        client.wait_for_screen("viewing")


def test_head_log_survives_a_reload_and_an_oversized_one_keeps_its_answer(server, open_client, monkeypatch):
    client = open_client(server, enrol_at_first_trial(server), SMALL_SIZE)
    client.page.route("**/api/head-log/*", lambda route: route.abort())
    for _ in range(2):  # the second answer does not wait for the first log
        choose_second_model(client)
    wait_until(lambda: len(read_table(server)) == 2)
    assert read_table(server)["head_offset_max_m"].isna().all()
    client.page.goto("about:blank")
    client.page.unroute("**/api/head-log/*")
    client.page.goto(server.urls[0])
    client.start_display()
    assert read_table(server)["head_offset_max_m"].notna().all()

    monkeypatch.setattr(api, "MAX_HEAD_LOG_BYTES", 72)
    choose_second_model(client)
    client.wait_for_screen("end")
    rows = read_table(server)
    assert rows["finished"].all()
    assert rows["head_offset_max_m"].notna().tolist() == [True, True, False]


def test_monitor_ratings_take_keys_and_clicks_and_show_labels_as_text(open_client, tmp_path):
    scales = {"sharpness": {"question": "How sharp?", "labels": ["<b>blurred</b>", "sharp"]}}
    ratings = {"baseline": ["sharpness", "comfort"]}
    directory = build_study(
        write_manifest(tmp_path), tmp_path / "study", conditions=["mono"], scales=scales, ratings=ratings
    )
    with StudyServer(directory, 0) as server:
        participant = enrol_participant(directory)
        submit_answers(server.port, participant, 2)
        client = open_client(server, participant, client_class=MonitorClient)
        client.wait_for_screen("rating")
        client.page.click("#choices button:text-is('<b>blurred</b>')")
        client.use_alternative_control("confirm")
        client.answer_rating("up", "down", "up")
        client.wait_for_screen("notice")
        assert read_table(server, build_rating_table)["value"].tolist() == [1, 4]
