"""Schemas of the request bodies that the study's server accepts. Answers are stored under these field names."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StringConstraints

from stereosplat.study.design import Condition, FrozenModel

Milliseconds = Annotated[float, Field(ge=0, le=1e9)]
BoundedInt = Annotated[int, Field(ge=0, le=1_000_000)]
SingleLine = Annotated[str, StringConstraints(strip_whitespace=True, max_length=400, pattern=r"^[^\x00-\x1f]*$")]


class RequestBody(FrozenModel):
    model_config = ConfigDict(strict=True)


class ConsentAnswer(RequestBody):
    kind: Literal["consent"]
    agreed: bool


class DemographicsAnswer(RequestBody):
    kind: Literal["about"]
    age: Annotated[int, Field(ge=1, le=120)] | None = None
    gender: SingleLine | None = None
    graphics_background: bool | None = None


class NoticeAnswer(RequestBody):
    kind: Literal["notice"]


class DirectionAnswer(RequestBody):
    kind: Literal["direction"]
    direction: Literal["up", "right", "down", "left"]


class DisplayInfo(RequestBody):
    device: SingleLine  # the user agent
    display_width: BoundedInt  # device pixels of the window, or of the framebuffer of both eyes
    display_height: BoundedInt
    pixel_ratio: Annotated[float, Field(gt=0, le=100)] | None = None
    ipd_mm: Annotated[float, Field(ge=0, le=1000)] | None = None


class RatingAnswer(RequestBody):
    kind: Literal["rating"]
    choice: BoundedInt  # the index of the label
    response_ms: Milliseconds


class TrackingInfo(RequestBody):
    """Measurements of a trial of the `free` condition."""

    frame_counts: tuple[BoundedInt, BoundedInt]  # during each position's dwell time
    faded_ms: Milliseconds  # beyond the radius; it is not part of the dwell times


class TrialAnswer(RequestBody):
    kind: Literal["trial"]
    position: Annotated[int, Field(ge=0, le=1)]  # 0 is the stimulus shown first, or on the left
    picture: SingleLine  # the file that was displayed at `position`
    response_ms: Milliseconds
    toggles: BoundedInt
    dwell_ms: tuple[Milliseconds, Milliseconds]
    grey_ms: Milliseconds
    restarts: BoundedInt
    display: DisplayInfo
    tracking: TrackingInfo | None = Field(None, exclude_if=lambda tracking: tracking is None)


class AnswerRequest(RequestBody):
    step: BoundedInt
    answer: Annotated[
        ConsentAnswer | DemographicsAnswer | NoticeAnswer | DirectionAnswer | TrialAnswer | RatingAnswer,
        Field(discriminator="kind"),
    ]


class JoinRequest(RequestBody):
    code: Annotated[str, Field(max_length=40)]


class EnrolmentRequest(RequestBody):
    condition: Condition | None = None
    pilot: bool = False
    request_id: SingleLine | None = None  # idempotency key


class ScreenProblem(RequestBody):
    """A window or screen that is too small for the trials. Sizes are (width, height) in device pixels."""

    surface: Literal["window", "screen"]
    available_px: tuple[BoundedInt, BoundedInt]
    required_px: tuple[BoundedInt, BoundedInt]


class ScreenCheckRequest(RequestBody):
    problem: ScreenProblem | None


class WithdrawalRequest(RequestBody):
    participant: SingleLine
