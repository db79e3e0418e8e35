import numpy as np
import pytest
from matplotlib import pyplot
from pypdf import PdfReader

from stereosplat.plots.columns import WIDTHS_IN, save_column_figures
from stereosplat.plots.style import create_panels, draw_image, use_plot_style


def list_font_sizes_pt(page):
    sizes = []
    page.extract_text(
        visitor_text=lambda text, matrix, _, __, size: text.strip() and sizes.append(size * abs(complex(*matrix[:2])))
    )
    return sizes


def test_a_chart_has_the_width_of_each_layout_with_legible_text_and_is_itself_unchanged(tmp_path):
    figure, [panels] = use_plot_style(create_panels)(1, 3, 0.8, "Title", sharey=True)
    for axes in panels[:2]:
        axes.plot(["a", "b"], [1, 2], label="line")
    panels[2].set_axis_off()
    figure.legend(loc="outside right center")
    size = figure.get_size_inches().tolist()
    save_column_figures(figure, tmp_path / "chart")
    for suffix, width_in in WIDTHS_IN.items():
        [page] = PdfReader(tmp_path / f"chart{suffix}").pages
        assert float(page.mediabox.width) == pytest.approx(72 * width_in)
        assert 7 <= min(list_font_sizes_pt(page)) <= max(list_font_sizes_pt(page)) <= 10
    assert (figure.get_size_inches().tolist(), len(figure.axes), len(figure.legends)) == (size, 3, 1)


def test_a_pyplot_figure_with_twin_axes_leaves_no_open_copy(tmp_path):
    figure, axes = pyplot.subplots()
    axes.twinx().yaxis.set_major_formatter(lambda value, _: f"{value} dB")
    save_column_figures(figure, tmp_path / "twin")
    pyplot.close(figure)
    assert [path.name for path in tmp_path.iterdir()] == ["twin.two-column.pdf"]
    assert not pyplot.get_fignums()


def test_images_and_charts_taller_than_a_page_are_skipped(tmp_path):
    figure, [[axes]] = create_panels(1, 1, 0.5)
    draw_image(axes, np.zeros((2, 2)))
    save_column_figures(figure, tmp_path / "image")
    save_column_figures(create_panels(3, 1, 0.5)[0], tmp_path / "tall")
    assert not list(tmp_path.iterdir())
