"""Summaries of the tables that an Experiment returns, which have the columns `scene` and `start`."""

import pandas as pd

from stereosplat.io.metric_columns import METRIC_SPECS
from stereosplat.tables.formatting import label_methods
from stereosplat.tables.layouts import format_grouped_metrics
from stereosplat.tables.notes import (
    list_missing_reasons,
    list_origin_notes,
    list_result_notes,
    list_synthetic_data_notes,
)
from stereosplat.tables.table import Table
from stereosplat.tables.withheld import list_withheld_notes, mask_unshared_views

_RUN_KEYS = ["scene", "start"]
_RUN_HEADINGS = ["scene", "initialization"]


def compute_run_means(scores: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Average `columns` by scene and method label. Binocular means are over the views that all scored runs share."""
    return mask_unshared_views(label_methods(scores), _RUN_KEYS).groupby(_RUN_KEYS, sort=False)[columns].mean()


def mean_scores(scores: pd.DataFrame) -> Table:
    """Tabulate the mean of each metric in `scores` over the held-out views.

    With the columns of `Grid.results`, the notes describe the runs. The column `data` alone marks generated scenes.
    """
    means = compute_run_means(scores, [metric for metric in METRIC_SPECS if metric in scores])
    caption = "Means over the held-out views, each scene's best in bold."
    if "size" in scores:
        notes = list_result_notes(scores)
    else:
        notes = (list_synthetic_data_notes(scores) if "data" in scores else []) + list_origin_notes(scores)
    return Table(caption, means.reset_index(), *format_grouped_metrics(means), notes)


def score_findings(scores: pd.DataFrame, absent: dict[str, str] | None = None) -> str:
    """Summarize each method's PSNR against the first one's, and give the reasons for missing values.

    Args:
        scores: The output of `Experiment.scores`.
        absent: For each method without results, the reason, as in `Experiment.not_computed`.
    """
    scores = label_methods(scores)
    sentences = []
    for scene, rows in scores.groupby("scene", sort=False):
        psnr = rows.pivot(index="view", columns="start", values="psnr")
        baseline, *methods = rows["start"].unique()
        for method in methods:
            differences = (psnr[method] - psnr[baseline]).dropna()
            if len(differences):
                sentences.append(
                    f"{scene}: {method} scores {differences.mean():+.2f} dB against {baseline}, "
                    f"and is better on {(differences > 0).sum()} of {len(differences)} held-out views."
                )
    absence_reasons = [f"{name} not computed: {reason}" for name, reason in (absent or {}).items()]
    reasons = list_missing_reasons([*scores["not_computed"], *absence_reasons])
    return "\n".join(sentences + reasons + list_withheld_notes(scores))


def training_totals(histories: pd.DataFrame) -> pd.DataFrame:
    """Return the last row of each run's training history."""
    last_rows = label_methods(histories).groupby(_RUN_KEYS, sort=False).last().rename_axis(_RUN_HEADINGS)
    return last_rows.rename(columns={"step": "steps", "loss": "final loss"}).round({"final loss": 4, "seconds": 1})


def disparity_ranges(disparities: pd.DataFrame) -> pd.DataFrame:
    """Return the minimum and maximum disparity over each run's held-out views, in arcminutes."""
    aggregations = {
        "farthest (arcmin)": ("disparity_far_arcmin", "min"),
        "nearest (arcmin)": ("disparity_near_arcmin", "max"),
        "scale": ("scale", "first"),
    }
    runs = label_methods(disparities).groupby(_RUN_KEYS, sort=False)
    return runs.agg(**aggregations).round(0).rename_axis(_RUN_HEADINGS)
