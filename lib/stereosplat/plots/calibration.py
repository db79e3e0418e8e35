"""Figures of coverage and power over simulated studies."""

import itertools

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from stereosplat.plots.preferences import LEGEND_BELOW, PALETTE, REFERENCE_LINE
from stereosplat.plots.style import create_panels, use_plot_style
from stereosplat.stats.intervals import CONFIDENCE_LEVEL
from stereosplat.stats.power import SIZE_COLUMNS, StudyPlan

_TARGET_POWER = 0.8
_LINE_STYLES = "-", "-.", "--"  # tests with equal effects have the same curve
_SIZE_TICKS = 2, 5, 10, 20, 50, 100, 200, 500, 1000


@use_plot_style
def coverage(table: pd.DataFrame) -> Figure:
    """Plot a table from `stats.calibration.coverage`, with a panel for each condition."""
    conditions = table.groupby("condition", sort=False)
    title = f"{table['studies'].iloc[0]:,} simulated studies"
    figure, [panels] = create_panels(1, len(conditions), 0.42, title, sharey=True)
    for (condition, rows), axes in zip(conditions, panels):
        sns.barplot(rows, x="share", y="method", hue="method", palette=PALETTE[: len(rows)][::-1], width=0.6, ax=axes)
        axes.hlines(rows["method"], rows["low"], rows["high"], color="0.15")
        axes.axvline(CONFIDENCE_LEVEL, **REFERENCE_LINE)
        axes.set(title=f"at the paper's {condition} values", xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), ylabel="")
        axes.set_xlabel("coverage of the 95% confidence interval")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@use_plot_style
def power(curves: pd.DataFrame) -> Figure:
    """Plot a table from `stats.calibration.power_curves`, with a panel for each varied size."""
    sweeps = curves.groupby("varied", sort=False)
    title = f"{curves['studies'].iloc[0]:,} simulated studies a point"
    figure, [panels] = create_panels(1, len(sweeps), 0.95, title, sharey=True)
    for (size_name, rows), axes in zip(sweeps, panels):
        for (test, curve), color in zip(rows.groupby("test", sort=False), PALETTE):
            sns.lineplot(curve, x="size", y="share", color=color, marker="o", label=test, legend=False, ax=axes)
            axes.fill_between(curve["size"], curve["low"], curve["high"], color=color, alpha=0.15, linewidth=0)
        axes.axhline(_TARGET_POWER, **REFERENCE_LINE)
        axes.set(xlabel=size_name, ylabel="power", ylim=(0, 1.02), xticks=rows["size"].unique())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*panels[0].get_legend_handles_labels(), **LEGEND_BELOW)
    return figure


@use_plot_style
def power_by_size(plan: StudyPlan) -> Figure:
    """Plot power against participants and against scenes. Of many tests, it shows an even selection by power."""
    tests = plan.tests["test"]
    title = "Simulated power"
    if len(tests) > len(PALETTE):
        indices = np.linspace(0, len(tests) - 1, len(PALETTE)).round().astype(int)
        title += f" of {len(indices)} of the {len(tests):,} tests, from the weakest to the strongest"
        tests = plan.tests.sort_values("power")["test"].iloc[indices]
    figure, [panels] = create_panels(1, 2, 0.7 + 0.015 * len(tests), title, sharey=True)
    for varied, fixed, axes in zip(SIZE_COLUMNS, SIZE_COLUMNS[::-1], panels):
        curves = plan.curves[plan.curves["varied"] == varied].groupby("test")
        lines = [
            axes.plot(varied, "power", data=curves.get_group(test), color=color, linewidth=2, linestyle=style)[0]
            for test, color, style in zip(tests, PALETTE, itertools.cycle(_LINE_STYLES))
        ]
        axes.axhline(plan.target, **REFERENCE_LINE)
        axes.axvline(getattr(plan.design, varied), **REFERENCE_LINE)
        axes.set(xscale="log", xlabel=varied, ylim=(0, 1.02), title=f"with {getattr(plan.design, fixed)} {fixed}")
        ticks = [tick for tick in _SIZE_TICKS if tick <= curves[varied].max().max()]
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel("power")
    figure.legend(lines, tests, **LEGEND_BELOW | {"ncols": 3})
    return figure
