"""Material for a paper: LaTeX tables, column-sized figures, and a methods section with its references."""

MAIN_FILE = "main.tex"
METHODS_FILE = "methods.tex"
REFERENCES_FILE = "references.bib"
DOCUMENT_FILES = METHODS_FILE, REFERENCES_FILE, MAIN_FILE
ANALYSIS_DIRECTORY = "latex"  # within the output of `analyse`
