"""Figures of preferences. Each has its analysis's label as a title, so a figure of simulated responses says so."""

import math
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.special import expit

from stereosplat.plots.style import FIGURE_WIDTH_IN, create_panels, use_plot_style
from stereosplat.stats import agreement
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.choices import label_contrasts, sort_rows
from stereosplat.stats.responses import CONDITIONS

PALETTE = sns.color_palette("colorblind")
LEGEND_BELOW: dict[str, Any] = {"loc": "outside lower center", "ncols": 4, "frameon": False}
REFERENCE_LINE: dict[str, Any] = {"color": "0.15", "linewidth": 1, "linestyle": ":"}
_ROTATED_LABELS: dict[str, Any] = {"rotation": 35, "ha": "right"}
_MAX_SLANTED_LABELS = 20
_MAX_BARS = 50
_MAX_HORIZONTAL_LABEL_CHARACTERS = 110
_MAX_PANELS = 6
_MAX_ANNOTATED_CELLS = 150
_MAX_HEATMAP_HEIGHT_IN = 12.0


@use_plot_style
def by_participant(analysis: Analysis) -> Figure:
    """Plot each participant's preference, like the paper's Figures 5 and 7."""
    return _plot_preferences(analysis, analysis.by_participant, "participant")


@use_plot_style
def by_scene(analysis: Analysis) -> Figure:
    """Plot each scene's preference, like the paper's Figures 6 and 8."""
    return _plot_preferences(analysis, analysis.by_scene, "scene")


@use_plot_style
def glmm(analysis: Analysis) -> Figure:
    """Plot each fit's conditional preference, with its Wald and corrected confidence intervals."""
    labels = label_contrasts(analysis.glmm).rename("condition")
    fits = analysis.glmm.set_index(labels)[["logit", "low", "high", "wald_low", "wald_high"]].astype(float)
    wald = fits.assign(low=fits["wald_low"], high=fits["wald_high"])
    table = pd.concat({"Wald": wald, "corrected t (our default)": fits}, names=["method"]).reset_index()
    return intervals(table, analysis.label, f"conditional preference for {analysis.option}, with 95% interval")


@use_plot_style
def intervals(table: pd.DataFrame, title: str, label: str) -> Figure:
    """Plot estimates with their confidence intervals on the probability scale.

    Args:
        table: A row for each `method` and `condition`, with `logit`, `low` and `high` in logits.
        title: The figure's title.
        label: The x-axis label.
    """
    conditions = table["condition"].unique()
    methods = table.groupby("method", sort=False)
    figure, [[axes]] = create_panels(1, 1, (0.9 + 0.3 * len(table)) / FIGURE_WIDTH_IN, title)
    figure.set_figheight(max(figure.get_figheight(), 0.2 * len(table)))
    for index, (method, rows) in enumerate(methods):
        y = np.arange(len(rows)) + 0.7 * (index + 0.5) / len(methods) - 0.35
        color = PALETTE[len(methods) - 1 - index]
        axes.hlines(y, expit(rows["low"]), expit(rows["high"]), color=color, linewidth=2.5, label=method)
        axes.scatter(expit(rows["logit"]), y, color=color, zorder=3)
    for index in np.flatnonzero(table.groupby("condition", sort=False)["logit"].count() == 0).tolist():
        axes.text(0.52, index, "not computed", va="center")
    axes.axvline(0.5, **REFERENCE_LINE)
    axes.set_yticks(range(len(conditions)), conditions)
    axes.set(xlim=(0, 1), ylim=(len(conditions) - 0.5, -0.5), xlabel=label)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.grid(False)
    figure.legend(**LEGEND_BELOW)
    return figure


@use_plot_style
def scale(analysis: Analysis) -> Figure:
    """Plot the JOD scores, with a panel for each condition and connected group of options."""
    groups = analysis.scale.groupby(["condition", "group"], sort=False)
    heights = groups.size().to_numpy() + 3
    figure, panels = create_panels(len(groups), 1, 0.1, analysis.label, height_ratios=heights, sharex=True)
    figure.set_figheight(0.7 + 0.23 * heights.sum())
    colors = _get_condition_colors(analysis.scale)
    has_several_groups = analysis.scale["group"].max() > 1
    for ((condition, group), rows), [axes] in zip(groups, panels):
        sns.scatterplot(rows, x="jod", y="option", color=colors[condition], s=50, zorder=3, ax=axes)
        axes.hlines(rows["option"], rows["jod_low"], rows["jod_high"], color=colors[condition])
        axes.set_title(f"{condition}, group {group}" if has_several_groups else condition, loc="left")
        axes.set(xlabel="score in JOD, with 95% interval", ylabel="", ylim=(len(rows) - 0.5, -0.5))
    return figure


@use_plot_style
def win_matrix(analysis: Analysis) -> Figure:
    """Plot the win fractions of each condition that has a scale, with the options in its order."""
    rankings = analysis.scale.groupby("condition", sort=False)["option"]
    column_count = min(len(rankings), 3 if rankings.size().max() <= 5 else 1)
    row_count = math.ceil(len(rankings) / column_count)
    figure, panels = create_panels(row_count, column_count, 0.1, analysis.label)
    figure.set_figheight(0.4 + row_count * min(2 + 0.3 * rankings.size().max(), _MAX_HEATMAP_HEIGHT_IN))
    for (condition, ranking), axes in zip(rankings, panels.flat):
        wins = analysis.wins[analysis.wins["condition"] == condition]
        _draw_heatmap(axes, wins.pivot(index="option", columns="comparator", values="share").loc[ranking, ranking])
        axes.set_title(f"{condition}: wins of the row", loc="left")
    for axes in panels.flat[len(rankings) :]:
        axes.set_axis_off()
    return figure


@use_plot_style
def scores_against_people(frames: pd.DataFrame, title: str) -> Figure:
    """Plot preference against each metric's difference, with a point for each scene, condition and comparator."""
    scenes = agreement.by_scene(frames).assign(condition=label_contrasts)
    metrics = scenes.groupby("score", sort=False)
    colors = _get_condition_colors(scenes)
    encoding = {"hue": "condition", "style": "condition", "palette": colors}
    encoding |= {"hue_order": list(colors), "style_order": list(colors)}
    column_count = min(len(metrics), 4)
    row_count = math.ceil(len(metrics) / column_count)
    figure, panels = create_panels(row_count, column_count, 0.32 * column_count, title, sharey=True)
    for (metric, rows), axes in zip(metrics, panels.flat):
        spec = agreement.KNOWN_SCORES[metric]
        sns.scatterplot(rows, x="difference", y="share", **encoding, s=60, legend=axes is panels[0, 0], ax=axes)
        axes.axhline(0.5, **REFERENCE_LINE)
        axes.axvline(0, **REFERENCE_LINE)
        axes.set(title=spec.heading, xlabel="difference (better is right)", ylabel="preference", ylim=(-0.03, 1.05))
        axes.xaxis.set_inverted(not spec.higher_is_better)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels.flat[len(metrics) :]:
        axes.set_axis_off()
    panels[0, 0].get_legend().remove()
    figure.legend(**LEGEND_BELOW)
    return figure


def _plot_preferences(analysis: Analysis, table: pd.DataFrame, factor: str) -> Figure:
    """Plot a panel for each condition and comparator, with the mean over participants as a line and band.

    Above _MAX_PANELS, each is a row of one heat map instead.
    """
    means = analysis.mean.assign(label=label_contrasts(analysis.mean))
    labels = label_contrasts(table)
    if len(means) > _MAX_PANELS:
        figure, [[axes]] = create_panels(1, 1, 0.1, analysis.label)
        figure.set_figheight(min(2 + 0.25 * len(means), _MAX_HEATMAP_HEIGHT_IN))
        fractions = table.assign(label=labels).pivot(index="label", columns=factor, values="share")
        _draw_heatmap(axes, fractions.loc[means["label"], sort_rows(table[[factor]].drop_duplicates())[factor]])
        axes.set_title(f"preference for {analysis.option} by {factor}", loc="left")
        return figure
    figure, panels = create_panels(len(means), 1, 0.28, analysis.label)
    colors = _get_condition_colors(table)
    for mean, [axes] in zip(means.itertuples(), panels):
        _draw_fractions(axes, table[labels == mean.label], factor, colors[mean.condition])
        axes.axhspan(mean.low, mean.high, color="0.5", alpha=0.2, linewidth=0)
        axes.axhline(mean.share, color="0.15", linewidth=1)
        axes.axhline(0.5, **REFERENCE_LINE)
        interval = f" (95% CI {mean.low:.1%} to {mean.high:.1%})" if mean.participants > 1 else ""
        axes.set_title(f"{mean.label}: mean preference for {analysis.option} {mean.share:.1%}{interval}", loc="left")
        axes.set(ylabel="preference", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.grid(False)
    return figure


def _draw_fractions(axes: Axes, rows: pd.DataFrame, factor: str, color: Any) -> None:
    """Draw a labelled bar for each row or, above _MAX_BARS rows, points in ascending order."""
    x = np.arange(len(rows))
    if len(rows) <= _MAX_BARS:
        sns.barplot(x=x, y=rows["share"].to_numpy(), color=color, errorbar=None, width=0.7, ax=axes)
        needs_rotation = rows[factor].str.len().max() * len(rows) > _MAX_HORIZONTAL_LABEL_CHARACTERS
        axes.set_xticks(x, rows[factor], **(_ROTATED_LABELS if needs_rotation else {}))
        axes.vlines(x, rows["low"], rows["high"], color="0.15", linewidth=1.2)
        axes.set_xlabel(factor)
    else:
        rows = rows.sort_values("share")
        sns.scatterplot(x=x, y=rows["share"].to_numpy(), color=color, s=14, lw=0, zorder=3, ax=axes)
        axes.vlines(x, rows["low"], rows["high"], color="0.75", linewidth=0.5)
        axes.set_xlabel(f"{factor}, by rank")


def _draw_heatmap(axes: Axes, fractions: pd.DataFrame) -> None:
    """Draw fractions on a scale that diverges from chance. An axis of over _MAX_BARS names has no labels."""
    image = axes.imshow(fractions.to_numpy(float), cmap="RdBu", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.grid(False)
    axes.set_facecolor("0.8")  # cells without trials
    x_options = _ROTATED_LABELS if fractions.shape[1] <= _MAX_SLANTED_LABELS else {"rotation": 90}
    for axis, names, options in [(axes.xaxis, fractions.columns, x_options), (axes.yaxis, fractions.index, {})]:
        names = names if len(names) <= _MAX_BARS else names[:0]
        axis.set_ticks(range(len(names)), names, **options)
    if fractions.size > _MAX_ANNOTATED_CELLS:
        axes.figure.colorbar(image, format=PercentFormatter(1), aspect=40)
        return
    for (row, column), fraction in np.ndenumerate(fractions):
        if not np.isnan(fraction):
            color = "white" if abs(fraction - 0.5) > 0.3 else "0.15"
            axes.text(column, row, f"{fraction:.0%}", ha="center", va="center", color=color)


def _get_condition_colors(table: pd.DataFrame) -> dict[str, Any]:
    """Assign colours so that each of CONDITIONS has the same one in every figure."""
    names = list(table["condition"].unique())
    order = list(dict.fromkeys([*CONDITIONS, *names])) if set(names) & set(CONDITIONS) else names
    return {name: PALETTE[order.index(name) % len(PALETTE)] for name in names}
