"""The outputs of `stereosplat analyse`: a self-contained report, its figures and its tables."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from stereosplat.io.outputs import OutputDirectory
from stereosplat.plots import preferences
from stereosplat.plots.style import save_figure
from stereosplat.report import conclusions, summaries, wording
from stereosplat.report.manuscript import ANALYSIS_DIRECTORY
from stereosplat.report.manuscript.analysis import write_analysis_latex
from stereosplat.stats.analysis import Analysis

# The tables of release 0.6, which wrote no manifest, with the end of each header.
_LEGACY_HEADER_ENDINGS = {
    **dict.fromkeys(["glmm", "comparisons", "by_participant", "by_scene", "mean", "biases"], b",simulated,option"),
    **dict.fromkeys(["participants", "scale"], b",simulated"),
    "agreement": b",simulated,option",
    "trials": b",file,row",
}
_TABLE_NAMES = (
    *(*_LEGACY_HEADER_ENDINGS, "pairwise", "exclusions", "unfinished"),
    *("wins", "interaction", "ratings", "rating_comparisons"),
)
_FIGURE_NAMES = "by_participant", "by_scene", "glmm", "scale", "wins", "agreement"
_REPORT_FILE = "report.html"


def write_report(analysis: Analysis, inputs: Sequence[Path], output_directory: Path) -> Path:
    """Replace the previous outputs in `output_directory`, and return the report's path. `inputs` are never replaced."""
    figure_names = [f"figures/{name}.{suffix}" for name in _FIGURE_NAMES for suffix in ("png", "pdf")]
    file_names = [*figure_names, *(f"{name}.csv" for name in _TABLE_NAMES), ANALYSIS_DIRECTORY, _REPORT_FILE]
    output = OutputDirectory(
        output_directory, "analyse", file_names, inputs=inputs, read_legacy_files=_list_legacy_files
    )
    output.check()

    tables = {name: analysis.format_table_csv(name) for name in _TABLE_NAMES}
    display_tables = summaries.build_tables(analysis)
    figures = {
        "by_participant": preferences.by_participant(analysis),
        "by_scene": preferences.by_scene(analysis),
        "glmm": preferences.glmm(analysis),
    }
    if len(analysis.scale):
        figures["scale"] = preferences.scale(analysis)
        figures["wins"] = preferences.win_matrix(analysis)
    if len(analysis.frames):
        figures["agreement"] = preferences.scores_against_people(analysis.frames, analysis.label)

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    with output.replace_files() as staging_directory:
        (staging_directory / "figures").mkdir()
        images = {name: save_figure(figure, staging_directory / "figures" / name) for name, figure in figures.items()}
        page = templates.get_template("analysis.html").render(
            analysis=analysis,
            files=[(Path(name).name, count) for name, count in analysis.trial_counts_by_file.items()],
            images={name: base64.b64encode(png).decode() for name, png in images.items()},
            tables=display_tables,
            conclusions=conclusions,
            wording=wording,
        )
        (staging_directory / _REPORT_FILE).write_text(page, encoding="utf-8")
        for name, text in tables.items():
            (staging_directory / f"{name}.csv").write_text(text, encoding="utf-8")
        write_analysis_latex(analysis, display_tables, figures, staging_directory / ANALYSIS_DIRECTORY)
    return output_directory / _REPORT_FILE


def _list_legacy_files(directory: Path) -> list[str] | None:
    """Identify, by their contents, the outputs of a release that wrote no manifest."""

    def read_if_present(name: str) -> bytes:
        return (directory / name).read_bytes() if (directory / name).is_file() else b""

    page = read_if_present(_REPORT_FILE)
    if " · stereosplat</title>".encode() not in page or b"<h2>The mixed model</h2>" not in page:
        return None
    file_names = [_REPORT_FILE]
    for name, ending in _LEGACY_HEADER_ENDINGS.items():
        if read_if_present(f"{name}.csv").partition(b"\n")[0].rstrip().endswith(ending):
            file_names.append(f"{name}.csv")
    for stem in (f"figures/{name}" for name in _FIGURE_NAMES):
        if b'base64,%s"' % base64.b64encode(read_if_present(f"{stem}.png")) in page:
            file_names.append(f"{stem}.png")
            if b"/Creator (Matplotlib" in read_if_present(f"{stem}.pdf"):
                file_names.append(f"{stem}.pdf")
    return file_names
