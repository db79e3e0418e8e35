"""Compilation of LaTeX sources in tests."""

import re
import shutil
import subprocess

import pytest
from pypdf import PdfReader

requires_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
SPECIAL_NAMES = ["my_method", "50%", "R&D", "#1 {x} ~^$", r"\input{absent}", "[a]*--<b>", "Zoë τ 東京"]


def compile_latex(directory):
    """Build `directory`/main.tex, assert that everything fits and resolves, and return the PDF's text."""
    pdflatex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "main"]
    has_references = (directory / "references.bib").read_text()
    for command in [pdflatex, *([["bibtex", "main"], pdflatex] if has_references else []), pdflatex]:
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", timeout=300)
        assert process.returncode == 0, process.stdout[-2000:]
    log = (directory / "main.log").read_text(errors="replace")
    assert not re.findall(r"Overfull.*|Float too large.*|.*undefined.*|.*multiply.defined.*|Missing character.*", log)
    return " ".join(" ".join(page.extract_text() for page in PdfReader(directory / "main.pdf").pages).split())
