"""Agreement between each metric and human preference, on the views that participants saw.

A `frames` table has a row for each condition, metric (`score`), scene, view and comparator. `difference` is the
option's metric minus the comparator's, `n` the trial count and `preferred` the option's win count.
"""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from stereosplat.io.metric_columns import METRIC_SPECS, MetricSpec
from stereosplat.io.paper_tables import load_paper_table
from stereosplat.stats.choices import CONTRAST_COLUMNS
from stereosplat.stats.regression import fit_binomial

MIN_SCENE_COUNT = 4
KNOWN_SCORES = METRIC_SPECS | {"lpips": MetricSpec("LPIPS", 3, False)}  # the paper does not name its LPIPS variant
_FRAME_KEYS = ["condition", "score", "scene", "view", "comparator"]
_PERMUTATION_COUNT = 5040  # 7!, so the test is exact for the paper's seven scenes


def build_frames(choices: pd.DataFrame) -> pd.DataFrame:
    """Return the `frames` table of the metrics that `choices` has for both options."""
    trials = choices.assign(view=choices.get("view", ""))
    signs = np.where(choices["is_option_a"], 1, -1)
    tables = []
    for metric in METRIC_SPECS:
        values_a, values_b = choices.reindex(columns=[f"{metric}_a", f"{metric}_b"]).to_numpy(float).T
        tables.append(trials.assign(score=metric, difference=signs * (values_a - values_b)).dropna(subset="difference"))
    aggregates = {"difference": ("difference", "mean"), "n": ("preferred", "size"), "preferred": ("preferred", "sum")}
    return pd.concat(tables).groupby(_FRAME_KEYS, sort=False).agg(**aggregates).reset_index()


def load_published_counts() -> pd.DataFrame:
    """Return the preferences of the paper's Table 2 as the counts `n` and `preferred`, stereo first."""
    table = load_paper_table("table2_preferences").sort_values("condition", ascending=False, kind="stable")
    return table.assign(n=table["trials"], preferred=(table["percent"] * table["trials"] / 100).round().astype(int))


def published_frames() -> pd.DataFrame:
    """Return the paper's Table 2 as a `frames` table, with each scene's four views in one row."""
    metrics = load_paper_table("table2").drop(columns="stride").set_index(["start", "scene"])
    differences = (metrics.loc["union"] - metrics.loc["sfm"]).round(6)
    melted = differences.reset_index().melt("scene", var_name="score", value_name="difference")
    table = load_published_counts().merge(melted).assign(view="", comparator="sfm")
    return table[[*_FRAME_KEYS, "difference", "n", "preferred"]]


def by_scene(frames: pd.DataFrame) -> pd.DataFrame:
    """Aggregate `frames` over views, and add the option's win fraction `share`."""
    aggregates = {"difference": "mean", "n": "sum", "preferred": "sum"}
    table = frames.groupby([*CONTRAST_COLUMNS, "score", "scene"], sort=False).agg(aggregates).reset_index()
    return table.assign(share=table["preferred"] / table["n"])


def agreement(frames: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each condition, comparator and metric.

    `rho` and `p` are Spearman's correlation over scenes, positive if a better metric goes with a higher preference.
    `rho_frames` is over views. `error` and `error_without` are leave-one-scene-out prediction errors, with and
    without the metric. Statistics over scenes need MIN_SCENE_COUNT scenes.
    """
    rows = []
    for (condition, comparator, metric), group in frames.groupby([*CONTRAST_COLUMNS, "score"], sort=False):
        scenes = by_scene(group)
        sign = KNOWN_SCORES[metric].sign
        row = {"condition": condition, "comparator": comparator, "score": metric, "scenes": len(scenes)}
        row["difference"] = group["difference"].mean()
        if len(group) > len(scenes):
            row["rho_frames"], _ = _compute_spearman(sign * group["difference"], group["preferred"] / group["n"])
        if len(scenes) >= MIN_SCENE_COUNT:
            row["rho"], row["p"] = _compute_spearman(sign * scenes["difference"], scenes["share"])
            row["error"], row["error_without"] = _compute_prediction_errors(group)
        rows.append(row)
    columns = [*CONTRAST_COLUMNS, "score", "scenes", "difference", "rho", "p", "rho_frames", "error", "error_without"]
    return pd.DataFrame(rows, columns=columns)


def _compute_spearman(gains: pd.Series, fractions: pd.Series) -> tuple[float, float]:
    """Return the rank correlation and its permutation p-value, or NaN if either series is constant."""
    if min(gains.nunique(), fractions.nunique()) < 2:
        return np.nan, np.nan
    gain_ranks = stats.zscore(stats.rankdata(gains))
    fraction_ranks = stats.zscore(stats.rankdata(fractions))
    test = stats.permutation_test(
        (gain_ranks,),
        lambda ranks, axis: ranks @ fraction_ranks / len(fraction_ranks),
        permutation_type="pairings",
        n_resamples=_PERMUTATION_COUNT,
        batch=504,
        rng=0,
    )
    return test.statistic, test.pvalue


def _compute_prediction_errors(frames: pd.DataFrame) -> np.ndarray:
    """Return the mean absolute error in a held-out scene's preference: by logistic regression, and by the mean."""
    differences, trial_counts, win_counts = frames[["difference", "n", "preferred"]].to_numpy(float).T
    errors = []
    for scene in frames["scene"].unique():
        is_test = (frames["scene"] == scene).to_numpy()
        is_train = ~is_test
        normalized = (differences - differences[is_train].mean()) / (np.ptp(differences[is_train]) or 1)
        design = np.column_stack([np.ones(len(frames)), normalized])
        coefficients, _ = fit_binomial(design[is_train], win_counts[is_train], trial_counts[is_train])
        predicted = np.average(expit(design[is_test] @ coefficients), weights=trial_counts[is_test])
        baseline = win_counts[is_train].sum() / trial_counts[is_train].sum()
        observed = win_counts[is_test].sum() / trial_counts[is_test].sum()
        errors.append([abs(predicted - observed), abs(baseline - observed)])
    return np.mean(errors, axis=0)
