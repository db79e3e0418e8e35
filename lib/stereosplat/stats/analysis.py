"""All result tables of one set of responses."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pandas as pd

from stereosplat.errors import InputError, NotComputed, validate_choices
from stereosplat.io.text import format_csv
from stereosplat.stats import agreement, descriptives, exclusions, glmm, lme4, scaling
from stereosplat.stats.choices import (
    CONTRAST_COLUMNS,
    find_requested_option,
    list_options,
    orient_pairs,
    select_choices,
    sort_rows,
)
from stereosplat.stats.descriptives import count_cells
from stereosplat.stats.ratings import (
    average_by_participant,
    compare_ratings,
    find_rating_files,
    read_ratings,
    summarize_ratings,
)
from stereosplat.stats.responses import SKIPPED_ROW_COUNTS, list_response_files, read_responses
from stereosplat.stats.simulate import Design, simulate_responses
from stereosplat.study.simulation import simulate_ratings

SIMULATED_LABEL = "Simulated responses"
MAX_CONDITIONS = 20  # each pair of conditions needs a fit
MAX_LME4_PAIR_COUNT = 30  # lme4 takes about 0.2 s a pair
_TABLES_OF_ALL_OPTIONS = (
    *("trials", "participants", "scale", "pairwise", "wins", "interaction"),
    *("exclusions", "unfinished", "ratings", "rating_comparisons"),
)


class Analysis:
    """Each table is an attribute, named like its CSV file in docs/statistics.md. Fits run on first access.

    Args:
        trials: A table from `read_responses` or `simulate_responses`.
        prefer: The option that the detailed tables describe. By default, see `find_requested_option`.
        include: Exclusion reasons to disregard: "pilot", "unfinished" or "low-frame-rate".
        ratings: A table from `read_ratings`, if the study has any.
        estimator: Fits the GLMM: "lme4" or "builtin". By default lme4, up to MAX_LME4_PAIR_COUNT pairs.

    Raises:
        InputError: Every trial is excluded, there are too many conditions, or `prefer` was never shown.
    """

    def __init__(
        self,
        trials: pd.DataFrame,
        prefer: str = "",
        include: Collection[str] = (),
        ratings: pd.DataFrame | None = None,
        estimator: str = "",
    ) -> None:
        validate_choices("estimator", filter(None, [estimator]), glmm.ESTIMATORS)
        self.trial_counts_by_file = trials.get("file", pd.Series()).value_counts(sort=False)
        self.skipped_row_counts: dict[str, int] = trials.attrs.get(SKIPPED_ROW_COUNTS, {})
        included, excluded = exclusions.split_excluded(trials, include)
        if included.empty:
            files = ", ".join(self.trial_counts_by_file.index) or "the responses"
            raise InputError(
                f"Every trial of {files} is excluded ({', '.join(excluded['reason'].unique())}). To analyse them, pass "
                "`stereosplat analyse` --include pilot, --include unfinished or --include low-frame-rate."
            )
        if (condition_count := included["condition"].nunique()) > MAX_CONDITIONS:
            raise InputError(
                f"The responses have {condition_count:,} conditions, and the limit is {MAX_CONDITIONS}. "
                "Analyse fewer at a time."
            )
        self.trials = sort_rows(included)
        self.options = list_options(included)
        self.requested_option = find_requested_option(included, prefer)
        # With two options, the choice sets only the sign of the tables' logits.
        self.option = self.requested_option or self.options[0]
        if len(self.options) > 2 and not self.requested_option:
            self.option = scaling.find_top_option(count_cells(included, self.option))
        self.choices = select_choices(included, self.option)
        self.is_simulated = bool(trials["simulated"].any())
        self.label = SIMULATED_LABEL if self.is_simulated else ""

        if ratings is not None and ratings["simulated"].any() != self.is_simulated:
            raise InputError(
                f"Of the responses and the ratings in {ratings['file'].iloc[0]}, only one set is simulated. "
                "Analyse them separately."
            )
        rating_means = average_by_participant(ratings, include)
        self.ratings = summarize_ratings(rating_means)
        self.rating_comparisons = compare_ratings(rating_means)

        self.exclusions = exclusions.count_exclusions(excluded)
        self.excluded_conditions = sorted(set(excluded["condition"]) - set(included["condition"]))
        unfinished = excluded[excluded["reason"] == exclusions.UNFINISHED]
        self.unfinished = descriptives.count_preferences(orient_pairs(unfinished, self.option), *glmm.PAIR_COLUMNS)
        self.participants = descriptives.summarize_participants(self.trials)
        self.by_participant = descriptives.compute_participant_preferences(self.choices)
        self.mean = descriptives.compute_mean_preference(self.choices)
        self.by_scene = descriptives.compute_scene_preferences(self.choices)
        self.biases = descriptives.compute_biases(self.choices)
        self.cells = count_cells(included, self.option)
        self.wins = descriptives.count_wins(self.cells)
        self.scale, self._scale_differences = scaling.fit_scales(self.cells)
        self.estimator = estimator or ("lme4" if len(self.wins) // 2 <= MAX_LME4_PAIR_COUNT else "builtin")
        self.frames = agreement.build_frames(self.choices)

    @classmethod
    def of_folder(cls, directory: str | Path, prefer: str = "", simulated_design: Design | None = None) -> Analysis:
        """Analyse the responses and ratings in `directory` or, if it has none, a simulated study.

        That has `simulated_design`, with ratings, or else the paper's design.
        """
        if paths := list_response_files(directory):
            return cls(read_responses(paths), prefer, ratings=read_ratings(find_rating_files(paths)))
        trials = simulate_responses(simulated_design)
        if simulated_design is None:
            return cls(trials)
        prefer = prefer if prefer in simulated_design.options else simulated_design.options[0]
        return cls(trials, prefer, ratings=simulate_ratings(trials), estimator="builtin")

    @cached_property
    def pairwise(self) -> pd.DataFrame:
        return glmm.fit_pairs(self.cells, glmm.ESTIMATORS[self.estimator]).merge(
            self._scale_differences, on=glmm.PAIR_COLUMNS, how="left"
        )

    @cached_property
    def glmm(self) -> pd.DataFrame:
        adjusted = self.pairwise.loc[self.pairwise["option"] == self.option, [*CONTRAST_COLUMNS, "p_holm"]]
        return glmm.fit_option(self.cells, self.option, glmm.ESTIMATORS[self.estimator]).merge(
            adjusted, on=CONTRAST_COLUMNS, how="left"
        )

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return glmm.compare_conditions(self.cells, self.option, glmm.ESTIMATORS[self.estimator])

    @cached_property
    def interaction(self) -> pd.DataFrame:
        return scaling.compute_interactions(self.cells if len(self.options) > 2 else self.cells[:0])

    @cached_property
    def software(self) -> dict[str, str]:
        """The versions of R, lme4 and pymer4, if they fitted the GLMM."""
        with suppress(NotComputed):
            if self.estimator == "lme4" and self.pairwise["p"].count():
                return lme4.get_versions()
        return {}

    @cached_property
    def agreement(self) -> pd.DataFrame:
        return agreement.agreement(self.frames)

    def format_table_csv(self, name: str) -> str:
        """Return the table `name` as CSV, with the columns `simulated` and, if it describes one, `option`."""
        table = getattr(self, name).assign(simulated=self.is_simulated)
        if name not in _TABLES_OF_ALL_OPTIONS:
            table["option"] = self.option
            if "comparator" in table:
                table["comparator"] = table.pop("comparator")  # moves it beside `option`
        return format_csv(table)

    def save(self, directory: str | Path, *names: str) -> None:
        """Write each named table to `directory` as NAME.csv."""
        for name in names:
            Path(directory, f"{name}.csv").write_text(self.format_table_csv(name), encoding="utf-8")
