"""The experimental design of a study, and its YAML file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from stereosplat.errors import InputError, validate_choices
from stereosplat.io.text import read_yaml
from stereosplat.study.ratings import BUILT_IN_SCALES, SSQ, RatingItem, list_ssq_items

Condition = Literal["stereo", "mono", "biocular", "free"]
RatingTime = Literal["baseline", "trial", "block", "session"]
PositiveCount = Annotated[int, Field(ge=1, le=1000, strict=True)]
Seconds = Annotated[float, Field(ge=0, le=3600, strict=True)]
Text = Annotated[str, Field(min_length=1, max_length=20_000)]
Line = Annotated[str, Field(min_length=1, max_length=70)]  # must fit one line in the headset
ScaleNames = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]

DEFAULT_QUESTIONS: dict[Condition, str] = {
    "stereo": "Which stereo pair looks more realistic?",
    "mono": "Which image looks more realistic?",
    "biocular": "Which image looks more realistic?",
    "free": "Which version looks more realistic?",
}
DEFAULT_CONSENT = """\
You will look at pairs of pictures, on a monitor or in a VR headset, and choose the more realistic of each pair.

A headset can cause eye strain, dizziness or nausea. You may pause or stop at any time, without giving a reason.

We record your choices, how long they take, the device you use and any optional details you give. They are stored \
under a number, without your name, and may be published in that form. Ask the researcher if you want them erased."""
# These are appended to any consent text, so that no data is recorded without notice.
_HEAD_PATH_NOTICE = """\
Where you can look around a scene in the headset, we also record the position and direction of your head in every \
frame. Such movements can be distinctive of a person. They are stored, and erased, with your choices."""
_RATING_NOTICE = "We also record your ratings{}. They are stored, and erased, with your choices."


class FrozenModel(BaseModel):
    """An immutable model that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class FreeSettings(FrozenModel):
    """The settings of the `free` condition, which apply to every option."""

    max_gaussians: Annotated[int, Field(ge=1, le=4_000_000, strict=True)] = 500_000  # Spark's budget for a Quest
    sh_degree: Annotated[int, Field(ge=0, le=3, strict=True)] = 3  # the maximum
    radius_m: Annotated[float, Field(ge=0.05, le=10, strict=True)] = 0.5
    min_fps: Annotated[float, Field(ge=0, le=72, strict=True)] = 65  # 90% of the 72 Hz that the page requests
    resolution_scale: Annotated[float, Field(ge=0.5, le=2, strict=True)] = 1  # of the browser's recommended size


class RatingScale(FrozenModel):
    """A user's rating scale. Its labels have the values 1, 2, ..."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    question: Line
    labels: Annotated[list[Line], Field(min_length=2, max_length=7)]


class StudyDesign(FrozenModel):
    """The design settings of docs/study.md, with the paper's values as defaults.

    `selection.resolve_design` fills in `options`, `scenes` and `strides` from the available sources, and
    `StudyPlan.from_sources` fills in `breaks` from the number of trials.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    conditions: Annotated[list[Condition], Field(min_length=1)] = ["stereo", "mono"]
    assignment: Literal["between", "within"] = "between"
    options: Annotated[list[str], Field(min_length=2)] | None = None
    pairs: Literal["all", "one"] = "all"  # option pairs per view and participant
    scenes: Annotated[list[str], Field(min_length=1)] | None = None
    strides: dict[str, PositiveCount] = {}
    views_per_scene: PositiveCount = 4
    views: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    rank_by: str | None = None
    rank: Literal["difference", "worst", "best"] = "difference"
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    trial_grey_s: Seconds = 0.5
    scene_grey_s: Seconds = 1.5
    breaks: Annotated[int, Field(ge=0, le=1000, strict=True)] | None = None  # per condition
    break_s: Seconds = 60
    min_view_s: Annotated[Seconds, Field(gt=0)] = 0.5  # minimum dwell time per stimulus
    monitor_px: tuple[Annotated[int, Field(ge=1024)], Annotated[int, Field(ge=600)]] = (2560, 1440)
    questions: dict[Condition, Line] = {}
    consent: Text = DEFAULT_CONSENT
    demographics: bool = True
    free: FreeSettings = FreeSettings()
    ratings: dict[RatingTime, ScaleNames] = {}
    scales: dict[Line, RatingScale] = {}

    @field_validator("conditions", "options", "scenes")
    @classmethod
    def _validate_unique(cls, names: list[str] | None) -> list[str] | None:
        if names and len(set(names)) < len(names):
            raise ValueError("a name is listed twice")
        return names

    @field_validator("ratings")
    @classmethod
    def _validate_unique_ratings(cls, ratings: dict[RatingTime, list[str]]) -> dict[RatingTime, list[str]]:
        return {when: names for when, names in ratings.items() if cls._validate_unique(names)}

    @field_validator("scales")
    @classmethod
    def _validate_scale_names(cls, scales: dict[str, RatingScale]) -> dict[str, RatingScale]:
        if any(name.lower().startswith(SSQ) for name in scales):
            raise ValueError(f"names that start with {SSQ} are reserved")
        return scales

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> Self:
        """Validate `settings`, raising an InputError that names the first invalid one."""
        validate_choices("design setting", settings, cls.model_fields)
        try:
            design = cls(**settings)
        except ValidationError as error:
            first_error = error.errors()[0]
            name = ".".join(map(str, first_error["loc"]))
            raise InputError(
                f"The design setting {name} cannot be {first_error['input']!r:.60} ({first_error['msg']}). "
                "docs/study.md lists the settings."
            ) from None
        rating_names = [name for names in design.ratings.values() for name in names]
        validate_choices("rating scale", rating_names, [*BUILT_IN_SCALES, SSQ, *design.scales])
        if unused := [name for name in design.scales if name not in rating_names]:
            raise InputError(f"The scale {unused[0]} is not listed under `ratings`. List it there, or remove it.")
        return design

    @property
    def shows_stereo_pairs(self) -> bool:
        return "stereo" in self.conditions

    @property
    def shows_on_axis_images(self) -> bool:
        return not {"mono", "biocular"}.isdisjoint(self.conditions)

    @property
    def shows_models(self) -> bool:
        return "free" in self.conditions

    @property
    def full_consent(self) -> str:
        """The consent text, followed by a notice of each further kind of data that the study records."""
        paragraphs = [self.consent]
        if self.shows_models:
            paragraphs.append(_HEAD_PATH_NOTICE)
        if self.ratings:
            has_ssq = any(SSQ in names for names in self.ratings.values())
            paragraphs.append(_RATING_NOTICE.format(", including symptoms such as nausea" if has_ssq else ""))
        return "\n\n".join(paragraphs)

    def list_rating_items(self, when: RatingTime) -> list[RatingItem]:
        scales = BUILT_IN_SCALES | {name: (scale.question, scale.labels) for name, scale in self.scales.items()}
        items = []
        for name in self.ratings.get(when, []):
            items += list_ssq_items() if name == SSQ else [RatingItem(name, *scales[name])]
        return items

    def get_question(self, condition: Condition) -> str:
        return (DEFAULT_QUESTIONS | self.questions)[condition]


def read_design(path: Path, overrides: dict[str, Any]) -> StudyDesign:
    """Read a design from a YAML file. `overrides` take precedence, but the file must be valid without them."""
    hint = "Write one `setting: value` per line, as in docs/study.md."
    settings = read_yaml(path, hint, decimal_only=True) or {}  # view names such as 007 must stay strings
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a mapping. {hint}")
    try:
        StudyDesign.from_dict(settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return StudyDesign.from_dict(settings | overrides)
