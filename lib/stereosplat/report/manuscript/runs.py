"""Methods paragraphs on reconstruction. `results` has the columns of `Grid.results`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stereosplat.capture.split import HOLDOUT_INTERVAL, STRIDE_SPLIT
from stereosplat.initialization.registry import METHODS
from stereosplat.io.method_origins import BUILT_IN, EXTERNAL, EXTERNAL_POINTS, ORIGIN_COLUMN
from stereosplat.io.metric_columns import BINOCULAR_SCORE, CVVDP, DISPARITY_ERROR, METRIC_SPECS
from stereosplat.pipeline.settings import HYPERPARAMETER_NAMES, PAPER_RECIPE, VR_RECIPE, get_default_percentile
from stereosplat.report.phrases import format_count, format_range, join_words
from stereosplat.tables.formatting import format_level
from stereosplat.tables.latex import escape_latex

_SOURCE_PHRASES = {
    "sfm": "SfM points",
    "vggt": r"points predicted by VGGT~\cite{wang2025vggt}",
    "mvs": "points from plane-sweep multi-view stereo",
    "stereo": "depths from PatchMatch stereo",
    "depth": "depth maps that we supplied",
}
_ORIGIN_PHRASES = {
    EXTERNAL: "was trained with another tool, and only evaluated here",
    EXTERNAL_POINTS: "was initialized from points that we supplied",
}
_METRIC_PHRASES = {
    "psnr": "PSNR",
    "ssim": r"SSIM~\cite{wang2004ssim}",
    "lpips_vgg": r"LPIPS with a VGG backbone~\cite{zhang2018perceptual}",
    "lpips_alex": r"LPIPS with an AlexNet backbone~\cite{zhang2018perceptual}",
    CVVDP: r"ColorVideoVDP~\cite{mantiuk2024colorvideovdp}",
    "isqoe": r"iSQoE~\cite{tamir2024stereoscopic}",
    "stereoqa": r"StereoQA-Net~\cite{zhou2019dual}",
    BINOCULAR_SCORE: "stereosplat's binocular score",
    DISPARITY_ERROR: "the disparity error against reference geometry",
}


def describe_runs(results: pd.DataFrame, training_heading: str = "Training") -> dict[str, str]:
    """Return paragraphs by heading on the methods, their training and their evaluation. Unfinished runs are ignored.

    If `results` has a column `init`, it names each run's initialization. Otherwise `start` does.
    """
    finished = results.dropna(subset="size")
    if finished.empty:
        return {}
    keys = ["scene", "stride", "split", "start"]
    runs = finished.assign(test_views=finished.groupby(keys, dropna=False)["view"].transform("count"))
    runs = runs.drop_duplicates(keys)
    methods = " ".join(_describe_method(name, rows) for name, rows in runs.groupby("start", sort=False))
    if _SOURCE_PHRASES["sfm"] in methods:
        methods += r" SfM points were triangulated from the training views with COLMAP~\cite{schoenberger2016sfm}."
    return {
        "Compared methods": methods,
        training_heading: " ".join([*_describe_data(runs), *_describe_training(runs)]),
        "Evaluation": " ".join(_describe_evaluation(finished)),
    }


def describe_sweep(results: pd.DataFrame, factor: str) -> dict[str, str]:
    """Return a paragraph by heading on an experiment that varies the setting `factor`."""
    runs = results.dropna(subset=["size", factor])
    if runs[factor].nunique() < 2:
        return {}
    levels = join_words(map(format_level, runs[factor].unique()))
    cases = runs.drop_duplicates(["scene", "training_views"])
    scenes = join_words(f"{case.scene} ({case.training_views:.0f} training views)" for case in cases.itertuples())
    text = (
        f"We trained {join_words(runs['start'].unique())} on {scenes} "
        f"with {factor} set to {levels}, for {format_range(runs['steps'])} steps."
    )
    return {f"Varying {factor}": escape_latex(text)}


def _describe_method(name: str, runs: pd.DataFrame) -> str:
    subject = rf"The method \emph{{{escape_latex(name)}}}"
    first = runs.iloc[0]
    if first[ORIGIN_COLUMN] != BUILT_IN:
        return f"{subject} {_ORIGIN_PHRASES[first[ORIGIN_COLUMN]]}."
    method = METHODS[first.get("init", name)]
    imported_sources = [source for source in ("vggt", "depth") if _is_set(runs[source]).any()]
    sources = join_words(_SOURCE_PHRASES[source] for source in dict.fromkeys([*method.sources, *imported_sources]))
    text = f"{subject} was initialized from {sources}"
    text += ", filtered by their mutual consistency, with holes filled." if method.is_fused else "."
    percentiles = runs["confidence_percentile"].astype(object).replace("default", get_default_percentile(method.name))
    if percentiles.dropna().astype(float).any():
        percentile = _describe_values(runs.assign(percentile=percentiles), "percentile")
        text += f" Predicted points below percentile {percentile} of confidence were dropped."
    return text


def _describe_data(runs: pd.DataFrame) -> list[str]:
    scenes = runs["scene"].unique()
    sentences = [f"We used {format_count(len(scenes), 'scene')}: {escape_latex(join_words(scenes))}."]
    if synthetic := join_words(runs.loc[runs["data"] == "generated", "scene"].unique()):
        sentences.append(f"The images of {escape_latex(synthetic)} are synthetic, rendered by ray tracing.")
    splits = runs["split"].fillna(STRIDE_SPLIT).astype(str)
    is_even = splits.str.startswith("linspace:")
    is_strided = (splits == STRIDE_SPLIT) & (runs["stride"] > 1)
    # A prepared scene keeps its own split under the default settings, so the counts must confirm the rule.
    is_complete = np.ceil((runs["training_views"] + runs["test_views"]) / HOLDOUT_INTERVAL) == runs["test_views"]
    if (is_even | is_strided | (is_complete & (splits == STRIDE_SPLIT))).all():
        sentences.append(f"One image in {HOLDOUT_INTERVAL}, in the order of their names, was held out.")
    if is_strided.any():
        sentences.append(f"The other images were subsampled with a stride of {_describe_values(runs, 'stride')}.")
    if is_even.any():
        counts = _describe_values(runs[is_even], "training_views")
        sentences.append(f"Sparse training sets had {counts} evenly spaced views.")
    sizes = _describe_values(runs, "size", lambda size: size.replace(" x ", "\N{MULTIPLICATION SIGN}"))
    sentences.append(
        f"A scene had {format_range(runs['training_views'])} training and {format_range(runs['test_views'])} "
        f"held-out views, of {sizes} pixels."
    )
    return sentences


def _describe_training(runs: pd.DataFrame) -> list[str]:
    trained = runs[runs[ORIGIN_COLUMN] != EXTERNAL]
    if trained.empty:
        return []
    sentences = [
        r"Models were trained with stereosplat's implementation of 3D Gaussian Splatting~\cite{kerbl3Dgaussians} for "
        f"{_describe_values(trained, 'steps')} steps, with the random seed {_describe_values(trained, 'seed')}."
    ]
    if names := join_words(trained.loc[trained["recipe"] == VR_RECIPE, "start"].unique()):
        sentences.append(
            rf"For {escape_latex(names)} we used stereosplat's \emph{{{VR_RECIPE}}} recipe, which changes the initial "
            "Gaussians and the training schedule, and adds a depth loss and opacity decay."
        )
    if trained["max_points"].notna().any():
        sentences.append(f"The budget of dense initial points was {_describe_values(trained, 'max_points')}.")
    overrides = []
    for name in [name for name in HYPERPARAMETER_NAMES if name in trained and _is_set(trained[name]).any()]:
        values = _describe_values(trained, name)
        overrides.append(f"{escape_latex(name)} to {values}")
    defaults = "the defaults" if (trained["recipe"] == PAPER_RECIPE).all() else "each recipe's defaults"
    prefix = f"We set {join_words(overrides)}; the other" if overrides else "The"
    return [*sentences, f"{prefix} hyperparameters were {defaults}."]


def _describe_evaluation(results: pd.DataFrame) -> list[str]:
    metrics = join_words(_METRIC_PHRASES[name] for name in METRIC_SPECS if results[name].notna().any())
    sentences = [f"We computed {metrics} for each held-out view, and report means over views."] if metrics else []
    baseline_mm = _describe_values(results, "ipd_m", lambda metres: f"{1000 * metres:g}")
    sentences.append(
        f"Stereo pairs were rendered with parallel cameras {baseline_mm}~mm apart, whose principal points were shifted "
        f"to converge at {_describe_values(results, 'convergence_m')}~m."
    )
    if names := join_words(results.loc[results["scale_is_assumed"].eq(True), "scene"].unique()):
        sentences.append(f"The metric scale of {escape_latex(names)} was assumed, not measured.")
    return sentences


def _is_set(values: pd.Series) -> pd.Series:
    """Return where a setting applies and is not at its default."""
    return values.notna() & (values.astype(object) != "default")


def _describe_values(runs: pd.DataFrame, column: str, format_value: Callable[[Any], str] = format_level) -> str:
    """Return the distinct values of `column` as LaTeX, each with its methods or scenes if those determine it."""
    runs = runs.dropna(subset=column)
    texts = runs[column].map(format_value)
    for key in ("start", "scene") if texts.nunique() > 1 else ():
        if (texts.groupby(runs[key]).nunique() == 1).all():
            groups = runs[key].groupby(texts, sort=False)
            return escape_latex(join_words(f"{text} ({', '.join(names.unique())})" for text, names in groups))
    return escape_latex(join_words(texts.unique(), "or"))
