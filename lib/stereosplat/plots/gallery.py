"""Display of figures and tables in a notebook, with a copy of each on disk."""

import base64
from pathlib import Path

import pandas as pd
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from stereosplat.plots.columns import save_column_figures
from stereosplat.plots.style import save_figure
from stereosplat.tables.table import Table


class Gallery:
    """Displays a notebook's results and saves them in `directory`."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        pd.set_option("display.max_colwidth", None)  # pandas would truncate the notes that qualify a value

    def show(self, name: str, figure: Figure) -> None:
        """Display a figure, and save it as <name>.png and <name>.pdf and, if it is a chart, at both column widths."""
        display(Image(save_figure(figure, self.directory / name), alt=name.replace("_", " ")))
        save_column_figures(figure, self.directory / name)

    def table(self, name: str, table: Table) -> None:
        """Display a table, and save it as <name>.csv and <name>.tex."""
        table.save(self.directory, name)
        display(table)

    def show_latex_table(self, name: str, table: Table | None) -> None:
        """Display a table, and save only <name>.tex. For tables whose unrounded CSV is saved separately."""
        if table is not None:
            table.save_latex(self.directory, name)
            display(table)

    def show_gif(self, name: str, gif: bytes) -> None:
        """Display an animation, and save it as <name>.gif."""
        (self.directory / f"{name}.gif").write_bytes(gif)
        display(HTML(f'<img alt="wiggle view" src="data:image/gif;base64,{base64.b64encode(gif).decode()}">'))
