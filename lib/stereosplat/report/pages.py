"""Conversion of executed notebooks to self-contained HTML pages."""

import copy
from typing import Any

import jinja2
from nbformat import NotebookNode

from stereosplat.grid.profile import Profile
from stereosplat.report.answers import list_recorded
from stereosplat.report.index import Index, get_title

PRIVATE_TAG = "private"  # shown on the notebook's page, but neither on the index nor in a shared archive
_UNPUBLISHED_TAGS = {"parameters", "injected-parameters", "explore"}  # local paths, and live widgets
# `details` folds a cell's code without a script.
_BODY_TEMPLATE = """{% extends "classic/base.html.j2" %}
{% block input_group %}<details class="code"><summary>Code</summary>{{ super() }}</details>{% endblock %}"""


def render_page(name: str, notebooks: dict[str, NotebookNode], profile: Profile, provenance: dict[str, str]) -> str:
    """Return one page's HTML.

    Args:
        name: A key of `notebooks`, or "index".
        notebooks: All executed notebooks by stem, for the navigation and the index.
        profile: Names the build and its generated scenes.
        provenance: The footer's terms and values.
    """
    from pygments.formatters import HtmlFormatter

    cells_by_stem = {stem: list_public_cells(notebook) for stem, notebook in notebooks.items()}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    return templates.get_template("page.html" if name in notebooks else "index.html").render(
        name=name,
        profile=profile,
        provenance=provenance,
        titles={stem: get_title(notebook.cells) for stem, notebook in notebooks.items()},
        index=None if name in notebooks else Index.from_cells(cells_by_stem),
        body=_render_body(notebooks[name]) if name in notebooks else None,
        code_style=HtmlFormatter().get_style_defs(".highlight"),
    )


def make_simulation_metadata(notice: str) -> dict[str, Any]:
    """Return the metadata of an output that marks its notebook's responses as simulated, with the sentence `notice`."""
    return {"stereosplat": {"simulation_notice": notice}}


def find_simulation_notice(cells: list[NotebookNode]) -> str | None:
    """Return the first notice in the metadata of the cells' outputs."""
    return next(iter(list_recorded(cells, "simulation_notice")), None)


def is_published(cell: NotebookNode) -> bool:
    """Return whether the cell appears on its notebook's page."""
    return not _UNPUBLISHED_TAGS & get_tags(cell)


def list_public_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """Return the first cell, which has the title, and the others that the index may quote."""
    first, *others = notebook.cells
    return [first, *(cell for cell in others if is_published(cell) and PRIVATE_TAG not in get_tags(cell))]


def get_tags(cell: NotebookNode) -> set[str]:
    return set(cell.metadata.get("tags", []))


def _render_body(notebook: NotebookNode) -> str:
    from nbconvert import HTMLExporter

    notebook = copy.deepcopy(notebook)
    notebook.metadata.pop("widgets", None)
    notebook.cells = [cell for cell in notebook.cells if is_published(cell)]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _is_visible(output)]
    # The other templates load scripts from a CDN.
    exporter = HTMLExporter(
        template_name="basic",
        raw_template=_BODY_TEMPLATE,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    return exporter.from_notebook_node(notebook)[0]


def _is_visible(output: NotebookNode) -> bool:
    """Return False for log messages, and for outputs that carry only metadata."""
    return output.get("name") != "stderr" and output.get("data") != {"text/plain": ""}
