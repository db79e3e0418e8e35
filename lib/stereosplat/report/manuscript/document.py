"""A directory of LaTeX sources, with a two-column main.tex that includes them all."""

import importlib.resources
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from stereosplat.plots.columns import ONE_COLUMN_SUFFIX, TWO_COLUMN_SUFFIX, WIDTHS_IN
from stereosplat.report.manuscript import DOCUMENT_FILES, MAIN_FILE, METHODS_FILE, REFERENCES_FILE
from stereosplat.tables.latex import escape_latex, make_latex_identifier

_PREAMBLE = r"""% Build with: pdflatex main && bibtex main && pdflatex main && pdflatex main
\documentclass[twocolumn]{article}
\usepackage[textwidth=7in, textheight=9.2in, columnsep=0.4in]{geometry}
\usepackage{booktabs, graphicx}
\renewcommand{\topfraction}{0.95}
\renewcommand{\dbltopfraction}{0.95}
\renewcommand{\textfraction}{0.05}
\setcounter{topnumber}{5}
\setcounter{dbltopnumber}{5}
\setlength{\belowcaptionskip}{4pt}
\setlength{\emergencystretch}{3em}
\begin{document}
\section{Methods}
\input{methods}
"""
_FLOATS_PER_FLUSH = 12  # LaTeX queues only a limited number


@dataclass
class Document:
    """Collects the files of `directory`, which exists.

    Attributes:
        paragraphs: The methods section, as LaTeX. Repeated paragraphs are written once.
        floats: The LaTeX that includes each table and figure.
    """

    directory: Path
    paragraphs: list[str] = field(default_factory=list)
    floats: list[str] = field(default_factory=list)

    def add_methods(self, paragraphs: Iterable[tuple[str, str]]) -> None:
        """Add pairs of a plain-text heading and a paragraph in LaTeX."""
        self.paragraphs += format_paragraphs(paragraphs)

    def add_files(self, paths: Iterable[Path], prefix: str = "", caption: str = "") -> None:
        """Include the tables (.tex) and the column-sized figures among `paths`, copying them if they are elsewhere.

        Args:
            paths: Files of any type. Those about individual participants are skipped.
                A figure that has both widths is included at one column.
            prefix: Precedes each copy's name and label.
            caption: Plain text that precedes each figure's name in its caption.
        """
        paths = sorted(paths)
        for path in paths:
            suffix = next((suffix for suffix in (".tex", *WIDTHS_IN) if path.name.endswith(suffix)), None)
            if suffix is None or path.name in DOCUMENT_FILES or "by_participant" in path.name:
                continue
            name = path.name.removesuffix(suffix)
            identifier = make_latex_identifier(prefix + name)
            copy_path = self.directory / f"{identifier}{suffix}"
            if path != copy_path:
                shutil.copyfile(path, copy_path)
            if suffix == ".tex":
                if prefix:  # tables of different sources may have the same name
                    latex = copy_path.read_text("utf-8").replace("{tab:", f"{{tab:{make_latex_identifier(prefix)}")
                    copy_path.write_text(latex, encoding="utf-8")
                self.floats.append(rf"\input{{{identifier}}}")
            elif suffix == ONE_COLUMN_SUFFIX or path.with_name(name + ONE_COLUMN_SUFFIX) not in paths:
                self.add_figure(identifier, suffix, caption, name)

    def add_figure(self, identifier: str, suffix: str, caption: str, name: str) -> None:
        """Include the file `identifier` + `suffix` of the directory. Its caption is `caption`, then `name`."""
        environment = "figure*" if suffix == TWO_COLUMN_SUFFIX else "figure"
        text = f"{caption}{name.replace('_', ' ')}."
        lines = [
            rf"\begin{{{environment}}}[tp]",
            rf"\centering\includegraphics{{{identifier}{suffix}}}",
            rf"\caption{{{escape_latex(text[0].upper() + text[1:])}}}\label{{fig:{identifier}}}",
            rf"\end{{{environment}}}",
        ]
        self.floats.append("\n".join(lines))

    def write(self) -> None:
        """Write DOCUMENT_FILES."""
        files = format_methods_files(self.paragraphs)
        lines = [r"\bibliographystyle{plain}", r"\bibliography{references}"] if files[REFERENCES_FILE] else []
        # Floats of one kind keep their order, so alternating widths would leave pages half empty.
        floats = sorted(self.floats, key=lambda latex: (not latex.startswith(r"\input"), "{figure*}" in latex))
        for index, latex in enumerate(floats):
            lines += [r"\clearpage", latex] if index and not index % _FLOATS_PER_FLUSH else [latex]
        files[MAIN_FILE] = _PREAMBLE + "\n".join([*lines, "\\end{document}\n"])
        for name, text in files.items():
            (self.directory / name).write_text(text, encoding="utf-8")


def format_paragraphs(paragraphs: Iterable[tuple[str, str]]) -> list[str]:
    """Return the LaTeX of each pair of a plain-text heading and a paragraph in LaTeX."""
    return [f"\\paragraph{{{escape_latex(heading)}}}\n{text}\n" for heading, text in paragraphs]


def format_methods_files(paragraphs: Iterable[str]) -> dict[str, str]:
    """Return the text of METHODS_FILE, and of REFERENCES_FILE with exactly the entries that it cites."""
    methods = "\n".join(dict.fromkeys(paragraphs))
    cited_keys = {key.strip() for keys in re.findall(r"\\cite\{([^}]*)\}", methods) for key in keys.split(",")}
    library = importlib.resources.read_text("stereosplat.report", f"templates/{REFERENCES_FILE}", encoding="utf-8")
    entries = re.finditer(r"(?ms)^@\w+\{([^,]+),.*?^\}\n", library)
    return {METHODS_FILE: methods, REFERENCES_FILE: "\n".join(entry[0] for entry in entries if entry[1] in cited_keys)}
