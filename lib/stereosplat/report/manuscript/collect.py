"""Assembly of a manuscript's directory from executed notebooks, or from the outputs of other commands."""

from pathlib import Path

from nbformat import NotebookNode

from stereosplat import tables
from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.io.outputs import OutputDirectory
from stereosplat.plots.columns import TWO_COLUMN_SUFFIX, WIDTHS_IN, scale_pdf
from stereosplat.report import pages
from stereosplat.report.answers import list_recorded
from stereosplat.report.index import get_title
from stereosplat.report.manuscript import ANALYSIS_DIRECTORY, DOCUMENT_FILES, MAIN_FILE, METHODS_FILE
from stereosplat.report.manuscript.document import Document
from stereosplat.report.manuscript.run_directories import read_run_results
from stereosplat.report.manuscript.runs import describe_runs
from stereosplat.report.manuscript.study import describe_procedure, list_participant_names
from stereosplat.report.redaction import list_shareable_files
from stereosplat.study.bundle import BUNDLE_FILENAME, Bundle
from stereosplat.study.runs import find_run_directories
from stereosplat.tables.latex import make_latex_identifier


def list_methods(notebooks: dict[str, NotebookNode]) -> list[tuple[str, str]]:
    """Return the headings and paragraphs that the notebooks recorded with `record_methods`."""
    cells = [cell for notebook in notebooks.values() for cell in pages.list_public_cells(notebook)]
    return [paragraph for paragraphs in list_recorded(cells, "methods") for paragraph in paragraphs]


def collect_notebook_outputs(
    notebooks: dict[str, NotebookNode], build_path: Path, directory: Path, synthetic_scene_names: list[str]
) -> None:
    """Fill `directory` with the notebooks' methods, tables and charts, and the figures that their answers name.

    Args:
        notebooks: The executed notebooks by stem. The files of cells that `share` withholds are left out.
        build_path: Holds a directory of files for each stem.
        directory: An empty directory.
        synthetic_scene_names: Named in the caption of each figure of a notebook that reads captures.
    """
    document = Document(directory)
    document.add_methods(list_methods(notebooks))
    for stem, notebook in notebooks.items():
        paths = [path for name in list_shareable_files(notebook) if (path := build_path / stem / name).is_file()]
        has_scenes = synthetic_scene_names and "store" in notebook.metadata.get("papermill", {}).get("parameters", {})
        note = f" (with the synthetic scenes {', '.join(synthetic_scene_names)})" if has_scenes else ""
        caption = f"{get_title(notebook.cells)}{note}: "
        document.add_files(paths, f"{stem}-", caption)
        for name in dict.fromkeys(answer["figure"] for answer in list_recorded(notebook.cells, "answer")):
            path = build_path / stem / f"{name}.pdf"
            if path in paths and path.with_name(name + TWO_COLUMN_SUFFIX) not in paths:
                identifier = make_latex_identifier(f"{stem}-{name}")
                scale_pdf(path, directory / (identifier + TWO_COLUMN_SUFFIX), WIDTHS_IN[TWO_COLUMN_SUFFIX])
                document.add_figure(identifier, TWO_COLUMN_SUFFIX, caption, name)
    if document.paragraphs or document.floats:
        document.write()


def write_manuscript(paths: list[Path], output_directory: Path) -> Path:
    """Write the manuscript of `stereosplat manuscript`, and return the path of its main file.

    Args:
        paths: Study bundles, output directories of `analyse`, and directories in or under which runs are.
        output_directory: Its earlier manuscript is replaced.

    Raises:
        InputError: A path is none of those, or a study has no participant who finished.
    """
    output = OutputDirectory(output_directory, "manuscript", DOCUMENT_FILES)
    output.check()
    run_directories = []
    paragraphs: list[tuple[str, str]] = []
    analysis_directories = []
    for path in dict.fromkeys(path.resolve() for path in paths):
        if (path / BUNDLE_FILENAME).is_file():
            if not list_participant_names(path):
                raise InputError(f"No participant has finished the study in {path}. Leave it out until it has run.")
            paragraphs += describe_procedure(Bundle.from_directory(path), path.name).items()
        elif (path / ANALYSIS_DIRECTORY / METHODS_FILE).is_file():
            analysis_directories.append(path / ANALYSIS_DIRECTORY)
        else:
            run_directories += _find_runs(path)
    with output.replace_files() as staging_directory:
        document = Document(staging_directory)
        if run_directories:
            results = read_run_results(list(dict.fromkeys(run_directories)))
            document.add_methods(describe_runs(results).items())
            tables.mean_scores(results.assign(scene=results["case"])).save(staging_directory, "metrics")
            document.add_files([staging_directory / "metrics.tex"])
        document.add_methods(paragraphs)
        for index, directory in enumerate(analysis_directories, 1):
            with wrap_read_errors(directory / METHODS_FILE, "Repeat `stereosplat analyse`."):
                document.paragraphs.append((directory / METHODS_FILE).read_text("utf-8"))
            prefix = f"study{index}-" if len(analysis_directories) > 1 else ""
            document.add_files(directory.iterdir(), prefix)
        document.write()
    return output_directory / MAIN_FILE


def _find_runs(path: Path) -> list[Path]:
    try:
        return find_run_directories(path)
    except InputError:
        raise InputError(
            f"{path} holds no run, study or analysis; expected the --out directory of `stereosplat run`, `evaluate`, "
            f"`study build` or `analyse`. Repeat an analysis that has no {ANALYSIS_DIRECTORY}/{METHODS_FILE}."
        ) from None
