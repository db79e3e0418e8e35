"""LaTeX for text and tables. It is for pdfLaTeX's default fonts, and needs only the packages booktabs and graphicx."""

import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stereosplat.tables.formatting import NOT_COMPUTED

_MATH_MACROS = {"↑": "uparrow", "↓": "downarrow", "→": "to", "±": "pm", "≤": "leq", "≥": "geq", "∞": "infty"}
_MATH_MACROS |= {"\N{MULTIPLICATION SIGN}": "times", "·": "cdot", "≈": "approx", "µ": "mu"}
_MATH_MACROS |= {  # the lower-case Greek letters, of which omicron and the final sigma have no such macro
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in map(chr, {*range(0x3B1, 0x3CA)} - {0x3BF, 0x3C2})
}
_TEXT_MACROS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "`": "`", "…": "ldots"}
_TEXT_MACROS |= {"ß": "ss", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE"}
_SYMBOLS = (
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {character: rf"$\{name}$" for character, name in _MATH_MACROS.items()}
    | {character: rf"\{name}{{}}" for character, name in _TEXT_MACROS.items()}
    | {"°": r"$^\circ$", "\N{MINUS SIGN}": "$-$", "\N{EN DASH}": "--", "\N{EM DASH}": "---", '"': "''"}
    | dict(zip("\u2018\u2019\u201c\u201d", ["`", "'", "``", "''"]))
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"))
_MISSING_CELL = "\N{EN DASH}"
# Widths in characters of \small text, for a column of 3.3 in and a page of 7 in.
_COLUMN_WIDTH = 56
_PAGE_WIDTH = 120
_CELL_PADDING = 2
_MAX_CELL_WIDTH = 45  # longer cells wrap
_MIN_SCALE = 0.75  # a table that would shrink further is split by columns
_MAX_LINES = 42  # per float; a longer table is split by rows
_FLOATS_PER_FLUSH = 10  # LaTeX queues only a limited number


def escape_latex(text: Any) -> str:
    """Return LaTeX that typesets `text` on one line. A character that pdfLaTeX lacks is shown as its code point."""
    normalized = unicodedata.normalize("NFC", " ".join(str(text).split()))
    normalized = re.sub(r"(?<![^\s\[(])-(?=\d)", "\N{MINUS SIGN}", normalized)
    escaped = "".join(
        "-{}" if character == next_character == "-" else _escape_character(character)  # else a dash's ligature
        for character, next_character in zip(normalized, normalized[1:] + " ")
    )
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped  # else an argument of a preceding line break


def make_latex_identifier(name: str) -> str:
    """Return a name that is valid as a label and as a file's stem. If it differs from `name`, it ends with its hash."""
    identifier = re.sub(r"[^A-Za-z0-9_+-]+", "-", name)
    return name if identifier == name else f"{identifier}-{zlib.crc32(name.encode()):08x}"


def format_latex_table(
    text: pd.DataFrame, bold: np.ndarray, show_index: bool, caption: str, label: str, comments: Sequence[str]
) -> str:
    """Return floats of one or two columns, split so that each fits a page.

    Args:
        text: The unescaped cells. Columns without any computed value are omitted, and named in a comment.
        bold: Boolean mask of the same shape.
        show_index: Whether the index of `text` heads the rows. Otherwise its first column does.
        caption: Plain text.
        label: The first float's label, or "".
        comments: Plain text for the source only.
    """
    text = text.astype(object).fillna("").astype(str)
    is_empty = text.isin([NOT_COMPUTED, ""]).all().to_numpy() & bool(len(text))
    omitted = [" ".join(map(str, _as_tuple(column))).strip() for column in text.columns[is_empty]]
    comments = [*comments, *([f"Omitted, having no values: {', '.join(omitted)}."] if omitted else [])]
    text = text.loc[:, ~is_empty]
    if text.empty:
        comments = [caption, *comments]
    elif text.eq(NOT_COMPUTED).any(axis=None):
        caption += " A dash marks a value that was not computed."
    floats = []
    parts = (
        [] if text.empty else _split_table(text.replace(NOT_COMPUTED, _MISSING_CELL), bold[:, ~is_empty], show_index)
    )
    for index, (tabular, width) in enumerate(parts):
        environment = "table" if width <= _COLUMN_WIDTH else "table*"
        heading = rf"\caption{{{escape_latex(caption)}}}" + (rf"\label{{{label}}}" if label else "")
        if index:
            origin = rf" from Table~\ref{{{label}}}" if label else ""
            heading = rf"\caption{{{escape_latex(caption)} Continued{origin}.}}"
        lines = [
            *([r"\clearpage"] if index and not index % _FLOATS_PER_FLUSH else []),
            rf"\begin{{{environment}}}[tp]",
            heading,
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            f"{tabular}}}",
            rf"\end{{{environment}}}",
        ]
        floats.append("\n".join(lines))
    return "".join(f"{line}\n" for line in [*(f"% {escape_latex(comment)}" for comment in comments), *floats])


def _escape_character(character: str) -> str:
    if character in _SYMBOLS or " " <= character <= "~":
        return _SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    code_point = f"{ord(character):04X}"
    if not character.isprintable():
        return "" if character == "\u200b" else f"[U+{code_point}]"
    return rf'\ifdefined\Umathchar\char"{code_point}{{}}\else[U+{code_point}]\fi{{}}'  # XeLaTeX and LuaLaTeX define it


def _as_tuple(label: Any) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def _split_table(text: pd.DataFrame, bold: np.ndarray, show_index: bool) -> Iterator[tuple[str, float]]:
    """Yield each part's `tabular` and its width in characters. Every part repeats the row and column headings."""
    header = np.array([_as_tuple(column) for column in text.columns], str).T
    cells = text.to_numpy(str)
    key_count = text.index.nlevels if show_index else 0
    if show_index:
        cells = np.hstack([np.array([_as_tuple(row) for row in text.index], str), cells])
        header = np.pad(header, ((0, 0), (key_count, 0)), constant_values="")
        bold = np.pad(bold, ((0, 0), (key_count, 0)))
    is_numeric = [all(not re.search(r"[^\W\d_]{3}", cell) for cell in column) for column in cells.T]
    lengths = np.char.str_len(cells)
    widths = np.maximum(lengths.max(axis=0).clip(max=_MAX_CELL_WIDTH), np.char.str_len(header[-1])) + _CELL_PADDING
    formats = [
        f"p{{{_MAX_CELL_WIDTH // 2}em}}" if length > _MAX_CELL_WIDTH else "r" if numeric and index >= key_count else "l"
        for index, (length, numeric) in enumerate(zip(lengths.max(axis=0), is_numeric))
    ]
    # Without an index, the leading columns of names identify a row.
    repeated_count = key_count or max(
        1, min(3, len(list(itertools.takewhile(lambda numeric: not numeric, is_numeric))))
    )
    groups = [
        list(group)
        for _, group in itertools.groupby(range(repeated_count, len(widths)), lambda index: header[0, index])
    ]
    max_width = _PAGE_WIDTH / _MIN_SCALE - widths[:repeated_count].sum()
    groups = [
        part
        for group in groups
        for part in ([group] if widths[group].sum() <= max_width else [[index] for index in group])
    ]
    for column_part in _partition([widths[group].sum() for group in groups], max_width):
        columns = [*range(repeated_count), *itertools.chain(*groups[column_part])]
        line_counts = np.ceil(lengths[:, columns].max(axis=1).clip(1) / _MAX_CELL_WIDTH)
        for rows in _partition(line_counts.tolist(), _MAX_LINES):
            lines = [
                rf"\begin{{tabular}}{{{''.join(formats[index] for index in columns)}}}",
                r"\toprule",
                *_format_header(header[:, columns]),
                r"\midrule",
                *_format_rows(cells[rows][:, columns], bold[rows][:, columns], key_count - 1),
                r"\bottomrule",
                r"\end{tabular}",
            ]
            yield "\n".join(lines), widths[columns].sum()


def _partition(sizes: list[float], capacity: float) -> list[slice]:
    """Split consecutive items into parts of similar total size, each within `capacity` unless it is one item."""
    target = sum(sizes) / max(1, math.ceil(sum(sizes) / max(capacity, 1)))
    starts = [0]
    total = 0.0
    for index, size in enumerate(sizes):
        if total and (total >= target or total + size > capacity):
            starts.append(index)
            total = 0
        total += size
    return list(map(slice, starts, [*starts[1:], len(sizes)]))


def _format_header(header: np.ndarray) -> Iterator[str]:
    """Yield the lines of headings [levels, columns]. Equal neighbours above the last level are merged."""
    for level in header[:-1]:
        spans = [(heading, len(list(group))) for heading, group in itertools.groupby(level)]
        yield " & ".join(rf"\multicolumn{{{count}}}{{c}}{{{escape_latex(name)}}}" for name, count in spans) + r" \\"
        ends = itertools.accumulate(count for _, count in spans)
        yield " ".join(rf"\cmidrule(lr){{{end - count + 1}-{end}}}" for (name, count), end in zip(spans, ends) if name)
    yield " & ".join(map(escape_latex, header[-1])) + r" \\"


def _format_rows(cells: np.ndarray, bold: np.ndarray, sparse_count: int) -> Iterator[str]:
    """Yield a line per row. In the first `sparse_count` columns, a heading that repeats the one above is omitted."""
    for index, (row, row_bold) in enumerate(zip(cells, bold)):
        repeats = (
            np.logical_and.accumulate(row == cells[index - 1]) & (np.arange(len(row)) < sparse_count) & (index > 0)
        )
        if index and sparse_count > 0 and not repeats[0]:
            yield r"\addlinespace"
        texts = (
            "" if is_repeated else rf"\bfseries {escape_latex(cell)}" if is_bold else escape_latex(cell)
            for cell, is_bold, is_repeated in zip(row, row_bold, repeats)
        )
        yield " & ".join(texts) + r" \\"
