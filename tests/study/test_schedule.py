"""Schedules, and a participant's progress through one."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from study_materials import OPTIONS, list_passing_steps, make_answer

from stereosplat.study.design import StudyDesign
from stereosplat.study.participant import Participant
from stereosplat.study.patterns import guessing_passes
from stereosplat.study.schedule import build_schedule, compute_default_break_count, describe_session, order_trials


def update_bundle(bundle, items=None, **design):
    return bundle.model_copy(update={"design": bundle.design.model_copy(update=design), "items": items or bundle.items})


def make_participant(bundle, condition, slot=0, seed=1):
    return Participant(1, "", False, condition, slot, "", "", build_schedule(bundle, condition, slot, seed))


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ({}, "28 trials, about 30 minutes"),  # the paper's session
        ({"assignment": "within"}, "56 trials, about 60 minutes"),
        ({"assignment": "within", "conditions": ["stereo", "mono", "biocular"]}, "84 trials, about 90 minutes"),
        ({"breaks": 2, "break_s": 600}, "28 trials, about 47 minutes"),
    ],
)
def test_description_gives_the_length_of_the_whole_session(bundle, design, expected):
    assert expected in describe_session(update_bundle(bundle, **design))


@pytest.mark.parametrize(
    ("view_count", "option_count", "pairs", "expected"),
    [(6, 2, "all", 0), (7, 2, "all", 0), (8, 2, "all", 1), (28, 2, "all", 3), (28, 3, "all", 11), (28, 3, "one", 3)],
)
def test_default_break_count_follows_the_number_of_trials(view_count, option_count, pairs, expected):
    design = StudyDesign(options=OPTIONS[:option_count], pairs=pairs)
    assert compute_default_break_count(design, view_count) == expected


def test_default_schedule_follows_the_papers_procedure(bundle):
    steps = build_schedule(bundle, "stereo", 0, 1)
    stages = [stage for stage, _ in itertools.groupby(step.stage for step in steps)]
    assert stages == ["consent", "about", "eyes 1", "eyes 2", "eyes 3", "stereogram", "trials"]
    main_steps = steps[[step.is_main_trial for step in steps].index(True) :]
    breaks = {index: step.show["wait_ms"] for index, step in enumerate(main_steps) if step.kind == "notice"}
    assert breaks == {7: 60_000, 15: 60_000, 23: 60_000}
    trials = [step for step in main_steps if step.kind == "trial"]
    assert [step.show["grey_ms"] for step in trials] == [
        500 if index % 4 and index % 7 else 1500 for index in range(28)
    ]
    assert {step.show["question"] for step in trials} == {"Which stereo pair looks more realistic?"}
    assert build_schedule(bundle, "mono", 0, 1)[-1].show["question"] == "Which image looks more realistic?"


def test_biocular_condition_has_the_same_screening_as_stereo(bundle):
    stereo_steps, biocular_steps = (
        [replace(step, condition=None) for step in build_schedule(bundle, condition, 0, 1) if step.stage != "trials"]
        for condition in ("stereo", "biocular")
    )
    assert biocular_steps == stereo_steps


def test_schedule_is_determined_by_the_seed_and_shuffled_uniformly(bundle):
    steps = build_schedule(bundle, "stereo", 0, 1)
    assert steps == build_schedule(bundle, "stereo", 0, 1)
    assert steps != build_schedule(update_bundle(bundle, seed=1), "stereo", 0, 1)
    first_items = [order_trials(bundle, 0, np.random.default_rng(seed))[0].item for seed in range(700)]
    first_item_counts = Counter((item.scene, item.view) for item in first_items)
    assert len(first_item_counts) == 28
    assert max(first_item_counts.values()) < 45  # the expectation is 25


@given(st.integers(1, 7), st.integers(1, 4), st.integers(2, 4), st.sampled_from(["all", "one"]), st.integers(0, 99))
def test_presentation_order_is_counterbalanced(bundle, scene_count, view_count, option_count, pairs, seed):
    items = [item for item in bundle.items if int(item.scene[-1]) < scene_count and int(item.view[-1]) < view_count]
    study = update_bundle(bundle, items, options=list("abcd"[:option_count]), pairs=pairs, seed=seed)
    pair_count = option_count * (option_count - 1) // 2
    presentation_counts = Counter()
    for slot in range(2 * pair_count):
        trials = order_trials(study, slot, np.random.default_rng(slot))
        assert len(trials) == len(items) * (pair_count if pairs == "all" else 1)
        assert len(list(itertools.groupby(trial.item.scene for trial in trials))) == scene_count
        for get_group in (lambda trial: trial.item.scene, lambda _: "whole session"):
            order_counts = Counter((get_group(trial), trial.options) for trial in trials)
            for (group, pair), count in order_counts.items():
                assert abs(count - order_counts[group, pair[::-1]]) <= 1
        presentation_counts.update((trial.item.scene, trial.item.view, trial.options) for trial in trials)
    assert len(presentation_counts) == len(items) * 2 * pair_count
    assert len(set(presentation_counts.values())) == 1


def test_within_design_uses_every_condition_order_and_shows_the_stereograms_once(bundle):
    study = update_bundle(bundle, conditions=["stereo", "mono", "biocular"], assignment="within")
    orders = set()
    for slot in range(6):
        participant = make_participant(study, None, slot, seed=slot)
        orders.add(tuple(step.condition for step in participant.steps if step.truth.get("trial") == 28))
        for index, step in list_passing_steps(participant):
            assert participant.pending_indices[0] == index
            participant.answers[index] = make_answer(step)
        assert participant.status == "finished"
        assert len(participant.grade_answers("stereogram")) == 8
        assert len(participant.grade_answers("eyes 1")) == 2 * 4
    assert orders == set(itertools.permutations(study.design.conditions))


def test_guessing_passes_the_stereograms_with_the_stated_probability(bundle):
    participant = make_participant(bundle, "stereo")
    steps = list_passing_steps(participant)
    participant.answers = {index: make_answer(step) for index, step in steps if step.stage != "trials"}
    directions = {index: step.truth["direction"] for index, step in steps if step.show.get("prompt") == "disc"}
    pass_probability = 0
    for grades in itertools.product([True, False], repeat=len(directions)):
        for (index, direction), is_correct in zip(directions.items(), grades):
            participant.answers[index] = {"direction": direction if is_correct else "incorrect"}
        if participant.status == "running":
            pass_probability += 0.25 ** grades.count(True) * 0.75 ** grades.count(False)
    assert pass_probability == guessing_passes() == pytest.approx(0.0042, abs=5e-5)


def test_consecutive_stereogram_directions_are_independent(bundle):
    transition_counts = Counter()
    for seed in range(200):
        steps = build_schedule(bundle, "stereo", 0, seed)
        directions = [step.truth["direction"] for step in steps if step.show.get("prompt") == "disc"]
        transition_counts.update(itertools.pairwise(directions))
    assert len(transition_counts) == 16
    assert max(transition_counts.values()) < 125  # the expectation is 87.5


def test_three_failed_eye_check_rounds_end_the_session(bundle):
    participant = make_participant(bundle, "stereo")
    while indices := participant.pending_indices:
        step = participant.steps[indices[0]]
        step = replace(step, truth={"direction": "incorrect"}) if step.truth else step
        participant.answers[indices[0]] = make_answer(step)
    assert participant.status == "failed the eye check"
    assert len(participant.answers) == 2 + 3 * 5
