"""Descriptive statistics: preference fractions with confidence intervals, bias checks and demographics.

`choices` is a table from `choices.select_choices`. In the results, `share` is the fraction of trials that the option
won, and `low` and `high` are confidence bounds.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from stereosplat.stats.choices import CONTRAST_COLUMNS, orient_pairs, sort_rows
from stereosplat.stats.intervals import UPPER_QUANTILE, compute_t_test, compute_wilson_interval
from stereosplat.stats.validation import parse_booleans

_BOOTSTRAP_SAMPLE_COUNT = 4000
_NOT_PROVIDED = "not given"


def count_preferences(choices: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Return the trial count `n`, the win count `preferred` and their ratio `share`, grouped by `keys`."""
    table = choices.groupby(list(keys), sort=False)["preferred"].agg(n="size", preferred="sum").reset_index()
    return table.assign(share=table["preferred"] / table["n"])


def count_cells(trials: pd.DataFrame, option: str) -> pd.DataFrame:
    """Return the table `cells` of `glmm`, with the pairs oriented as by `orient_pairs`."""
    return count_preferences(orient_pairs(trials, option), "condition", "option", "comparator", "scene", "participant")


def count_wins(cells: pd.DataFrame) -> pd.DataFrame:
    """Return each condition's win matrix, as a row for each ordered pair that was shown. `cells` is as in `glmm`."""
    pairs = cells.groupby(["condition", "option", "comparator"], sort=False)[["n", "preferred"]].sum().reset_index()
    reversed_pairs = pairs.assign(option=pairs["comparator"], comparator=pairs["option"])
    reversed_pairs["preferred"] = pairs["n"] - pairs["preferred"]
    table = sort_rows(pd.concat([pairs, reversed_pairs]))
    return table.assign(share=table["preferred"] / table["n"])


def compute_participant_preferences(choices: pd.DataFrame) -> pd.DataFrame:
    """Return each participant's preference, with a Wilson interval."""
    table = sort_rows(count_preferences(choices, *CONTRAST_COLUMNS, "participant"))
    table["low"], table["high"] = compute_wilson_interval(table["preferred"], table["n"])
    return table


def compute_mean_preference(choices: pd.DataFrame) -> pd.DataFrame:
    """Return the mean preference over participants, with a t interval that treats the scenes as fixed."""
    fractions = compute_participant_preferences(choices).groupby(CONTRAST_COLUMNS, sort=False)["share"]
    mean = fractions.mean()
    half_width = stats.t.ppf(UPPER_QUANTILE, fractions.size() - 1) * fractions.sem()
    bounds = {"low": (mean - half_width).clip(0), "high": (mean + half_width).clip(upper=1)}
    return pd.DataFrame({"participants": fractions.size(), "share": mean, **bounds}).reset_index()


def compute_scene_preferences(choices: pd.DataFrame) -> pd.DataFrame:
    """Return each scene's preference, with a percentile bootstrap interval over participants.

    The interval is widened to include Wilson's, because it has zero width if all participants agree.
    """
    keys = [*CONTRAST_COLUMNS, "scene"]
    bounds = []
    for _, participants in count_preferences(choices, *keys, "participant").groupby(keys, sort=False):
        frequencies = participants.groupby(["preferred", "n"]).size()  # equal counts are interchangeable
        rng = np.random.default_rng(0)
        samples = rng.multinomial(len(participants), frequencies / len(participants), _BOOTSTRAP_SAMPLE_COUNT)
        win_counts, trial_counts = (samples @ np.array(frequencies.index.tolist())).T
        bounds.append(np.quantile(win_counts / trial_counts, [1 - UPPER_QUANTILE, UPPER_QUANTILE]))
    table = count_preferences(choices, *keys)
    bootstrap_low, bootstrap_high = np.transpose(bounds)
    wilson_low, wilson_high = compute_wilson_interval(table["preferred"], table["n"])
    return table.assign(low=np.minimum(bootstrap_low, wilson_low), high=np.maximum(bootstrap_high, wilson_high))


def compute_biases(choices: pd.DataFrame) -> pd.DataFrame:
    """Return the difference in preference when the option is option_a, and in the second half of a session."""
    rows = []
    for condition, trials in choices.groupby("condition", sort=False):
        trial_numbers = pd.to_numeric(trials.get("trial", pd.Series(np.nan, trials.index)), errors="coerce").dropna()
        is_late = trial_numbers > trial_numbers.groupby(trials["participant"]).transform("median")
        for check, is_exposed in {"position": trials["is_option_a"], "time": is_late}.items():
            estimates = _compute_stratified_difference(trials.loc[is_exposed.index], is_exposed)
            rows.append({"condition": condition, "check": check, **estimates})
    return pd.DataFrame(rows, columns=["condition", "check", "with", "without", "difference", "low", "high", "p"])


def _compute_stratified_difference(trials: pd.DataFrame, is_exposed: pd.Series) -> dict[str, float]:
    """Return the Mantel-Haenszel risk difference, stratified by scene and comparator, or {} if it is undefined.

    The standard error is a jackknife over participants, which is valid whether `is_exposed` varies within or between
    them. It is at least the binomial standard error.
    """
    participant_count = trials["participant"].nunique()
    if participant_count < 2:
        return {}
    participant_indices = trials.groupby("participant").ngroup().to_numpy()
    stratum_indices = trials.groupby(["scene", "comparator"]).ngroup().to_numpy()
    counts = np.zeros((participant_count, stratum_indices.max() + 1, 2, 2))  # the last axes: is unexposed, is a win
    indices = participant_indices, stratum_indices, (~is_exposed).to_numpy(int), trials["preferred"].to_numpy(int)
    np.add.at(counts, indices, 1)
    # Row 0 is the full sample, and row i + 1 omits participant i.
    replicates = counts.sum(axis=0) - np.concatenate([0 * counts[:1], counts])
    trial_counts = replicates.sum(axis=-1)
    weights = trial_counts.prod(axis=-1) / trial_counts.sum(axis=-1).clip(1)
    if not weights.sum(axis=1).all():
        return {}
    normalized_weights = weights / weights.sum(axis=1, keepdims=True)
    fractions = np.einsum("ps,psk->pk", normalized_weights, replicates[..., 1] / trial_counts.clip(1))
    differences = fractions @ [1, -1]

    pooled_fractions = (replicates[0, ..., 1].sum(axis=1) + 0.5) / (trial_counts[0].sum(axis=1) + 1)
    binomial_variance = weights[0] @ (pooled_fractions * (1 - pooled_fractions)) / weights[0].sum() ** 2
    jackknife_variance = (participant_count - 1) * differences[1:].var()
    test = compute_t_test(differences[0], np.sqrt(max(jackknife_variance, binomial_variance)), participant_count - 1)
    return {"with": fractions[0, 0], "without": fractions[0, 1], "difference": differences[0], **test}


def summarize_participants(trials: pd.DataFrame) -> pd.DataFrame:
    """Return counts and demographics for each condition and, if there are several, for all together."""
    groups = list(trials.groupby("condition", sort=False))
    if len(groups) > 1:
        groups.append(("together", trials))
    return pd.DataFrame([{"condition": condition, **_summarize_group(rows)} for condition, rows in groups])


def _summarize_group(trials: pd.DataFrame) -> dict[str, Any]:
    trial_counts = trials.groupby("participant").size()
    provided = trials.reindex(columns=["age", "gender", "graphics_background"]).astype(object).replace("", None)
    demographics = provided.groupby(trials["participant"]).first()
    ages = pd.to_numeric(demographics["age"], errors="coerce").dropna()
    gender_counts = demographics["gender"].dropna().astype(str).str.casefold().value_counts().sort_index()
    backgrounds = parse_booleans(demographics["graphics_background"]).dropna()
    return {
        "participants": len(trial_counts),
        "scenes": trials["scene"].nunique(),
        "trials": len(trials),
        "trials each": _format_range(trial_counts),
        "age": f"{_format_range(ages)}, median {ages.median():g} ({len(ages)} given)" if len(ages) else _NOT_PROVIDED,
        "gender": ", ".join(f"{count} {name}" for name, count in gender_counts.items()) or _NOT_PROVIDED,
        "graphics background": f"{backgrounds.sum():.0f} of {len(backgrounds)}" if len(backgrounds) else _NOT_PROVIDED,
    }


def _format_range(values: pd.Series) -> str:
    return f"{values.min():g}" + (f" to {values.max():g}" if values.max() > values.min() else "")
