"""The `free` condition: its bundle, and the storage, export and erasure of head logs."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation
from study_materials import (
    OPTIONS,
    build_study,
    count_steps_before_first_trial,
    enrol_participant,
    make_answer,
    send_request,
    submit_answers,
    write_manifest,
    write_model_runs,
)

from stereosplat.cli import main
from stereosplat.errors import InputError
from stereosplat.gaussians.spz import read_spz
from stereosplat.io.text import format_csv
from stereosplat.plots.study import head_motion
from stereosplat.study.bundle import Bundle, compute_sha256
from stereosplat.study.database import StudyDatabase
from stereosplat.study.export import export_table
from stereosplat.study.head_paths import MAX_HEAD_LOG_FRAMES, build_head_path, read_head_paths, summarize_head_path
from stereosplat.study.server import StudyServer
from stereosplat.study.simulation import simulate_head_paths, simulate_ratings
from stereosplat.study.withdrawal import validate_erased

DESIGN = {"conditions": ["free"], "views_per_scene": 2, "free": {"max_gaussians": 250, "sh_degree": 1}}
MARKER_M = 0.123456


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return write_model_runs(tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="module")
def free_directory(runs_directory, tmp_path_factory):
    return build_study(
        runs_directory, tmp_path_factory.mktemp("free") / "study", **DESIGN, ratings={"block": "comfort"}
    )


@pytest.fixture
def server(free_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with StudyServer(shutil.copytree(free_directory, tmp_path / "data/studies/mine"), 0) as server:
        yield server


def make_samples(frame_count=5, x_m=0.1):
    """Return the head log of a trial of `make_answer`."""
    samples = np.zeros((frame_count, 9), "<f4")
    samples[:, 0] = np.linspace(0, 2000, frame_count)
    samples[1:, 2] = x_m
    samples[:, 8] = 1
    return samples


def send_head_log(server, participant, samples, trial_index=0):
    index = [index for index, step in enumerate(participant.steps) if step.is_main_trial][trial_index]
    return send_request(server.port, f"/api/head-log/{index}", participant.token, samples.tobytes())[0]


def test_models_are_named_by_hash_and_share_a_recorded_budget_and_encoding(free_directory):
    bundle = Bundle.from_directory(free_directory)
    table = bundle.build_model_table()
    assert table[["option", "source_gaussian_count", "gaussian_count"]].to_numpy().tolist() == [
        [OPTIONS[0], 200, 200],
        [OPTIONS[1], 300, 250],
    ]
    assert table[["encoding", "max_gaussians", "sh_degree"]].drop_duplicates().to_numpy().tolist() == [
        ["SPZ 3", 250, 1]
    ]
    for stimulus in bundle.items[0].options.values():
        path = free_directory / "files" / stimulus.model
        assert path.name == f"{compute_sha256(path.read_bytes())[:32]}.spz"
        assert read_spz(path)["sh_rest"].shape == (stimulus.encoding.gaussian_count, 3, 3)


def test_changed_model_or_budget_is_another_study(runs_directory, free_directory, tmp_path):
    runs_directory = shutil.copytree(runs_directory, tmp_path / "runs")
    directory = shutil.copytree(free_directory, tmp_path / "study")
    enrol_participant(directory)
    design = DESIGN | {"ratings": {"block": "comfort"}}
    build_study(runs_directory, directory, **design)
    with pytest.raises(InputError, match="has participants"):
        build_study(runs_directory, directory, **design | {"free": {}})
    shutil.copy(*(runs_directory / f"scene0/{option}/point_cloud.ply" for option in OPTIONS[:2]))
    with pytest.raises(InputError, match="has participants"):
        build_study(runs_directory, directory, **design)


def test_sources_without_a_model_or_with_different_scales_are_rejected(runs_directory, tmp_path):
    with pytest.raises(InputError, match="no model for nightingale"):
        build_study(write_manifest(tmp_path, 1, 1), tmp_path / "study", **DESIGN)
    record_path = shutil.copytree(runs_directory, tmp_path / "runs") / f"scene0/{OPTIONS[0]}/run.json"
    record_path.write_text(record_path.read_text().replace('"metres_per_unit": 0.5', '"metres_per_unit": 0.6'))
    with pytest.raises(InputError, match=r"metres_per_unit 0\.6"):
        build_study(tmp_path / "runs", tmp_path / "study", **DESIGN)


def test_head_log_is_stored_only_for_its_recorded_answer_and_a_refusal_keeps_that(server, tmp_path):
    participant = enrol_participant(server.directory)
    assert send_head_log(server, participant, make_samples()) == 409
    submit_answers(server.port, participant)
    assert send_head_log(server, participant, make_samples(MAX_HEAD_LOG_FRAMES + 1)) == 413
    assert send_head_log(server, participant, make_samples()[:-1]) == 409  # the duration of another answer
    for samples in (make_samples().ravel()[:-1], make_samples(x_m=np.nan), make_samples()[::-1], 2 * make_samples()):
        assert send_head_log(server, participant, samples) == 400
    for samples in (make_samples(MAX_HEAD_LOG_FRAMES), make_samples(x_m=0.3)):  # the first is kept
        assert send_head_log(server, participant, samples, trial_index=1) == 200
    rows = export_table(server.directory, tmp_path / "rows.csv")
    assert rows["head_offset_max_m"].fillna(-1).tolist() == [-1, 0.1]


def test_trial_is_flagged_if_either_model_is_under_min_fps(server, capsys):
    participant = enrol_participant(server.directory)
    submit_answers(server.port, participant, count_steps_before_first_trial(participant))
    trials = [(index, step) for index, step in enumerate(participant.steps) if step.is_main_trial]
    for (index, step), frame_counts in zip(trials, [[59, 72], [65, 71]]):
        for tracking, expected_status in [(None, 409), ({"frame_counts": frame_counts, "faded_ms": 0}, 200)]:
            body = {"step": index, "answer": make_answer(step) | {"tracking": tracking}}
            assert send_request(server.port, "/api/answer", participant.token, body)[0] == expected_status
    assert main(["study", "export", str(server.directory)]) == 0
    rows = pd.read_csv("data/responses/mine.csv")
    assert rows[["fps_a", "fps_b", "low_frame_rate"]].to_numpy().tolist() == [[65.6, 65.5, False], [72.2, 64.5, True]]
    assert re.search(r"low_frame_rate=True: 1\n.*without a head path: 2", capsys.readouterr().out)
    overview = send_request(server.port, "/api/operator", server.operator_key)[1]
    assert overview["participants"][0]["low_frame_rate_trials"] == 1


def test_withdrawal_erases_head_paths_and_ratings_everywhere(server, tmp_path):
    withdrawn, kept = (enrol_participant(server.directory) for _ in range(2))
    for participant, x_m in [(withdrawn, MARKER_M), (kept, 0.1)]:
        submit_answers(server.port, participant)
        assert send_head_log(server, participant, make_samples(500, x_m)) == 200
    assert main(["study", "export", str(server.directory)]) == 0
    assert main(["study", "export", str(server.directory), "--format=head_paths", "--out=other.csv"]) == 0
    paths = [*Path("data/responses").rglob("*.csv"), Path("other.csv")]
    assert [set(pd.read_csv(path)["participant"]) for path in paths] == [{withdrawn.name, kept.name}] * 4

    def is_marker_stored():
        return any(np.float32(MARKER_M).tobytes() in path.read_bytes() for path in server.directory.glob("answers.*"))

    assert is_marker_stored()
    assert main(["study", "withdraw", str(server.directory), withdrawn.name]) == 0
    assert send_head_log(server, withdrawn, make_samples(500, MARKER_M)) == 409  # from the browser's queue
    assert not is_marker_stored()
    assert [set(pd.read_csv(path)["participant"]) for path in paths] == [{kept.name}] * 4
    assert len(read_head_paths("data/responses")) == 500

    with closing(StudyDatabase(server.directory)) as database:
        validate_erased(database, Path("data/responses"))
        Path("data/responses/ratings/backup.csv").write_text(f"participant\n{withdrawn.name}\n")
        with pytest.raises(InputError, match=rf"backup\.csv holds data of {withdrawn.name}"):
            validate_erased(database, Path("data/responses"))


@pytest.mark.parametrize(
    ("directory", "format_name", "pilot"),
    [("", "ratings", False), ("ratings", "responses", False), ("head_paths", "head_paths", True)],
)
def test_analysed_directories_take_only_their_own_real_table(free_directory, tmp_path, directory, format_name, pilot):
    with pytest.raises(InputError, match="is analysed as real"):
        export_table(free_directory, tmp_path / "data/responses" / directory / "x.csv", format_name, pilot)


def test_head_path_has_opencv_axes_and_documented_signs():
    samples = make_samples(4).astype(float)
    samples[0, 2:5] = 0.1, 0.2, -0.3  # right, up and forward in WebXR
    forward = [0, 0, -1]
    rotations = [([1, 0, -1], forward), ([0, 1, -1], forward), ([1, 1, 0], [0, 1, 0])]
    samples[1:, 5:] = [Rotation.align_vectors(target, source)[0].as_quat() for target, source in rotations]
    path = build_head_path(samples, ("a", "b"))
    assert path.loc[0, ["x_m", "y_m", "z_m"]].tolist() == [0.1, -0.2, 0.3]
    assert np.allclose(path.loc[1:, ["yaw_deg", "pitch_deg", "roll_deg"]], 45 * np.eye(3))
    assert summarize_head_path(path.assign(yaw_deg=[0, 170, -170, -160]))["head_yaw_range_deg"] == 200


def test_simulations_are_labelled(tmp_path):
    trials = pd.DataFrame({"participant": "p", "condition": ["free", "mono"], "option_a": "a", "option_b": "b"})
    assert simulate_ratings(trials)["simulated"].all()
    assert read_head_paths(tmp_path) is None
    (tmp_path / "head_paths").mkdir()
    simulate_head_paths(trials).to_csv(tmp_path / "head_paths/simulated.csv", index=False)
    assert head_motion(read_head_paths(tmp_path)).get_suptitle() == "Simulated head motion"


@pytest.fixture
def head_path_table(tmp_path):
    (tmp_path / "head_paths").mkdir()
    trial = {"participant": "p", "scene": "-1", "view": "015", "condition": "free", "option_a": "a", "option_b": "b"}
    return simulate_head_paths(pd.DataFrame([trial])).head(5)


@pytest.mark.parametrize(
    "transform_text",
    [
        str,
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", ").replace("yaw_deg", "Yaw Deg "),
        lambda text: "\ufeff" + text + "," * 16 + "\n",
    ],
    ids=["exported", "decimal-comma", "tabs", "spaces-and-case", "bom-and-empty-row"],
)
def test_head_paths_saved_by_a_spreadsheet_keep_their_values(head_path_table, tmp_path, transform_text):
    (tmp_path / "head_paths/study.CSV").write_text(transform_text(format_csv(head_path_table.iloc[:, ::-1])))
    pd.testing.assert_frame_equal(read_head_paths(tmp_path), head_path_table, check_dtype=False)


@pytest.mark.parametrize(("name", "cell"), [("x_m", "inf"), ("x_m", ""), ("frame_ms", "n/a"), ("simulated", "")])
def test_invalid_head_path_cell_is_rejected_with_its_column_and_row(head_path_table, tmp_path, name, cell):
    table = head_path_table.astype(object)
    table.loc[2, name] = cell
    (tmp_path / "head_paths/study.csv").write_text(format_csv(table))
    with pytest.raises(InputError, match=rf"study\.csv \({name} is {repr(cell) if cell else 'empty'} in data row 3"):
        read_head_paths(tmp_path)
