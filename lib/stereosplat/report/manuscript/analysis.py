"""The LaTeX sources that `stereosplat analyse` writes."""

from pathlib import Path

from matplotlib.figure import Figure

from stereosplat.plots.columns import save_column_figures
from stereosplat.report.manuscript.document import Document
from stereosplat.report.manuscript.study import describe_study
from stereosplat.stats.analysis import Analysis
from stereosplat.tables.table import Table


def write_analysis_latex(analysis: Analysis, tables: dict[str, Table], figures: dict[str, Figure], path: Path) -> None:
    """Create the directory `path`, with the tables and figures by name, the methods section and main.tex."""
    path.mkdir()
    for name, table in tables.items():
        table.save_latex(path, name)
    for name, figure in figures.items():
        if name != "by_participant":
            save_column_figures(figure, path / name)
    document = Document(path)
    document.add_methods(describe_study(analysis).items())
    document.add_files(path.iterdir())
    document.write()
