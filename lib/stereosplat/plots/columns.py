"""Copies of a chart at the widths of one and of two columns of a manuscript, with text of 7 to 9 points."""

import copy
import io
import itertools
import math
import textwrap
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure
from pypdf import PdfWriter

from stereosplat.plots.style import use_plot_style

ONE_COLUMN_SUFFIX = ".one-column.pdf"
TWO_COLUMN_SUFFIX = ".two-column.pdf"
WIDTHS_IN = {ONE_COLUMN_SUFFIX: 3.3, TWO_COLUMN_SUFFIX: 7.0}
MAX_HEIGHT_IN = 8.0  # leaves room for a caption
_SCALE = 0.72  # of text, lines and markers
_POINTS_PER_INCH = 72
_CHARACTERS_PER_INCH = 11  # of a title before scaling
_MAX_NARROW_PANEL_WIDTH_IN = 3.0  # two such panels still fit side by side in one column
_RASTER_DPI = 300


@use_plot_style
def save_column_figures(figure: Figure, path: Path) -> None:
    """Write <path> with each suffix of WIDTHS_IN, unless `figure` shows images or would be taller than a page.

    A figure whose panels cannot be rearranged gets only the width of two columns.
    """
    if any(axes.images for axes in figure.axes) or not any(axes.axison for axes in figure.axes):
        return
    if figure.get_figheight() * _SCALE > MAX_HEIGHT_IN:
        return
    # These are shared with the copy, because those of a categorical axis cannot be copied.
    units = [axis.get_units() for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
    resized = copy.deepcopy(figure, {id(unit): unit for unit in units})
    if resized.canvas.manager:
        pyplot.close(resized)  # else Jupyter would display it
    if resized.get_layout_engine() is None:
        resized.set_layout_engine("constrained")
    for suffix in (TWO_COLUMN_SUFFIX, ONE_COLUMN_SUFFIX):
        if suffix == ONE_COLUMN_SUFFIX:
            if not _is_simple_grid(figure):
                return
            _stack_panels(resized)
        resized.set_figwidth(WIDTHS_IN[suffix] / _SCALE)
        if resized.get_figheight() * _SCALE <= MAX_HEIGHT_IN:
            _fit_labels(resized)
            buffer = io.BytesIO()
            resized.savefig(buffer, format="pdf", dpi=_RASTER_DPI)
            scale_pdf(buffer, path.with_name(path.name + suffix), WIDTHS_IN[suffix])


def scale_pdf(source: Path | io.BytesIO, output_path: Path, width_in: float) -> None:
    """Write a one-page PDF scaled to `width_in`, or less if it would be taller than MAX_HEIGHT_IN."""
    writer = PdfWriter(clone_from=source)
    page = writer.pages[0]
    page.scale_by(_POINTS_PER_INCH * min(width_in / page.mediabox.width, MAX_HEIGHT_IN / page.mediabox.height))
    page.compress_content_streams()
    writer.write(output_path)


def _is_simple_grid(figure: Figure) -> bool:
    """Return whether each axes has its own cell of one grid. Twin axes, colour bars and insets do not."""
    specs = {spec for axes in figure.axes if (spec := axes.get_subplotspec())}
    return len(specs) == len(figure.axes) and len({spec.get_gridspec() for spec in specs}) == 1


def _stack_panels(figure: Figure) -> None:
    """Rearrange the panels in one or two columns, move the legend below them, and set the height to match."""
    for axes in [axes for axes in figure.axes if not axes.axison and not axes.texts]:
        figure.delaxes(axes)  # a copy's `remove` would change the original's lists
    specs = [spec for axes in figure.axes if (spec := axes.get_subplotspec())]
    old_row_count, old_column_count = specs[0].get_gridspec().get_geometry()
    if old_column_count > 1:
        is_narrow = figure.get_figwidth() / old_column_count <= _MAX_NARROW_PANEL_WIDTH_IN or len(specs) > 3
        column_count = 2 if is_narrow else 1
        row_count = math.ceil(len(specs) / column_count)
        grid = figure.add_gridspec(row_count, column_count)
        panels = figure.axes
        if old_row_count == 2 < old_column_count and len(panels) == 2 * old_column_count:  # rows become columns
            panels = [*itertools.chain(*zip(panels[:old_column_count], panels[old_column_count:]))]
        for index, axes in enumerate(panels):
            axes.set_subplotspec(grid[index])
            if len(axes.get_shared_y_axes().get_siblings(axes)) == len(specs):
                axes.tick_params(labelleft=index % column_count == 0)
                axes.yaxis.label.set_visible(index % column_count == 0)
            axes.tick_params(labelbottom=True)
        panel_height_in = min(figure.get_figheight() / old_row_count, 2.4)
        figure.set_figheight(0.4 + panel_height_in * row_count)
    legends = figure.legends
    figure.legends = []
    for legend in legends:
        labels = [text.get_text() for text in legend.get_texts()]
        legend_column_count = min(3, max(1, 42 // (max(map(len, labels), default=0) + 6)))
        handles: list[Any] = legend.legend_handles
        figure.legend(handles, labels, loc="outside lower center", ncols=legend_column_count, frameon=False)
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / legend_column_count))


def _fit_labels(figure: Figure) -> None:
    """Wrap titles and axis labels to their panel's width, and rotate names on the x axis that would overlap."""
    character_count = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    for text in figure.texts:
        text.set_text(textwrap.fill(text.get_text(), int(0.78 * character_count)))
    for axes in figure.axes:
        grid = axes.get_gridspec()
        margin = max((len(label.get_text()) for label in axes.get_yticklabels()), default=0)
        width = max(12, int((character_count - margin) / (grid.ncols if grid else 1) * 0.9))
        for location in ("left", "center"):
            axes.set_title(textwrap.fill(axes.get_title(location), width), loc=location)
        axes.xaxis.label.set_text(textwrap.fill(axes.get_xlabel(), width))
        labels = axes.get_xticklabels()
        if len(labels) * max((len(label.get_text()) + 1 for label in labels), default=0) > width and any(
            character.isalpha() for label in labels for character in label.get_text()
        ):
            axes.tick_params("x", labelrotation=40, labelrotation_mode="xtick")
