"""A participant's state, derived from their schedule and their answers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from stereosplat.study.design import Condition
from stereosplat.study.messages import AnswerRequest, RatingAnswer, TrialAnswer
from stereosplat.study.patterns import STEREOGRAMS_TO_PASS
from stereosplat.study.schedule import EYE_CHECK_ROUNDS, Step

INCLUDED_STATUSES = "enrolled", "running", "finished"  # any other status frees the slot for a replacement
DEMOGRAPHIC_FIELDS = "age", "gender", "graphics_background"


class AnswerConflictError(Exception):
    """An answer is inconsistent with the participant's schedule or earlier answers."""


@dataclass
class Participant:
    number: int  # primary key
    name: str  # pseudonym, as exported
    pilot: bool
    condition: Condition | None  # None in a within-participants design
    slot: int  # index in the counterbalancing scheme
    code: str  # typed by the participant, in exchange for the token
    token: str
    steps: list[Step]  # empty after withdrawal
    answers: dict[int, dict[str, Any]] = field(default_factory=dict)  # by step index
    timestamps: dict[int, str] = field(default_factory=dict)  # ISO 8601 in UTC, by step index

    @property
    def status(self) -> str:
        return self._get_progress()[0]

    @property
    def pending_indices(self) -> list[int]:
        """The indices of the unanswered steps of the current stage. Empty once the session has ended."""
        return self._get_progress()[1]

    @property
    def demographics(self) -> dict[str, Any]:
        answer = next((answer for _, step, answer in self._iterate_answers() if step.kind == "about"), {})
        return {name: answer.get(name) for name in DEMOGRAPHIC_FIELDS}

    def grade_answers(self, stage: str, condition: Condition | None = None) -> list[bool]:
        """Return whether each answer of a screening stage is correct, in `condition` or else in all conditions."""
        return [
            answer["direction"] == step.truth["direction"]
            for _, step, answer in self._iterate_answers()
            if step.stage == stage and step.kind == "direction" and condition in (None, step.condition)
        ]

    def get_answered_trials(self) -> list[tuple[int, Step, dict[str, Any]]]:
        """Return (step index, step, answer) for each answered main trial."""
        return [(index, step, answer) for index, step, answer in self._iterate_answers() if step.is_main_trial]

    def get_answered_ratings(self) -> list[tuple[int, Step, dict[str, Any]]]:
        """Return (step index, step, answer) for each answered rating."""
        return [(index, step, answer) for index, step, answer in self._iterate_answers() if step.kind == "rating"]

    def validate_answer(self, request: AnswerRequest) -> None:
        """Raise AnswerConflictError unless `request` answers the next step, or repeats a recorded answer."""
        answer = request.answer
        if request.step in self.answers:
            if self.answers[request.step] != answer.model_dump(mode="json"):
                raise AnswerConflictError(f"Step {request.step} already has a different answer.")
            return
        if self.pending_indices[:1] != [request.step] or (step := self.steps[request.step]).kind != answer.kind:
            raise AnswerConflictError(f"Step {request.step} of kind {answer.kind} is not the participant's next step.")
        if isinstance(answer, RatingAnswer) and answer.choice >= len(step.show["labels"]):
            raise AnswerConflictError(f"The choice must be under {len(step.show['labels'])}, not {answer.choice}.")
        if isinstance(answer, TrialAnswer):
            if (answer.tracking is not None) != (step.condition == "free"):
                raise AnswerConflictError("The field `tracking` belongs to the trials of the condition free, only.")
            if answer.picture != step.show["pictures"][answer.position]:
                raise AnswerConflictError(f"The file in `picture` is not the one at position {answer.position}.")
            if min(answer.dwell_ms) < step.show["min_view_ms"]:
                raise AnswerConflictError(f"Each dwell_ms must be at least {step.show['min_view_ms']:g}.")

    def _get_progress(self) -> tuple[str, list[int]]:
        """Replay the answers stage by stage, and return the status and the pending step indices."""
        eye_checked_conditions = set()
        stages = itertools.groupby(enumerate(self.steps), lambda indexed: (indexed[1].condition, indexed[1].stage))
        for (condition, stage), indexed_steps in stages:
            is_eye_check = stage.startswith("eyes")
            if is_eye_check and condition in eye_checked_conditions:
                continue
            indices = [index for index, _ in indexed_steps]
            if pending_indices := [index for index in indices if index not in self.answers]:
                return "running" if self.answers else "enrolled", pending_indices
            if stage == "consent" and not self.answers[indices[0]]["agreed"]:
                return "declined", []
            if stage == "stereogram" and sum(self.grade_answers(stage)) < STEREOGRAMS_TO_PASS:
                return "screened out", []
            if is_eye_check and all(self.grade_answers(stage, condition)):
                eye_checked_conditions.add(condition)
            elif stage == f"eyes {EYE_CHECK_ROUNDS}":
                return "failed the eye check", []
        return "finished" if self.steps else "withdrawn", []

    def _iterate_answers(self) -> Iterator[tuple[int, Step, dict[str, Any]]]:
        return ((index, self.steps[index], answer) for index, answer in self.answers.items())
