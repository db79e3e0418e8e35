"""Rating scales: their design settings, schedule and export, and the scoring of the SSQ."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from study_materials import build_study, enrol_participant, make_answer, record_session, write_manifest

from stereosplat.errors import InputError
from stereosplat.study.database import StudyDatabase
from stereosplat.study.design import DEFAULT_CONSENT, StudyDesign
from stereosplat.study.participant import AnswerConflictError
from stereosplat.study.ratings import SSQ_SYMPTOMS, compute_ssq_scores
from stereosplat.study.schedule import build_schedule
from stereosplat.study.tables import build_rating_table, build_response_table

PRESENCE = {"presence": {"question": "Did you feel there?", "labels": ["Not at all", "Somewhat", "Fully"]}}


@given(st.lists(st.integers(0, 3), min_size=16, max_size=16))
def test_ssq_scores_follow_the_published_item_numbers(values):
    nausea, oculomotor, disorientation = (
        sum(values[number - 1] for number in numbers)
        for numbers in [(1, 6, 7, 8, 9, 15, 16), (1, 2, 3, 4, 5, 9, 11), (5, 8, 10, 11, 12, 13, 14)]
    )
    expected = [9.54 * nausea, 7.58 * oculomotor, 13.92 * disorientation, 3.74 * (nausea + oculomotor + disorientation)]
    assert list(compute_ssq_scores(dict(zip(SSQ_SYMPTOMS, values))).values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ratings": {"trial": ["confort"]}}, "rating scale.*'confort'"),
        ({"ratings": {"after": ["comfort"]}}, "ratings.after"),
        ({"ratings": {"trial": ["ssq", "ssq"]}}, "listed twice"),
        ({"scales": {"ssq_total": PRESENCE["presence"]}}, "reserved"),
        ({"scales": {"presence": {"question": "There?", "labels": ["Yes"]}}}, "scales.presence.labels"),
        ({"scales": PRESENCE}, "presence is not listed under `ratings`"),
    ],
)
def test_invalid_rating_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        StudyDesign.from_dict(settings)


def test_scale_that_names_an_option_is_rejected(tmp_path):
    scales = {"guess": {"question": "Which was it?", "labels": ["Nightingale", "Other"]}}
    with pytest.raises(InputError, match="names the option nightingale"):
        build_study(write_manifest(tmp_path, 1, 1), tmp_path / "study", scales=scales, ratings={"trial": "guess"})


def test_consent_states_what_else_is_recorded():
    assert StudyDesign().full_consent == DEFAULT_CONSENT
    consent = StudyDesign(consent="Approved text.", conditions=["free"], ratings={"session": ["ssq"]}).full_consent
    assert consent.startswith("Approved text.\n\n")
    assert "your head" in consent
    assert "symptoms" in consent


def test_ratings_leave_the_other_steps_unchanged(bundle):
    design = bundle.design.model_copy(update={"ratings": {"baseline": ["ssq"], "trial": ["comfort"]}})
    steps = build_schedule(bundle.model_copy(update={"design": design}), "stereo", 0, 1)
    assert [step for step in steps[1:] if step.kind != "rating"] == build_schedule(bundle, "stereo", 0, 1)[1:]
    assert sum(step.kind == "rating" for step in steps) == 16 + 28


def test_export_has_each_rating_with_its_trial_and_scores_only_complete_questionnaires(tmp_path):
    ratings = {"baseline": "ssq", "trial": "confidence", "block": "presence", "session": "ssq"}
    directory = build_study(
        write_manifest(tmp_path, 1, 2), tmp_path / "study", assignment="within", ratings=ratings, scales=PRESENCE
    )
    participant = enrol_participant(directory)
    with pytest.raises(AnswerConflictError, match="choice must be under 4"):
        record_session(directory, participant, get_answer=lambda step: make_answer(step, 4 * (step.kind == "rating")))

    def get_answer(step):
        choice_by_time = {"session": 3, "block": step.condition == "mono", "trial": step.truth.get("trial")}
        return make_answer(step, int(choice_by_time.get(step.truth.get("when"), 0)))

    record_session(directory, participant, get_answer=get_answer)
    with closing(StudyDatabase(directory)) as database:
        table = build_rating_table(database)
        responses = build_response_table(database)
        answers = database.get_participants()[participant.token].answers
        del answers[max(answers)]
        incomplete = build_rating_table(database)

    scores = table[table["item"].fillna("") == ""].set_index("when")
    columns = ["condition", "trial", "scene", "view", "option_a", "chosen"]
    assert scores.loc["trial", columns].to_numpy().tolist() == responses[columns].to_numpy().tolist()
    assert scores.loc["trial", "value"].tolist() == [2, 3, 2, 3]
    assert scores.loc["block", ["condition", "value", "maximum"]].to_numpy().tolist() == [
        ["stereo", 1, 3],
        ["mono", 2, 3],
    ]
    assert scores.loc["baseline", "value"].tolist() == [0] * 4
    assert scores.loc["session", "value"].tolist() == [200.34, 159.18, 292.32, 235.62]
    assert set(scores.loc["session", "condition"]) == {"all"}
    assert incomplete.loc[incomplete["when"] == "session", "rating"].tolist() == ["ssq"] * 15
    assert not incomplete["finished"].any()
