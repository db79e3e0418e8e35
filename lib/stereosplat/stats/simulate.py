"""The simulator of forced-choice studies with known parameters, for any number of options and conditions.

In each scene, and for each participant, every option's score has its own normal deviation. The logit of a choice is
the difference of the two options' scores.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.special import expit

from stereosplat.errors import InputError, validate_choices
from stereosplat.stats.model import MixedModel


@dataclass(frozen=True)
class Truth:
    """One condition's true parameters, all in logits.

    Attributes:
        logit: The first option's logit against the last, with any others evenly spaced between them. Or each
            option's score by name, with 0 for those not named.
        sd_scene: The standard deviation of a pair's logit between scenes.
        sd_participant: The same between participants.
    """

    logit: float | Mapping[str, float]
    sd_scene: float
    sd_participant: float


PAPER = {"stereo": Truth(1.51, 1.18, 0.27), "mono": Truth(0.66, 1.83, 0.91)}  # the paper's section 5.4
_DEMOGRAPHIC_VALUES = {"age": range(22, 37), "gender": ["female", "male"], "graphics_background": [0, 1]}
_METRIC_BASELINES_AND_SLOPES = {"psnr": (23, 0.7), "ssim": (0.7, 0.02), "binocular": (5, -0.4)}  # slopes per logit


@dataclass(frozen=True)
class Design:
    """A study's size and true parameters. The defaults are the paper's, except the assumed `correlation`.

    Attributes:
        participants: The participant count of each condition.
        scenes: The scene count.
        views: The view count of each scene.
        within: Whether the same participants see every condition.
        correlation: Between conditions, of a scene's effects and, if `within`, of a participant's.
        truths: The parameters of each condition.
        options: The names of the compared methods.
        pairs: Whether a participant judges "all" pairs of options in each view, or "one" in rotation.
    """

    participants: int = 20
    scenes: int = 7
    views: int = 4
    within: bool = False
    correlation: float = 0.9
    truths: dict[str, Truth] = field(default_factory=PAPER.copy)
    options: Sequence[str] = ("union", "sfm")
    pairs: Literal["all", "one"] = "all"

    def __post_init__(self) -> None:
        if min(self.participants, self.scenes) < 2 or self.views < 1 or not 0 <= self.correlation <= 1:
            raise InputError(
                "A design needs participants >= 2, scenes >= 2, views >= 1 and 0 <= correlation <= 1, but has "
                f"{self.participants}, {self.scenes}, {self.views} and {self.correlation}."
            )
        if not 2 <= len(self.options) == len(set(self.options)):
            raise InputError(f"A design needs two or more distinct options, but has {', '.join(self.options)}.")
        validate_choices("value of pairs", [self.pairs], ["all", "one"])
        for truth in self.truths.values():
            validate_choices("option", truth.logit if isinstance(truth.logit, Mapping) else [], self.options)

    @classmethod
    def from_methods(cls, methods: Sequence[str]) -> Design:
        """Return the paper's design for a profile's `methods`, each truly better than the one before it.

        It adds the condition free, with the parameters of stereo. A single method is compared with "baseline".
        """
        options = [*reversed(methods), *(["baseline"] if len(methods) < 2 else [])]
        return cls(truths=PAPER | {"free": PAPER["stereo"]}, options=options)

    @property
    def pair_indices(self) -> np.ndarray:
        """The indices in `options` of each pair's option and comparator, [pairs, 2]."""
        return np.array(list(itertools.combinations(range(len(self.options)), 2)))

    @property
    def pair_loadings(self) -> np.ndarray:
        """[pairs, options - 1]. It maps independent standard normal values to pairs' deviations of unit variance."""
        basis = helmert(len(self.options)).T / np.sqrt(2)
        return basis[self.pair_indices[:, 0]] - basis[self.pair_indices[:, 1]]

    @property
    def trials_per_pair(self) -> float:
        """The mean trial count of one pair, participant and scene."""
        return self.views / (len(self.pair_indices) if self.pairs == "one" else 1)

    def get_scores(self, condition: str) -> np.ndarray:
        """Return each option's true score in logits, [options]."""
        logit = self.truths[condition].logit
        if isinstance(logit, Mapping):
            return np.array([logit.get(option, 0.0) for option in self.options], float)
        return np.linspace(logit, 0, len(self.options))

    def get_pair_logits(self, condition: str) -> np.ndarray:
        """Return each pair's true logit, [pairs]."""
        return self.get_scores(condition)[self.pair_indices] @ [1, -1]

    def select_condition(self, condition: str) -> Design:
        return replace(self, truths={condition: self.truths[condition]})

    def build_cells(self) -> pd.DataFrame:
        """Return a row for each condition, pair, scene and participant, with the trial count `n` and no wins."""
        axes = {
            "condition": list(self.truths),
            "pair": range(len(self.pair_indices)),
            "scene": range(self.scenes),
            "participant": range(self.participants),
        }
        cells = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
        cells["n"] = self._get_shown_views(cells).sum(axis=1)
        cells[["option", "comparator"]] = np.array(self.options)[self.pair_indices[cells["pair"]]]
        if not self.within:
            cells["participant"] += self.participants * cells["condition"].factorize()[0]
        return cells.assign(preferred=0)

    def sample_scores(self, rng: np.random.Generator) -> np.ndarray:
        """Draw random effects, and return the options' scores [conditions, options, scenes, participants]."""
        basis = helmert(len(self.options)).T / np.sqrt(2)

        def sample_effects(count: int, correlation: float) -> np.ndarray:
            shared = rng.normal(size=(basis.shape[1], count))
            specific = rng.normal(size=(len(self.truths), *shared.shape))
            return basis @ (np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * specific)

        scene_effects = sample_effects(self.scenes, self.correlation)[..., None]
        participant_effects = sample_effects(self.participants, self.correlation * self.within)[..., None, :]
        return np.array(
            [
                self.get_scores(condition)[:, None, None] + truth.sd_scene * scenes + truth.sd_participant * people
                for (condition, truth), scenes, people in zip(self.truths.items(), scene_effects, participant_effects)
            ]
        )

    def simulate_win_counts(self, trial_counts: np.ndarray, study_count: int, seed: int) -> Iterator[np.ndarray]:
        """Yield each simulated study's wins of `trial_counts`. Both have a value for each row of `build_cells()`."""
        rng = np.random.default_rng(seed)
        options, comparators = self.pair_indices.T
        for _ in range(study_count):
            scores = self.sample_scores(rng)
            yield rng.binomial(trial_counts, expit(scores[:, options] - scores[:, comparators]).ravel()).astype(float)

    def simulate_models(
        self, study_count: int, seed: int, trial_counts: np.ndarray | None = None
    ) -> Iterator[MixedModel]:
        """Yield the first pair's model in each simulated study. `trial_counts` overrides `n` of `build_cells()`."""
        cells = self.build_cells() if trial_counts is None else self.build_cells().assign(n=trial_counts)
        is_selected = ((cells["n"] > 0) & (cells["pair"] == 0)).to_numpy()
        model = MixedModel.from_cells(cells[is_selected])
        for win_counts in self.simulate_win_counts(cells["n"].to_numpy(), study_count, seed):
            yield replace(model, win_counts=win_counts[is_selected])

    def _get_shown_views(self, cells: pd.DataFrame) -> np.ndarray:
        """Return whether each cell's pair is shown in each view, [cells, views], by `study.schedule`'s rotation."""
        pairs, scenes, participants = cells[["pair", "scene", "participant"]].to_numpy().T[..., None]
        rotation = scenes * self.views + np.arange(self.views) + participants % self.participants // 2
        return (rotation % len(self.pair_indices) == pairs) | (self.pairs == "all")


def simulate_responses(design: Design | None = None, seed: int = 0) -> pd.DataFrame:
    """Return one study's trials, marked `simulated`, with demographics and metrics.

    Every metric is linear in its option's true score in that scene, with the same noise in logits.
    """
    design = design or Design()
    rng = np.random.default_rng(seed)
    scores = design.sample_scores(rng)
    options, comparators = design.pair_indices.T
    cells = design.build_cells().assign(logit=(scores[:, options] - scores[:, comparators]).ravel())
    cell_indices, views = np.nonzero(design._get_shown_views(cells))
    trials = cells.iloc[cell_indices].assign(view=views).reset_index(drop=True)
    sessions = trials.groupby(["condition", "participant"])["view"]
    is_option_a = sessions.transform(lambda views: rng.permutation(len(views))) % 2 == 0
    table = pd.DataFrame(
        {
            "participant": "p" + (trials["participant"] + 1).astype(str),
            "condition": trials["condition"],
            "scene": "scene " + (trials["scene"] + 1).astype(str),
            "view": (trials["view"] + 1).astype(str),
            "option_a": trials["option"].where(is_option_a, trials["comparator"]),
            "option_b": trials["comparator"].where(is_option_a, trials["option"]),
            "chosen": trials["option"].where(rng.random(len(trials)) < expit(trials["logit"]), trials["comparator"]),
            "simulated": True,
            "trial": sessions.transform(lambda views: rng.permutation(len(views)) + 1).astype(str),
        }
    )
    participant_indices = table["participant"].factorize()[0]
    for name, values in _DEMOGRAPHIC_VALUES.items():
        table[name] = rng.choice(np.array(values), participant_indices.max() + 1)[participant_indices].astype(str)
    scene_scores = scores.mean(axis=(0, 3))[..., None]
    for metric, (baseline, slope) in _METRIC_BASELINES_AND_SLOPES.items():
        view_scores = np.zeros((len(design.options), design.scenes, design.views))  # the last option is the baseline
        view_scores[:-1] = scene_scores[:-1] - scene_scores[-1] + rng.normal(size=view_scores[:-1].shape)
        view_scores[:-1] += rng.normal(size=scene_scores[:-1].shape)
        for side in "ab":
            indices = pd.Index(design.options).get_indexer(table[f"option_{side}"])
            table[f"{metric}_{side}"] = baseline + slope * view_scores[indices, trials["scene"], trials["view"]]
    return table
