"""The randomized, counterbalanced sequence of steps of one participant, generated at enrolment."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from stereosplat.study.bundle import CAPTION_PX, GAP_PX, Bundle, StudyItem, get_required_window_px
from stereosplat.study.design import Condition, RatingTime, StudyDesign

EYE_CHECK_ROUNDS = 3
_MAX_TRIALS_WITHOUT_BREAK = 7  # the paper's 28 trials had 3 breaks
# The paper's session of 28 trials took 30 minutes, of which 3 were breaks. The rest includes screening and tutorial.
_PAPER_MINUTES_PER_TRIAL = (30 - 3) / 28
_ASSUMED_MINUTES_PER_RATING = 5 / 60


@dataclass(frozen=True)
class Step:
    """One screen that takes one answer. answers.sqlite stores these field names, and the keys of both dicts.

    Attributes:
        stage: The name of a run of consecutive steps. The browser receives one stage at a time.
        kind: The `kind` of the expected answer.
        show: The presentation parameters, which are sent to the browser.
        condition: None for consent and demographics.
        truth: The correct answer, or the identity of the stimuli or scale. It is never sent to the browser.
    """

    stage: str
    kind: str
    show: dict[str, Any] = field(default_factory=dict)
    condition: Condition | None = None
    truth: dict[str, Any] = field(default_factory=dict)

    @property
    def is_main_trial(self) -> bool:
        """True for a trial that is not a practice trial."""
        return self.kind == "trial" and "trial" in self.truth


@dataclass(frozen=True)
class Trial:
    item: StudyItem
    options: tuple[str, ...]  # in presentation order, or from left to right


def build_schedule(bundle: Bundle, condition: Condition | None, slot: int, participant_seed: int) -> list[Step]:
    """Return every step of one participant, including eye-check rounds that may be skipped.

    Args:
        bundle: The study.
        condition: The assigned condition, or None in a within-participants design.
        slot: The index in the counterbalancing scheme. A replacement reuses the slot of an excluded participant.
        participant_seed: Seeds the shuffling, together with the design's seed.
    """
    design = bundle.design
    orders = [(condition,)] if condition else list(itertools.permutations(design.conditions))
    slot, order_index = divmod(slot, len(orders))
    conditions = orders[order_index]
    rng = np.random.default_rng([design.seed, 0, participant_seed])
    steps = [Step("consent", "consent", {"text": design.full_consent})]
    if design.demographics:
        steps.append(Step("about", "about"))
    steps += _build_ratings(design, conditions[0], "baseline")
    for block_condition in conditions:
        if block_condition != "mono":
            steps += _build_eye_check(bundle, block_condition, rng)
            if not any(step.stage == "stereogram" for step in steps):
                steps += _build_stereogram_test(bundle, block_condition, rng)
        steps += _build_trial_block(bundle, block_condition, order_trials(bundle, slot, rng))
        steps += _build_ratings(design, block_condition, "block")
        if block_condition != conditions[-1]:
            steps.append(_build_notice("trials", block_condition, "part"))
    return steps + _build_ratings(design, conditions[-1], "session")


def order_trials(bundle: Bundle, slot: int, rng: np.random.Generator) -> list[Trial]:
    """Return the trials of one condition, blocked by scene, with scenes and the trials within them shuffled.

    Each option of a pair is first in half of a scene's trials. Slots 2k and 2k + 1 get each trial in opposite orders.
    """
    pairs = list(itertools.combinations(bundle.design.options or [], 2))
    slot_pair_rng = np.random.default_rng([bundle.design.seed, 1, slot // 2])
    pair_counts: Counter[tuple[str, str]] = Counter()
    blocks = []
    for _, indexed_items in itertools.groupby(enumerate(bundle.items), lambda indexed: indexed[1].scene):
        block = []
        for index, item in _shuffle_copy(list(indexed_items), slot_pair_rng):
            for pair in pairs if bundle.design.pairs == "all" else [pairs[(index + slot // 2) % len(pairs)]]:
                pair_counts[pair] += 1
                is_reversed = (pair_counts[pair] + slot) % 2
                block.append(Trial(item, pair[::-1] if is_reversed else pair))
        blocks.append(_shuffle_copy(block, rng))
    return [trial for block in _shuffle_copy(blocks, rng) for trial in block]


def compute_default_break_count(design: StudyDesign, view_count: int) -> int:
    """Return the fewest breaks per condition that leave at most _MAX_TRIALS_WITHOUT_BREAK trials between two."""
    pair_count = math.comb(len(design.options or []), 2) if design.pairs == "all" else 1
    return (view_count * pair_count - 1) // _MAX_TRIALS_WITHOUT_BREAK


def preview(bundle: Bundle, participants: int) -> pd.DataFrame:
    """Return one row per main trial of the first `participants` participants.

    In a between-participants design, all are assigned to the first condition.
    """
    rows = [
        {"participant": slot + 1, "condition": step.condition, **step.truth}
        for slot in range(participants)
        for step in _build_example_schedule(bundle, slot)
        if step.is_main_trial
    ]
    return pd.DataFrame(rows)


def describe_session(bundle: Bundle) -> str:
    """Return a summary of the design, the length of a session and the required monitor size."""
    design = bundle.design
    description = (
        f"{' against '.join(design.options or [])}; {', '.join(design.conditions)}, {design.assignment} participants. "
        f"{_describe_length(bundle)}"
    )
    return "\n".join(filter(None, [description, describe_monitor_requirement(bundle)]))


def _describe_length(bundle: Bundle) -> str:
    steps = _build_example_schedule(bundle, 0)
    trial_count = sum(step.is_main_trial for step in steps)
    break_durations_ms = [step.show["wait_ms"] for step in steps if "wait_ms" in step.show]
    rating_count = sum(step.kind == "rating" for step in steps)
    minutes = trial_count * _PAPER_MINUTES_PER_TRIAL + sum(break_durations_ms) / 60_000
    minutes += rating_count * _ASSUMED_MINUTES_PER_RATING
    return (
        f"A session has {trial_count} trials, about {minutes:.0f} minutes at the paper's pace, "
        f"with {len(break_durations_ms) or 'no'} break{'s' * (len(break_durations_ms) != 1)}"
        f"{f' and {rating_count} rating questions' if rating_count else ''}."
    )


def describe_design(bundle: Bundle) -> str:
    """Return what the study compares and what a participant does, in full sentences."""
    design = bundle.design
    return (
        f"The study compares {', '.join(design.options or [])} on {len(bundle.items)} views of "
        f"{', '.join(design.scenes or [])}, with the conditions ({', '.join(design.conditions)}) assigned "
        f"{design.assignment} participants. {_describe_length(bundle)}"
    )


def describe_monitor_requirement(bundle: Bundle) -> str:
    """Return a sentence for the operator, or "" if the study uses no monitor."""
    if "mono" not in bundle.design.conditions:
        return ""
    width, height = get_monitor_requirement(bundle)["window_px"]
    return f"The monitor must have at least {width} x {height} device pixels."


def get_monitor_requirement(bundle: Bundle) -> dict[str, Any]:
    """Return the window size that fits every monitor trial, and the layout's dimensions, in device pixels."""
    sizes = [get_required_window_px(item.panel, item.layout) for item in bundle.items + _get_practice_items(bundle)]
    return {"window_px": np.max(sizes, axis=0).tolist(), "gap_px": GAP_PX, "caption_px": CAPTION_PX}


def _build_example_schedule(bundle: Bundle, slot: int) -> list[Step]:
    condition = bundle.design.conditions[0] if bundle.design.assignment == "between" else None
    return build_schedule(bundle, condition, slot, slot + 1)


def _get_practice_items(bundle: Bundle) -> list[StudyItem]:
    """Return two practice items for the monitor, which cover the layouts of the main trials."""
    layouts = sorted(item.layout for item in bundle.items)
    return [bundle.practice.model_copy(update={"layout": layout}) for layout in (layouts[0], layouts[-1])]


def _shuffle_copy[T](values: list[T], rng: np.random.Generator) -> list[T]:
    return [values[index] for index in rng.permutation(len(values))]


def _build_notice(stage: str, condition: Condition, name: str, **parameters: Any) -> Step:
    return Step(stage, "notice", {"notice": name, **parameters}, condition)


def _build_ratings(design: StudyDesign, condition: Condition, when: RatingTime, trial: int | None = None) -> list[Step]:
    """Return the ratings that are asked at `when`. `trial` is the number of the trial that they follow, if any."""
    return [
        Step(
            "baseline" if when == "baseline" else "trials",
            "rating",
            {"question": item.question, "prompt": item.prompt, "labels": item.labels},
            condition,
            {"when": when, "rating": item.rating, "item": item.item, "minimum": item.minimum, "trial": trial},
        )
        for item in design.list_rating_items(when)
    ]


def _build_direction_step(
    bundle: Bundle, stage: str, condition: Condition, prompt: str, filename: str, correct_direction: str
) -> Step:
    show = {"prompt": prompt, "pictures": [filename], "halves": True, "panel": bundle.check_panel.model_dump()}
    return Step(stage, "direction", show, condition, {"direction": correct_direction})


def _build_eye_check(bundle: Bundle, condition: Condition, rng: np.random.Generator) -> list[Step]:
    steps = []
    for round_index in range(EYE_CHECK_ROUNDS):
        stage = f"eyes {round_index + 1}"
        steps.append(_build_notice(stage, condition, "eyes again" if round_index else "eyes"))
        for eye in ("left", "left", "right", "right"):
            left, right = _shuffle_copy(list(bundle.arrows), rng)[:2]
            direction = left if eye == "left" else right
            steps.append(_build_direction_step(bundle, stage, condition, eye, bundle.arrows[left][right], direction))
    return steps


def _build_stereogram_test(bundle: Bundle, condition: Condition, rng: np.random.Generator) -> list[Step]:
    steps = [_build_notice("stereogram", condition, "stereogram")]
    for filename_by_direction in bundle.stereograms:
        direction, filename = _shuffle_copy(list(filename_by_direction.items()), rng)[0]
        steps.append(_build_direction_step(bundle, "stereogram", condition, "disc", filename, direction))
    return steps


def _build_trial_block(bundle: Bundle, condition: Condition, trials: list[Trial]) -> list[Step]:
    """Return the tutorial, the two practice trials, and the main trials with their breaks."""
    design = bundle.design
    practice_items = _get_practice_items(bundle) if condition == "mono" else [bundle.practice] * 2
    steps = [_build_notice("trials", condition, "tutorial", layouts=[item.layout for item in practice_items])]
    for item, options in zip(practice_items, itertools.permutations(bundle.practice.options)):
        show = _get_presentation(design, condition, Trial(item, options), design.trial_grey_s, "Practice")
        steps.append(Step("trials", "trial", show, condition))
    steps.append(_build_notice("trials", condition, "start", trials=len(trials)))

    part_count = (design.breaks or 0) + 1
    break_indices = {len(trials) * part // part_count for part in range(1, part_count)} - {0}
    for index, trial in enumerate(trials):
        if index in break_indices:
            steps.append(_build_notice("trials", condition, "break", wait_ms=1000 * design.break_s))
        continues_scene = index > 0 and index not in break_indices and trials[index - 1].item.scene == trial.item.scene
        grey_s = design.trial_grey_s if continues_scene else design.scene_grey_s
        show = _get_presentation(design, condition, trial, grey_s, f"{index + 1} of {len(trials)}")
        truth = {"scene": trial.item.scene, "view": trial.item.view, "trial": index + 1}
        truth |= dict(zip(("option_a", "option_b"), trial.options))
        if condition == "free":
            truth["min_fps"] = design.free.min_fps
        steps.append(Step("trials", "trial", show, condition, truth))
        steps += _build_ratings(design, condition, "trial", index + 1)
    return steps


def _get_presentation(
    design: StudyDesign, condition: Condition, trial: Trial, grey_s: float, label: str
) -> dict[str, Any]:
    stimuli = [trial.item.options[option] for option in trial.options]
    geometry: dict[str, Any]
    if condition == "free":
        geometry = {"start_pose": trial.item.start_pose, "radius_m": design.free.radius_m}
    else:  # with `halves`, each file is a side-by-side pair
        geometry = {"halves": condition == "stereo", "panel": trial.item.panel.model_dump()}
    return {
        "question": design.get_question(condition),
        "pictures": [stimulus.get_file_name(condition) for stimulus in stimuli],
        **geometry,
        "layout": trial.item.layout if condition == "mono" else "toggled",
        "grey_ms": 1000 * grey_s,
        "min_view_ms": 1000 * design.min_view_s,
        "label": label,
    }
