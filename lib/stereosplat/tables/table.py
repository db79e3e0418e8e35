"""The table formatter: HTML for notebooks and reports, LaTeX, and unrounded CSV."""

import html
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stereosplat.io.text import format_csv
from stereosplat.tables.latex import format_latex_table, make_latex_identifier
from stereosplat.tables.notes import MissingReason

# Tables of metrics have up to 24 columns, which must fit the page's width.
_COMPACT_STYLES = [
    {"selector": "th, td", "props": "padding: 0.2em 0.5em; white-space: nowrap; font-size: 13px"},
    {"selector": "thead th", "props": "text-align: center"},
    {"selector": "thead th.level1", "props": "white-space: normal"},  # the labels of methods
]
_MISSING_CELL_CSS = (
    "display: inline-block; width: min-content; white-space: normal; font-size: 10px; line-height: 1; opacity: 0.7"
)


@dataclass(frozen=True, eq=False)
class Table:
    """A formatted table with the records that it was computed from.

    Attributes:
        caption: Plain text above the table. May be empty.
        data: Unrounded values, one record per row. Saved as CSV.
        text: The displayed cells, as unescaped strings.
        bold: Boolean mask with the labels of `text`.
        notes: Sentences that qualify the values, shown with the caption.
        show_index: Display the index of `text` as row headings, in a compact layout.
    """

    caption: str
    data: pd.DataFrame
    text: pd.DataFrame
    bold: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    show_index: bool = True

    @classmethod
    def from_text(cls, text: pd.DataFrame, caption: str = "", show_index: bool = False) -> Table:
        """Wrap cells that are already formatted."""
        return cls(caption, text, text, show_index=show_index)

    def save(self, directory: Path, name: str) -> None:
        """Write <name>.csv and <name>.tex."""
        (directory / f"{name}.csv").write_text(format_csv(self.data), encoding="utf-8")
        self.save_latex(directory, name)

    def save_latex(self, directory: Path, name: str) -> None:
        """Write <name>.tex, with the label tab:<name>."""
        latex = self.to_latex(f"tab:{make_latex_identifier(name)}")
        (directory / f"{name}.tex").write_text(latex, encoding="utf-8")

    def to_latex(self, label: str = "") -> str:
        """Return floats for a manuscript, as `format_latex_table` does. A MissingReason becomes a comment."""
        reasons = [note for note in self.notes if isinstance(note, MissingReason)]
        caption = " ".join([self.caption, *(note for note in self.notes if note not in reasons)])
        return format_latex_table(self.text, self._get_bold_mask(), self.show_index, caption, label, reasons)

    def to_html(self) -> str:
        """Return the caption, the notes and the complete table, with all text escaped."""
        lines = [f"<strong>{html.escape(self.caption)}</strong>"] if self.caption else []
        lines += [f"<small>{html.escape(note)}</small>" for note in self.notes]
        header = f"<p>{'<br>'.join(lines)}</p>" if lines else ""
        if not len(self.text):
            return header
        styler = self.text.rename_axis(index=lambda _: None, columns=lambda _: None).style.format(_escape_html)
        styler.format_index(_escape_html).format_index(_escape_html, axis="columns")
        if self.bold is not None:
            styler.apply(lambda _: np.where(self._get_bold_mask(), "font-weight: bold", ""), axis=None)
        if self.show_index:
            styler.set_table_styles(_COMPACT_STYLES)
        else:
            styler.hide(axis="index")
        return header + styler.to_html(max_rows=len(self.text), max_columns=len(self.text.columns))

    def _repr_html_(self) -> str:
        return self.to_html()

    def _get_bold_mask(self) -> np.ndarray:
        if self.bold is None or self.text.empty:
            return np.zeros(self.text.shape, bool)
        return self.bold.reindex_like(self.text).eq(True).to_numpy()


def _escape_html(cell: Any) -> str:
    """Escape a cell. Placeholders such as "not computed" are set small, so that they do not widen their column."""
    text = html.escape(str(cell))
    return f'<span style="{_MISSING_CELL_CSS}">{text}</span>' if text.startswith("not ") else text
