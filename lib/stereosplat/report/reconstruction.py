"""The answers of the reconstruction notebooks, as sentences for `record_answer`. "" means that there is no answer.

`scores`, `histories` and `disparities` are the tables of an Experiment. Means over scenes weight each equally.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from stereosplat import tables
from stereosplat.io.metric_columns import BINOCULAR_SCORE, DISPARITY_ERROR, METRIC_SPECS
from stereosplat.report.answers import Fact
from stereosplat.report.phrases import format_count, format_range, join_words
from stereosplat.stats.intervals import UPPER_QUANTILE
from stereosplat.tables.formatting import format_level, format_view_selections, label_methods
from stereosplat.tables.notes import list_missing_reasons

if TYPE_CHECKING:
    from stereosplat.grid import Experiment
    from stereosplat.pipeline.survey import Survey

_MIN_CORRELATED_PAIRS = 8
_COVERAGE_WIDTH_PX = 48


def list_missing(scores: pd.DataFrame) -> list[str]:
    """Return a sentence for each missing metric of `scores`, or each missing metric and run of `Grid.results`."""
    return list_missing_reasons(scores["not_computed"].dropna())


def describe_captures(surveys: dict[str, Survey]) -> str:
    scenes = {name: survey.scene for name, survey in surveys.items()}
    training_counts = format_range([len(scene.train) for scene in scenes.values()])
    test_counts = format_range([len(scene.test) for scene in scenes.values()])
    flagged = join_words(name for name, survey in surveys.items() if survey.list_advice())
    assumed = join_words(name for name, scene in scenes.items() if scene.scale.is_assumed)
    return (
        f"The capture report {f'has warnings for {flagged}' if flagged else 'has no warnings'}. "
        f"{'Each' if len(scenes) > 1 else 'The'} scene has {training_counts} training and {test_counts} held-out "
        f"views, and its metric scale is {f'only assumed for {assumed}' if assumed else 'known'}."
    )


def describe_coverage(experiment: Experiment) -> str:
    """State the fraction of the pixels of the reduced held-out views that each initial point cloud projects into."""
    rows = []
    for name, scene in experiment.scenes.items():
        cameras = [view.limit_width(_COVERAGE_WIDTH_PX).camera for view in scene.test]
        for label, points in experiment.starting_points(name).items():
            fractions = [np.isfinite(camera.rasterize_depth(points.positions)).mean() for camera in cameras]
            rows.append((name, label, np.mean(fractions)))
    means = _average_over_scenes(pd.DataFrame(rows, columns=["scene", "start", "coverage"]), "coverage")
    if means.empty:
        return ""
    return (
        f"In held-out views reduced to {_COVERAGE_WIDTH_PX} pixels across, the fraction of pixels that contain an "
        f"initial point is {_list_by_method(means, '{:.0%}')}."
    )


def describe_training(histories: pd.DataFrame) -> str:
    last_rows = histories.groupby(["scene", "start"], sort=False).tail(1)
    return (
        f"After {format_range(last_rows['step'])} steps, the mean training loss is "
        f"{_list_by_method(_average_over_scenes(last_rows, 'loss'), '{:.3f}')}. "
        f"The models have {format_range(last_rows['gaussians'])} Gaussians."
    )


def compute_margins(scores: pd.DataFrame) -> list[Fact]:
    """Compare the method with the highest mean PSNR with the next best, and with the first method, the baseline.

    The interval is a t interval over the held-out views, paired by view and stratified by scene.
    """
    means = _average_over_scenes(scores, "psnr")
    if len(means) < 2:
        return []
    best, second = means.nlargest(2).index
    roles = {second: "next best", means.index[0]: "baseline"}
    psnr = label_methods(scores).pivot(index=["scene", "view"], columns="start", values="psnr")[means.index].dropna()
    facts = []
    for comparator in [name for name in roles if name != best]:
        differences = psnr[best] - psnr[comparator]
        by_scene = differences.groupby("scene").agg(["mean", "sem", "count"])
        margin = by_scene["mean"].mean()
        terms = (by_scene["sem"] / len(by_scene)) ** 2
        variance = terms.sum(skipna=False)
        degrees_of_freedom = variance**2 / (terms**2 / (by_scene["count"] - 1)).sum() if variance > 0 else np.nan
        half_width = stats.t.ppf(UPPER_QUANTILE, degrees_of_freedom) * np.sqrt(variance)
        verdict = f"{roles[comparator]}; {best} is better on {(differences > 0).sum()} of {len(psnr)} held-out views"
        interval = margin - half_width, margin + half_width
        facts.append(Fact("method", f"{best} over {comparator}", margin, "{:+.2f}", *interval, "dB PSNR", verdict))
    return facts


def describe_best_method(scores: pd.DataFrame) -> str:
    means = _average_over_scenes(scores, "psnr").sort_values(ascending=False)
    if means.empty:
        return ""
    best = means.index[0]
    if len(means) == 1:
        return f"The only method with results is {best}, with a mean PSNR of {means[best]:.2f} dB."
    margins = join_words(f"{means[best] - mean:.2f} dB above {name}" for name, mean in means.iloc[1:].items())
    masked = tables.mask_unshared_views(scores, ["scene", "start"])
    winners = {
        spec.title: (spec.sign * metric_means).idxmax()
        for metric, spec in METRIC_SPECS.items()
        if metric != "psnr" and metric in scores and len(metric_means := _average_over_scenes(masked, metric)) > 1
    }
    exceptions = join_words(f"{title} favours {name}" for title, name in winners.items() if name != best)
    agreement = (
        f"However, {exceptions}." if exceptions else f"It is also best in {format_count(len(winners), 'other metric')}."
    )
    scenes = format_count(len(_tabulate_scene_means(scores, "psnr")), "scene")
    return f"Over {scenes}, {best} has the highest mean PSNR, {means[best]:.2f} dB, which is {margins}. {agreement}"


def describe_disparities(disparities: pd.DataFrame, experiment: Experiment) -> str:
    measured = label_methods(disparities.dropna(subset="disparity_near_arcmin"))
    if measured.empty:
        return ""
    nearest = measured.groupby("start", sort=False)["disparity_near_arcmin"].max()
    return (
        f"The farthest content is at a disparity of {measured['disparity_far_arcmin'].min():+.0f} arcmin, and the "
        f"nearest at {_list_by_method(nearest, '{:+.0f} arcmin')}."
        f"{_describe_assumed_scales(experiment)}"
    )


def describe_gains(differences: pd.DataFrame) -> str:
    """State each method's mean gain in PSNR at each stride, from `tables.differences` by initialization."""
    rows = label_methods(differences[differences["metric"] == "psnr"])
    if rows.empty:
        return ""
    selections = format_view_selections(rows).replace({"1/1": "all views"})
    rows = rows.assign(views=selections.str.replace(r"^(1/\d+)$", r"\1 of the views", regex=True))
    clauses = []
    for method, method_rows in rows.groupby("start", sort=False):
        by_scene = method_rows.pivot_table("difference", "scene", "views", sort=False)
        complete = by_scene.dropna()  # else a difference between strides could be one between scenes
        if len(complete) and len(complete.columns) > 1:
            gains = join_words(f"{gain:+.2f} dB with {views}" for views, gain in complete.mean().items())
        else:
            gains = f"{method_rows['difference'].mean():+.2f} dB on average"
        clauses.append(f"{method} changes PSNR by {gains}")
    return f"Against {rows['baseline'].iloc[0]}, {'; '.join(clauses)}. {_describe_verdicts(rows)}"


def describe_ablations(differences_by_factor: Iterable[tuple[str, pd.DataFrame]]) -> str:
    """State the range of each setting's effect on PSNR, from pairs of a setting and its `tables.differences`."""
    sentences = []
    compared_rows = []
    for factor, differences in differences_by_factor:
        if len(rows := differences[differences["metric"] == "psnr"]):
            levels = join_words(map(format_level, rows[factor].unique()), "or")
            sentences.append(
                f"Setting {factor} to {levels} instead of {format_level(rows['baseline'].iloc[0])} changes PSNR by "
                f"{format_range(rows['difference'], '{:+.2f}')} dB."
            )
            compared_rows.append(rows)
    return " ".join([*sentences, _describe_verdicts(pd.concat(compared_rows))]) if sentences else ""


def describe_seed_noise(bounds: pd.DataFrame) -> str:
    """`bounds` is `tables.seed_deviations` with the column `bound` from `tables.seed_noise`."""
    rows = bounds[bounds["metric"] == "psnr"].dropna(subset="sd")
    if rows.empty:
        return ""
    return (
        f"Over {format_range(rows['runs'])} seeds, the standard deviation of PSNR is "
        f"{format_range(rows['sd'], '{:.2f}')} dB. With 95% probability, two runs that differ only in their seed are "
        f"within {format_range(rows['bound'], '{:.2f}')} dB of each other."
    )


def describe_binocular(scores: pd.DataFrame, experiment: Experiment) -> str:
    """`scores` has only the views that all ranked methods score."""
    means = _average_over_scenes(scores, BINOCULAR_SCORE).sort_values()
    if means.empty:
        return ""
    scene, view = scores.groupby(["scene", "view"])[BINOCULAR_SCORE].mean().idxmax()
    text = (
        f"The mean binocular score, where lower is better, is {_list_by_method(means, '{:.2f} arcmin')}. "
        f"The worst view is {view} of {scene}.{_describe_assumed_scales(experiment)}"
    )
    pairs = scores.dropna(subset=DISPARITY_ERROR)
    if len(pairs) < _MIN_CORRELATED_PAIRS:
        return f"{text} Too few stereo pairs have reference geometry to validate the score against."
    correlation = pairs[BINOCULAR_SCORE].corr(pairs[DISPARITY_ERROR], method="spearman")
    return f"{text} Over {len(pairs)} stereo pairs, its rank correlation with the disparity error is {correlation:.2f}."


def describe_fusion(verdicts: pd.DataFrame, errors: pd.DataFrame, scores: pd.DataFrame) -> str:
    """`verdicts` and `errors` are the tables of `grid.geometry.Geometry`, in percent."""
    sentences = [f"Fusion keeps {verdicts['kept'].xs('stereo', level='source').mean():.0f}% of the stereo depths."]
    if len(errors):
        clouds = errors[errors["source"] == "all"]
        covered, floating = (
            _list_by_method(_average_over_scenes(clouds, name), "{:.0f}%") for name in ("surface covered", "floating")
        )
        sentences.append(
            f"The true surface's coverage is {covered}, and the fraction of floating points is {floating}."
        )
    if len(means := _average_over_scenes(scores, DISPARITY_ERROR)):
        sentences.append(f"After training, the disparity error is {_list_by_method(means, '{:.1f} arcmin')}.")
    return " ".join(sentences)


def _tabulate_scene_means(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return means [scenes, method labels], in their order, for the scenes that all methods with values have."""
    rows = label_methods(table).dropna(subset=column)
    means = rows.groupby(["scene", "start"], sort=False)[column].mean().unstack()
    return means.reindex(columns=rows["start"].unique()).dropna().astype(float)


def _average_over_scenes(table: pd.DataFrame, column: str) -> pd.Series:
    return _tabulate_scene_means(table, column).mean().dropna()


def _list_by_method(values: pd.Series, template: str) -> str:
    return join_words(f"{template.format(value)} for {method}" for method, value in values.items())


def _describe_assumed_scales(experiment: Experiment) -> str:
    assumed = join_words(name for name, scene in experiment.scenes.items() if scene.scale.is_assumed)
    return f" These values depend on the assumed scale of {assumed}." if assumed else ""


def _describe_verdicts(differences: pd.DataFrame) -> str:
    """Count the differences beyond random variation, according to the column `verdict`."""
    total = format_count(len(differences), "comparison")
    if differences["seed_noise"].isna().any():
        count = ((differences["low"] > 0) | (differences["high"] < 0)).sum()
        return f"In {count} of {total} the difference exceeds the variation over views, but seed noise is unknown."
    count = differences["verdict"].isin(["better", "worse"]).sum()
    return f"In {count} of {total} the difference exceeds the variation over both views and seeds."
