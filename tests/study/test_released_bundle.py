"""Compatibility with the study bundles and answer databases that earlier releases wrote, in formats 1, 2 and 3."""

import json
import shutil
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pytest
from study_materials import build_study, enrol_participant, make_answer, send_request

from stereosplat.cli import main
from stereosplat.study.bundle import Bundle
from stereosplat.study.database import StudyDatabase
from stereosplat.study.server import StudyServer

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = FIXTURES / "e23c229_study/bundle/files"
MANIFEST = FIXTURES / "e23c229_study/sources/manifest.csv"


@pytest.fixture(params=["e23c229", "e1e0480", "96a2fae"])
def expected_directory(request):
    return FIXTURES / f"{request.param}_study/expected"


@pytest.fixture
def study_directory(expected_directory, tmp_path):
    shutil.copytree(FILES, tmp_path / "study/files")
    return shutil.copytree(expected_directory.with_name("bundle"), tmp_path / "study", dirs_exist_ok=True)


def export_rows(study_directory, path, *flags):
    assert main(["study", "export", str(study_directory), "--out", str(path), *flags]) == 0
    return pd.read_csv(path, dtype=str)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("responses", []),
        ("pwcmp", ["--format=pwcmp"]),
        ("participants", ["--format=participants"]),
        ("pilot", ["--pilot"]),
    ],
)
def test_export_replaces_the_released_export_with_the_same_rows(
    study_directory, expected_directory, tmp_path, name, flags
):
    path = shutil.copy(expected_directory / f"{name}.csv", tmp_path)
    expected = pd.read_csv(path, dtype=str)
    actual = export_rows(study_directory, path, *flags)
    pd.testing.assert_frame_equal(actual.iloc[:, : expected.shape[1]], expected)  # later releases append columns


def test_server_serves_every_file_and_resumes_the_unfinished_participant(study_directory, expected_directory, tmp_path):
    resume = json.loads((expected_directory / "resume.json").read_text())
    expected_steps = resume["reply"]["steps"]
    with StudyServer(study_directory, 0) as server:
        for name in server.bundle.files:
            assert send_request(server.port, f"/files/{name}") == (200, (FILES / name).read_bytes())

        token = send_request(server.port, "/api/join", body={"code": resume["code"]})[1]["token"]
        reply = send_request(server.port, "/api/steps", token)[1]
        assert reply == resume["reply"] | {"steps": [step | {"device": "monitor"} for step in expected_steps]}

        with closing(StudyDatabase(study_directory)) as database:
            participant = database.get_participants()[token]
        for index in (step["index"] for step in expected_steps):
            body = {"step": index, "answer": make_answer(participant.steps[index])}
            assert send_request(server.port, "/api/answer", token, body) == (200, {"saved": index})
    rows = export_rows(study_directory, tmp_path / "responses.csv")
    assert rows.groupby("participant").size().tolist() == [4, 4, 4]
    assert set(rows["finished"]) == {"True"}


def test_next_enrolment_gets_the_schedule_that_the_release_gave(study_directory, expected_directory):
    expected = json.loads((expected_directory / "next_participant.json").read_text())
    actual = asdict(enrol_participant(study_directory))
    assert {name: actual[name] for name in expected} == expected


def test_rebuild_without_participants_gets_the_current_break_count(study_directory):
    (study_directory / "answers.sqlite").unlink()
    assert Bundle.from_directory(study_directory).design.breaks == 3
    assert Bundle.from_directory(build_study(MANIFEST, study_directory)).design.breaks == 0


def test_rebuild_from_the_same_sources_keeps_the_bundle(study_directory):
    expected = (study_directory / "study.json").read_bytes()
    build_study(MANIFEST, study_directory)
    assert (study_directory / "study.json").read_bytes() == expected
