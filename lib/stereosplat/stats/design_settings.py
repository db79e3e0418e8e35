"""The settings of `stereosplat power`, from design files or a pilot's responses (docs/statistics.md, "Power")."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field, ValidationError

from stereosplat.errors import InputError, NotComputed, validate_choices
from stereosplat.io.text import read_yaml
from stereosplat.stats import exclusions, laplace
from stereosplat.stats.choices import find_requested_option, list_options
from stereosplat.stats.descriptives import count_cells
from stereosplat.stats.model import RANDOM_FACTORS, MixedModel, ModelFit, compute_degrees_of_freedom, fit_reliably
from stereosplat.stats.scaling import find_top_option
from stereosplat.stats.simulate import PAPER, Design, Truth
from stereosplat.study.design import FrozenModel, StudyDesign

Count = Annotated[int, Field(ge=2, strict=True)]
Logit = Annotated[float, Field(ge=-10, le=10, strict=True)]
StandardDeviation = Annotated[float, Field(ge=0, le=4, strict=True)]

_HINT = 'Write one `setting: value` per line, as under "Power" in docs/statistics.md.'
_MIN_PILOT_LEVEL_COUNT = 3


class DesignSettings(FrozenModel):
    """The sizes and true parameters of a study. Settings that a study's design also has mean the same here."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    conditions: Annotated[tuple[str, ...], Field(min_length=1)] = tuple(PAPER)
    assignment: Literal["between", "within"] = "between"
    options: Annotated[tuple[str, ...], Field(min_length=2, max_length=100)] = tuple(Design.options)
    pairs: Literal["all", "one"] = "all"
    participants: Count = Design.participants
    scenes: Count | Annotated[list[str], Field(min_length=2)] = Design.scenes
    views_per_scene: Annotated[int, Field(ge=1, le=1000, strict=True)] = Design.views
    logit: Logit | dict[str, Logit | dict[str, Logit]] | None = None  # by condition, by option, or by both
    sd_scene: StandardDeviation | dict[str, StandardDeviation] | None = None  # by condition
    sd_participant: StandardDeviation | dict[str, StandardDeviation] | None = None
    correlation: Annotated[float, Field(ge=0, le=1, strict=True)] = Design.correlation
    power: Annotated[float, Field(ge=0.5, le=0.99, strict=True)] = 0.8
    tests: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> DesignSettings:
        """Validate `settings`, raising an InputError that names the first invalid one."""
        try:
            return cls(**settings)
        except ValidationError as error:
            details = max(error.errors(), key=lambda details: not details["type"].endswith("_type"))
            raise InputError(
                f"The setting {details['loc'][0]} cannot be {details['input']!r:.60} ({details['msg']})."
            ) from None

    @property
    def assumed_names(self) -> list[str]:
        """The true parameters that are not stated, and so take the paper's estimates."""
        return [name for name in ("logit", "sd_scene", "sd_participant") if getattr(self, name) is None]

    def build_design(self) -> Design:
        """Raises InputError if a condition has no value of a true parameter, or a name is unknown."""
        truths = {
            condition: Truth(
                *(self._get_parameter(name, condition) for name in ("logit", "sd_scene", "sd_participant"))
            )
            for condition in self.conditions
        }
        scene_count = self.scenes if isinstance(self.scenes, int) else len(self.scenes)
        is_within = self.assignment == "within"
        sizes = self.participants, scene_count, self.views_per_scene
        return Design(*sizes, is_within, self.correlation, truths, self.options, self.pairs)

    def _get_parameter(self, name: str, condition: str) -> Any:
        value = getattr(self, name)
        if value is None:
            if name == "logit" and condition not in PAPER:
                raise InputError(
                    f"The paper has no estimate for the condition {condition}. State the expected preference with the "
                    "setting logit or with --logit: 0.85 is 70%, and 1.1 is 75%."
                )
            return getattr(PAPER.get(condition, PAPER["stereo"]), name)
        if not isinstance(value, dict):
            return value
        if name == "logit" and set(value).isdisjoint(self.conditions) and dict not in map(type, value.values()):
            return value
        validate_choices("condition", value, self.conditions)
        if condition not in value:
            raise InputError(f"The setting {name} has no value for the condition {condition}. Add one.")
        return value[condition]


def read_design_settings(path: Path) -> dict[str, Any]:
    """Return the settings of a YAML file. Those that only `study build` uses are validated and dropped."""
    settings = read_yaml(path, _HINT) or {}
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a mapping. {_HINT}")
    own_settings = {name: value for name, value in settings.items() if name in DesignSettings.model_fields}
    own_settings = {name: value for name, value in own_settings.items() if value is not None}
    try:
        validate_choices("setting", settings, DesignSettings.model_fields | StudyDesign.model_fields)
        StudyDesign.from_dict({name: settings[name] for name in settings.keys() - DesignSettings.model_fields.keys()})
        DesignSettings.from_dict(own_settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return own_settings


def estimate_settings(trials: pd.DataFrame, prefer: str = "") -> dict[str, Any]:
    """Return the settings of a study like the pilot `trials`, with its estimates as the true parameters.

    Each pair has the GLMM of `analyse`. Scores are fitted to the pairs' logits by weighted least squares, and the
    variances are corrected for small samples and pooled over pairs.

    Raises:
        InputError: A condition has too few scenes or participants, lacks an option, or has too few finite logits.
    """
    source = ", ".join(trials.get("file", pd.Series(["the pilot"])).unique())
    trials, _ = exclusions.split_excluded(trials, [exclusions.PILOT, exclusions.UNFINISHED])
    if trials.empty:
        raise InputError(f"Every trial of {source} is excluded, for a failed screening or a low frame rate.")
    options = list_options(trials)
    option = find_requested_option(trials, prefer) or find_top_option(count_cells(trials, options[0]))
    options.sort(key=lambda name: name != option)
    cells = count_cells(trials, option)
    truths = {}
    for condition, condition_cells in cells.groupby("condition", sort=False):
        try:
            truths[condition] = _estimate_truth(condition_cells, options)
        except NotComputed as reason:
            raise InputError(
                f"{source}, condition {condition}: {reason} Add responses, or state the true parameters in a design "
                'file, as under "Power" in docs/statistics.md.'
            ) from None

    sizes = cells.groupby("condition").agg(participants=("participant", "nunique"), scenes=("scene", "nunique"))
    trials_per_scene = cells.groupby(["condition", "participant", "scene"])["n"].sum().mean()
    views = trials_per_scene / (len(options) * (len(options) - 1) / 2)
    has_all_pairs = round(views) >= 1 and abs(views / round(views) - 1) < 0.1
    is_within = cells.groupby("participant")["condition"].nunique().gt(1).mean() > 0.5
    return {
        "conditions": list(truths),
        "assignment": "within" if is_within else "between",
        "options": options,
        "pairs": "all" if has_all_pairs or len(options) == 2 else "one",
        "participants": round(sizes["participants"].mean()),
        "scenes": round(sizes["scenes"].mean()),
        "views_per_scene": round(views if has_all_pairs else trials_per_scene),
        **{name: {key: getattr(truth, name) for key, truth in truths.items()} for name in vars(PAPER["stereo"])},
        **_estimate_correlation(cells[cells["option"] == option], truths),
    }


def _estimate_truth(cells: pd.DataFrame, options: list[str]) -> Truth:
    for factor in RANDOM_FACTORS:
        if (level_count := cells[factor].nunique()) < _MIN_PILOT_LEVEL_COUNT:
            raise NotComputed(
                f"The variance between {factor}s needs at least {_MIN_PILOT_LEVEL_COUNT}, and there are {level_count}."
            )
    rows = []
    for pair, pair_cells in cells.groupby(["option", "comparator"]):
        with suppress(NotComputed):
            fit, variances = _fit_variances(pair_cells)
            contrast = (np.array(options) == pair[0]).astype(float) - (np.array(options) == pair[1])
            rows.append([pair_cells["n"].sum(), variances["scene"], variances["participant"], fit.logit, *contrast])
    trial_counts, scene_variances, participant_variances, logits, *contrasts = np.reshape(
        rows, (-1, len(options) + 4)
    ).T
    weights = np.sqrt(trial_counts)
    scores, _, rank, _ = np.linalg.lstsq((contrasts[:-1] * weights).T, logits * weights)
    if rank < len(options) - 1:
        raise NotComputed("The pairs that have a finite logit do not connect all options.")
    sd_scene, sd_participant = np.sqrt(np.average([scene_variances, participant_variances], 1, trial_counts))
    logit = dict(zip(options, [*scores.round(3).tolist(), 0.0]))
    return Truth(logit, round(float(sd_scene), 3), round(float(sd_participant), 3))


def _estimate_correlation(cells: pd.DataFrame, truths: dict[str, Truth]) -> dict[str, float]:
    """Return the correlation that reproduces the variance of scenes' differences between conditions, if it has one."""
    covariances = []
    products = []
    for conditions in itertools.combinations(truths, 2):
        first, second = (truths[condition].sd_scene for condition in conditions)
        for _, pair_cells in cells[cells["condition"].isin(conditions)].groupby("comparator"):
            with suppress(NotComputed, KeyError):  # the term exists only if the conditions have the same scenes
                difference_variance = 2 * _fit_variances(pair_cells)[1]["scene_by_condition"]
                covariances.append((first**2 + second**2 - difference_variance) / 2)
                products.append(first * second)
    return {"correlation": round(float(np.clip(sum(covariances) / sum(products), 0, 1)), 3)} if sum(products) else {}


def _fit_variances(cells: pd.DataFrame) -> tuple[ModelFit, dict[str, float]]:
    """Return the fit, and each term's variance without the bias of maximum likelihood."""
    if cells[list(RANDOM_FACTORS)].nunique().min() < 2:
        raise NotComputed("The model needs two scenes and two participants.")
    model = MixedModel.from_cells(cells)
    fit = fit_reliably(model, laplace.fit_model)
    factor_dfs = compute_degrees_of_freedom(model, fit)
    corrections = {term.name: 1 + 1 / factor_dfs[term.factor] for term in model.terms}
    return fit, {name: sd**2 * corrections[name] for name, sd in fit.standard_deviations.items()}
