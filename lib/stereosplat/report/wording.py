"""The findings of an analysis as sentences. Each public generator yields the lines of one section of the report."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from IPython import get_ipython
from IPython.display import display

from stereosplat.report.phrases import format_count
from stereosplat.stats import exclusions, response_files
from stereosplat.stats.agreement import MIN_SCENE_COUNT
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.choices import label_contrasts
from stereosplat.stats.intervals import SIGNIFICANCE_LEVEL

_FACTORS = "scene", "participant"
_MIN_INFORMATIVE_SCENE_COUNT = 5
MAX_LISTED_PAIRS = 6
_MAX_LISTED_OPTIONS = 10
_MAX_DISPERSION = 1.5
_EXCLUSION_PHRASES = {
    exclusions.PILOT: "in a pilot",
    exclusions.FAILED_SCREENING: "who failed screening",
    exclusions.UNFINISHED: "who did not finish",
    exclusions.LOW_FRAME_RATE: "with a low frame rate",
}
_SKIP_PHRASES = {
    response_files.NON_TRIAL: "without options (not a trial, such as an instruction screen)",
    response_files.UNANSWERED: "with options but no choice",
}
_TERM_LABELS = {
    "sd_scene": "scenes",
    "sd_scene_by_condition": "scene by condition",
    "sd_scene_first": "the first condition's scenes",
    "sd_scene_second": "the second condition's scenes",
    "sd_participant": "participants",
    "sd_participant_first": "the first group's participants",
    "sd_participant_second": "the second group's participants",
    "sd_participant_by_condition": "participant by condition",
}


def format_p_value(p_value: float) -> str:
    """Round to three decimals, or to four where three would hide on which side of 0.05 the value lies."""
    if p_value < 0.001:
        return "< 0.001"
    if round(p_value, 3) != SIGNIFICANCE_LEVEL:
        return f"{p_value:.3f}"
    return f"{min(p_value, 0.0499) if p_value < SIGNIFICANCE_LEVEL else p_value:.4f}"


def describe_p_value(p_value: float) -> str:
    return f"p {'' if p_value < 0.001 else '= '}{format_p_value(p_value)}"


def get_title(analysis: Analysis) -> str:
    if len(analysis.options) > 2:
        return f"Which of {len(analysis.options)} options do people prefer?"
    if analysis.requested_option:
        return f"Do people prefer {analysis.option} to {analysis.choices['comparator'].iloc[0]}?"
    return f"Which do people prefer, {' or '.join(analysis.options)}?"


def label_comparisons(analysis: Analysis) -> pd.Series:
    """Return a label for each row of `analysis.comparisons`."""
    table = analysis.comparisons
    labels = table["first"] + " against " + table["second"]
    return labels + f", for {analysis.option} over " + table["comparator"] if len(analysis.options) > 2 else labels


def source(analysis: Analysis) -> Iterator[str]:
    """Describe which trials were analysed, skipped and excluded, and whether they are simulated.

    In a notebook, simulated responses are also recorded in the metadata of an empty output, which `pages` reads.
    """
    trial_count = len(analysis.trials)
    if analysis.is_simulated:
        notice = (
            f"These {trial_count:,} responses are simulated. No person gave them, and they are evidence of nothing."
        )
        if get_ipython() is not None:
            display({"text/plain": ""}, raw=True, metadata={"stereosplat": {"simulation_notice": notice}})
        yield notice
    if len(analysis.options) == 2:
        yield f"The {trial_count:,} trials compare {analysis.option} with {analysis.choices['comparator'].iloc[0]}."
    else:
        basis = "" if analysis.requested_option else ", which ranks highest,"
        yield (
            f"The {trial_count:,} trials compare {len(analysis.options)} options, and each pair is tested separately. "
            f"The detailed results are for {analysis.option}{basis} against each comparator "
            f"({len(analysis.choices):,} trials)."
        )
    for reason, row_count in analysis.skipped_row_counts.items():
        yield f"Skipped: {format_count(row_count, 'row')} {_SKIP_PHRASES[reason]}."
    for row in analysis.exclusions.itertuples():
        yield f"Excluded: {_describe_group(row.trials, row.participants, row.reason)}."
    for condition in analysis.excluded_conditions:
        yield f"Every trial of the condition {condition} is excluded, so it has no result."
    included = {
        exclusions.PILOT: analysis.trials[exclusions.is_pilot(analysis.trials)],
        exclusions.UNFINISHED: analysis.trials[exclusions.is_unfinished(analysis.trials)],
        exclusions.LOW_FRAME_RATE: analysis.trials[exclusions.has_low_frame_rate(analysis.trials)],
    }
    for reason, trials in included.items():
        if len(trials):
            yield f"Included on request: {_describe_group(len(trials), trials['participant'].nunique(), reason)}."


def biases(analysis: Analysis) -> Iterator[str]:
    """Describe each significant bias of position or time, and any check that is not computed."""
    computed = analysis.biases.dropna(subset="p")
    significant = computed[computed["p"] < SIGNIFICANCE_LEVEL]
    if analysis.choices["comparator"].nunique() > 1:
        yield "These fractions average over comparators, so only their difference is meaningful."
    for row in significant.itertuples():
        exposure = "as option A" if row.check == "position" else "in the second half of a session"
        change = f"{abs(row.difference) * 100:.0f} percentage points {'more' if row.difference > 0 else 'less'}"
        yield f"{row.condition}: {analysis.option} was chosen {change} often {exposure} ({describe_p_value(row.p)})."
    if len(computed) and significant.empty:
        yield "No check finds a bias at the 5% level."
    if len(computed) < len(analysis.biases):
        yield "A check needs a pair that several participants saw both ways. The time check also needs a column trial."


def glmm(analysis: Analysis) -> Iterator[str]:
    """Yield the headline: each condition's ranking, if it has three or more options, and the tests of its pairs."""
    for condition, pairs in analysis.pairwise.groupby("condition", sort=False):
        scale = analysis.scale[analysis.scale["condition"] == condition]
        if len(scale):
            yield f"{condition}: {' '.join(_describe_ranking(scale, pairs))}"
        has_option = pairs["option"] == analysis.option
        if has_option.sum() > MAX_LISTED_PAIRS:
            continue
        listed = pd.concat([pairs[has_option], pairs[~has_option & (len(pairs) <= MAX_LISTED_PAIRS)]])
        for _, row in listed.iterrows():
            # Only a requested option is named first when it lost.
            is_reversed = row["option"] != analysis.requested_option and 2 * row["preferred"] < row["n"]
            yield _describe_pair(_reverse_pair(row) if is_reversed else row, len(analysis.options), len(pairs))


def comparisons(analysis: Analysis) -> Iterator[str]:
    """Describe the test between each pair of conditions."""
    if analysis.comparisons.empty:
        yield f"No pair with {analysis.option} was shown in two conditions, so there is nothing to compare."
    for label, row in zip(label_comparisons(analysis), analysis.comparisons.itertuples()):
        if row.not_computed:
            yield f"{label}: not computed. {row.not_computed}"
            continue
        if row.p_holm < SIGNIFICANCE_LEVEL:
            verdict = f"the preference for {analysis.option} is higher in {row.first if row.logit > 0 else row.second}"
        else:
            verdict = "the difference is not significant, which does not show that there is none"
        test = _describe_test(row, len(analysis.comparisons))
        design = f" Participants in both conditions: {row.shared_participants}." if row.shared_participants else ""
        yield f"{label}: {verdict} ({test}).{_describe_constant_factors(row)}{design}"
        yield from _describe_fit_warnings(label, row)


def diagnostics(analysis: Analysis) -> Iterator[str]:
    """Describe each fit's singularity, overdispersion, separation within a scene and most influential scene."""
    fits = analysis.glmm.assign(label=label_contrasts(analysis.glmm))
    for row in fits[fits["not_computed"] == ""].itertuples():
        yield from _describe_fit_warnings(row.label, row)
        scenes = analysis.by_scene[label_contrasts(analysis.by_scene) == row.label]
        if unanimous := ", ".join(scenes.loc[scenes["share"].isin([0, 1]), "scene"]):
            yield (
                f"{row.label}: one option won every trial of {unanimous} (separation within a scene). The data do "
                "not bound such a scene's effect, so the standard deviation of scenes is imprecise."
            )
        if 1 < len(scenes) < _MIN_INFORMATIVE_SCENE_COUNT:
            yield f"{row.label}: {len(scenes)} scenes estimate the scene variance poorly, so the interval is very wide."
        if pd.notna(row.logit_without):
            yield (
                f"{row.label}: without the most outlying scene, {row.outlying_scene}, "
                f"the logit changes from {row.logit:.2f} to {row.logit_without:.2f}."
            )


def scale(analysis: Analysis) -> Iterator[str]:
    """Describe what limits the JOD scale."""
    if analysis.scale.empty:
        yield "No condition has three or more options, so there is no JOD scale."
    for condition, rows in analysis.scale.groupby("condition", sort=False):
        if (group_count := rows["group"].max()) > 1:
            yield f"{condition}: the options form {group_count} disconnected groups. Compare only within a group."
        if rows["one_sided"].any():
            yield f"{condition}: some options never lost to the others, so the data do not bound their scores."
        if unestimated := ", ".join(rows.loc[rows["jod_se"].isna(), "option"]):
            yield f"{condition}: there is no interval for {unestimated}, with effectively one scene or participant."


def describe_interaction(analysis: Analysis) -> Iterator[str]:
    """Explain each test of method by condition that is not computed."""
    for row in analysis.interaction[analysis.interaction["not_computed"] != ""].itertuples():
        yield f"Method by condition, {row.conditions}: not computed. {row.not_computed}"


def describe_ratings(analysis: Analysis) -> Iterator[str]:
    """Describe each rating that differs significantly between conditions."""
    computed = analysis.rating_comparisons.dropna(subset="p")
    significant = computed[computed["p_holm"] < SIGNIFICANCE_LEVEL]
    for row in significant.itertuples():
        yield (
            f"After a {row.when}, the rating {row.rating} is {abs(row.difference):.2f} "
            f"{'higher' if row.difference > 0 else 'lower'} in {row.first} than in {row.second} "
            f"(Holm's {describe_p_value(row.p_holm)})."
        )
    if len(computed) and significant.empty:
        yield "No rating is shown to differ between conditions."


def scores(analysis: Analysis) -> Iterator[str]:
    """Explain why the agreement of metrics with preference is not computed, if so."""
    if analysis.frames.empty:
        yield "Not computed: the responses have no metrics of the views shown, such as the columns psnr_a and psnr_b."
    elif analysis.agreement["error"].isna().any():
        yield f"The correlation over scenes and the prediction error need at least {MIN_SCENE_COUNT} scenes."


def _describe_group(trial_count: int, participant_count: int, reason: str) -> str:
    participants = format_count(participant_count, "participant")
    return f"{format_count(trial_count, 'trial')} of {participants} {_EXCLUSION_PHRASES[reason]}"


def _describe_ranking(scale: pd.DataFrame, pairs: pd.DataFrame) -> Iterator[str]:
    rankings = [list(names) for _, names in scale.groupby("group")["option"]]
    if len(scale) > _MAX_LISTED_OPTIONS:
        yield f"the scale ranks {len(scale)} options."
    else:
        yield f"from most to least preferred, the ranking is {'; and, separately, '.join(map(', '.join, rankings))}."
    significant = pairs[pairs["p_holm"] < SIGNIFICANCE_LEVEL]
    wins = [
        (row.option, row.comparator) if row.logit > 0 else (row.comparator, row.option)
        for row in significant.itertuples()
    ]
    yield f"After Holm's correction, a preference holds in {len(wins):,} of {format_count(len(pairs), 'pair')}."
    if untested_count := pairs["p"].isna().sum():
        yield f"{format_count(untested_count, 'pair')} could not be tested."
    adjacent_pairs = [pair for ranking in rankings for pair in itertools.pairwise(ranking)]
    unresolved = [" over ".join(pair) for pair in adjacent_pairs if pair not in wins]
    if len(unresolved) > MAX_LISTED_PAIRS or len(unresolved) == len(adjacent_pairs):
        yield f"The order is not established for {len(unresolved)} of its {len(adjacent_pairs)} adjacent pairs."
    elif unresolved:
        yield f"The order is not established for {', '.join(unresolved)}."
    ranks = {name: rank for rank, name in enumerate(scale["option"])}
    if reversals := [f"{winner} beats {loser}" for winner, loser in wins if ranks[winner] > ranks[loser]]:
        yield f"Contrary to the ranking, {', '.join(reversals)}."


def _reverse_pair(row: pd.Series) -> pd.Series:
    """Swap option and comparator in the values that `_describe_pair` reads."""
    swapped = {"option": row["comparator"], "comparator": row["option"], "preferred": row["n"] - row["preferred"]}
    logits = {"odds_ratio": row["logit"], "odds_ratio_low": row["high"], "odds_ratio_high": row["low"]}
    odds_ratios = {name: np.exp(-logit) for name, logit in logits.items()}
    return pd.Series({**row, **swapped, **odds_ratios, "logit": -row["logit"]})


def _describe_pair(row: Any, option_count: int, pair_count: int) -> str:
    comparator = f" over {row.comparator}" if option_count > 2 else ""
    counts = f"{row.condition}: {row.option} was chosen{comparator} in {row.preferred:,} of {row.n:,} trials."
    if row.not_computed:
        return f"{counts} The GLMM was not computed. {row.not_computed}"
    scope = " and ".join(f"{factor}s" for factor in _FACTORS if _has_random_term(row, factor))
    if row.p_holm < SIGNIFICANCE_LEVEL:
        verdict = f"The preference for {row.option if row.logit > 0 else row.comparator} holds over {scope}"
    else:
        verdict = f"That does not show a preference over {scope} in general"
    warning = " lme4 warned about this fit, so treat it as approximate." if row.lme4_warnings else ""
    return f"{counts} {verdict} ({_describe_test(row, pair_count)}).{_describe_constant_factors(row)}{warning}"


def _has_random_term(row: Any, factor: str) -> bool:
    return any(pd.notna(getattr(row, column, None)) for column in _TERM_LABELS if column.startswith(f"sd_{factor}"))


def _describe_constant_factors(row: Any) -> str:
    factors = [factor for factor in _FACTORS if not _has_random_term(row, factor)]
    return "".join(f" There is one {factor}, so this says nothing of other {factor}s." for factor in factors)


def _describe_test(row: Any, test_count: int) -> str:
    interval = f"95% CI {row.odds_ratio_low:.3g} to {row.odds_ratio_high:.3g}"
    adjusted = f"; {describe_p_value(row.p_holm)} after Holm's correction" if test_count > 1 else ""
    return f"odds ratio {row.odds_ratio:.3g}, {interval}, {describe_p_value(row.p)}{adjusted}"


def _describe_fit_warnings(label: str, row: Any) -> Iterator[str]:
    if row.singular:
        terms = ", ".join(term for column, term in _TERM_LABELS.items() if getattr(row, column, None) == 0)
        yield (
            f"{label}: the fit is singular, meaning that a standard deviation is estimated as zero ({terms}). "
            "This is common, and the logit's confidence interval accounts for it."
        )
    if row.dispersion > _MAX_DISPERSION:
        yield (
            f"{label}: the responses are overdispersed, with {row.dispersion:.1f} times the model's variance. "
            "Participants may differ in which scenes they favour, so treat a p near 0.05 with caution."
        )
    if row.lme4_warnings:
        yield f"{label}: lme4 may not have converged, so treat the fit as approximate. Its warning: {row.lme4_warnings}"
