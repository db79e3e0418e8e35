"""Figures that preview a user study, and that show its head motion."""

from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from stereosplat.io.images import Uint8Image, read_image
from stereosplat.io.method_origins import EXTERNAL
from stereosplat.plots.style import create_panels, draw_image, use_plot_style
from stereosplat.study.bundle import FILES_DIRECTORY, Bundle


@use_plot_style
def stimuli(bundle: Bundle, directory: Path, scene: str) -> Figure:
    """Plot the stimuli of `scene` from the bundle in `directory`: one row per option, one column per view.

    A bundle without on-axis images shows the left eye's.
    """
    items = [item for item in bundle.items if item.scene == scene]
    panel = items[0].panel
    figure, axes_grid = create_panels(len(items[0].options), len(items), panel.height / panel.width, scene)
    for item, axes_column in zip(items, axes_grid.T):
        for (option, stimulus), axes in zip(item.options.items(), axes_column):
            image = read_image(directory / FILES_DIRECTORY / str(stimulus.mono or stimulus.stereo))
            suffix = f"\n({EXTERNAL})" if stimulus.is_external else ""
            draw_image(axes, image[:, : item.panel.width], f"{item.view}: {option}{suffix}")
    return figure


@use_plot_style
def free_views(images_by_option: dict[str, dict[str, Uint8Image]], scene: str) -> Figure:
    """Plot the result of `report.study.render_free_views`: one row per option, one column per head position."""
    column_count = max(map(len, images_by_option.values()))
    figure, axes_grid = create_panels(len(images_by_option), column_count, 1, scene)
    for (option, images), axes_row in zip(images_by_option.items(), axes_grid):
        for (title, image), axes in zip(images.items(), axes_row):
            draw_image(axes, image, f"{option}: {title}")
    return figure


@use_plot_style
def screening(bundle: Bundle, directory: Path) -> Figure:
    """Plot one eye-check stimulus and one random-dot stereogram from the bundle in `directory`."""
    left_arrow, right_arrow = np.hsplit(read_image(directory / FILES_DIRECTORY / bundle.arrows["up"]["left"]), 2)
    left_dots, right_dots = np.hsplit(read_image(directory / FILES_DIRECTORY / bundle.stereograms[0]["up"]), 2)
    image_by_title = {
        "eye check, left eye": left_arrow,
        "eye check, right eye": right_arrow,
        "stereogram, left eye": left_dots,
        "stereogram, right eye": right_dots,
        "interocular difference": left_dots ^ right_dots,
    }
    figure, [axes_row] = create_panels(1, len(image_by_title), 1)
    for (title, image), axes in zip(image_by_title.items(), axes_row):
        draw_image(axes, image, title)
    return figure


@use_plot_style
def schedules(trials: pd.DataFrame) -> Figure:
    """Plot the trial order in each participant's first condition. `trials` is from `schedule.preview`."""
    is_first_condition = trials["condition"] == trials.groupby("participant")["condition"].transform("first")
    trials = trials[is_first_condition].rename(columns={"option_a": "shown first"})
    figure, [[axes]] = create_panels(1, 1, 0.32)
    sns.scatterplot(
        trials,
        x="trial",
        y="participant",
        hue="scene",
        hue_order=sorted(trials["scene"].unique()),
        style="shown first",
        style_order=sorted(trials["shown first"].unique()),
        s=min(140, (480 / trials["trial"].max()) ** 2),
        palette="colorblind" if trials["scene"].nunique() <= 10 else "husl",
        ax=axes,
    )
    axes.set(yticks=trials["participant"].unique(), ylim=(trials["participant"].max() + 0.6, 0.4))
    axes.grid(False)
    sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


@use_plot_style
def head_motion(head_paths: pd.DataFrame) -> Figure:
    """Plot where heads were and faced, and the frame times, pooled over all rows of `read_head_paths`.

    No individual's path is drawn.
    """
    title = "Simulated head motion" if head_paths["simulated"].any() else "Head motion"
    figure, [[*density_axes, time_axes]] = create_panels(1, 3, 0.85, title)
    frames = head_paths.dropna(subset="frame_ms")
    panels = [
        ("Position, from above", 100 * frames[["x_m", "z_m"]], "right (cm)", "forward (cm)"),
        ("Direction", frames[["yaw_deg", "pitch_deg"]], "yaw, to the right (°)", "pitch, upwards (°)"),
    ]
    percentages = 100 * frames["frame_ms"] / frames["frame_ms"].sum()
    norm = LogNorm(0.001, 10, clip=True)
    for axes, (panel_title, values, x_label, y_label) in zip(density_axes, panels):
        limit = max(1, values.abs().max(axis=None))
        edges = np.linspace(-limit, limit, 42)
        *_, mesh = axes.hist2d(*values.T.to_numpy(), edges, weights=percentages, cmap="mako_r", norm=norm, cmin=1e-9)
        mesh.set_rasterized(True)
        axes.set(title=panel_title, xlabel=x_label, ylabel=y_label, aspect=1)
    figure.colorbar(mesh, ax=density_axes, label="viewing time (%)", shrink=0.8, format="{x:g}")
    durations_ms, counts = np.unique(frames["frame_ms"], return_counts=True)
    time_axes.step(np.r_[0, durations_ms], 100 * np.r_[counts.sum(), counts[::-1].cumsum()[::-1]] / counts.sum())
    time_axes.set(title="Frame times", xlabel="frame time (ms)", ylabel="frames at least this long (%)", yscale="log")
    time_axes.yaxis.set_major_formatter("{x:g}")  # the default labels are formulas, which the style does not parse
    time_axes.tick_params(axis="y", which="minor", labelleft=False)
    return figure
