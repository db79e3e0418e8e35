"""Redaction for the shared archive: outputs derived from responses, participants' names and local paths."""

import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bs4 import BeautifulSoup
from nbformat import NotebookNode
from nbformat.v4 import new_output

from stereosplat.grid.profile import Profile
from stereosplat.report import pages
from stereosplat.report.execution import WRITTEN_FILES

AGGREGATE_TAG = "aggregate"
# The parameter and its default directory, a study's database, and the modules that read either.
_READS_RESPONSES = re.compile(
    r"responses|answers\.sqlite|stats(\.| import .*)analysis|study(\.| import .*)(database|export|tables)|head_paths"
)
_PERSONAL_HEADING = re.compile(r"(participant|observer|subject)([ _]id)?|age|gender|graphics[ _]background", re.I)
_DIRECTORY_PREFIX = re.compile(r"(?<![\w/.:)\]%°~-])~?(?:/[\w.@+-]+)+/(?=[\w.])")  # of an absolute path
_NOTICE = "Omitted from the shared copy: it may contain data on individual participants."
_NOTICE_HTML = f'<p class="notice">{_NOTICE}</p>'


def find_withheld_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """Return the cells tagged private and, from the first that may read responses, code cells not tagged aggregate."""
    withheld_cells = []
    may_hold_responses = False
    for cell in notebook.cells:
        tags = pages.get_tags(cell)
        may_hold_responses |= _may_read_responses(cell)
        if pages.PRIVATE_TAG in tags or (may_hold_responses and cell.cell_type == "code" and AGGREGATE_TAG not in tags):
            withheld_cells.append(cell)
    return withheld_cells


def _may_read_responses(cell: NotebookNode) -> bool:
    tags = pages.get_tags(cell)
    if cell.cell_type != "code" or "injected-parameters" in tags:
        return False
    # Declaring the parameter reads nothing. The first cell that uses it matches.
    source = re.sub(r"(?m)^responses\s*=.*", "", cell.source) if "parameters" in tags else cell.source
    return bool(_READS_RESPONSES.search(source))


def list_shareable_files(notebook: NotebookNode) -> list[str]:
    """Return the names of the files that the notebook wrote, except any that a withheld cell created or changed."""

    def get_written_files(cells: list[NotebookNode]) -> set[str]:
        return {name for cell in cells for name in cell.metadata.get(WRITTEN_FILES, [])}

    return sorted(get_written_files(notebook.cells) - get_written_files(find_withheld_cells(notebook)))


@dataclass(frozen=True)
class Redactor:
    """Removes personal data from notebooks, pages and tables.

    Attributes:
        participant_names: Names whose occurrence marks a text as personal.
        known_directories: Removed by exact match, because the general pattern stops at spaces.
        has_real_responses: If False, a withheld cell keeps its notice that the responses are simulated.
    """

    participant_names: list[str]
    known_directories: list[str]
    has_real_responses: bool

    @classmethod
    def from_profile(cls, profile: Profile, participant_names: Iterable[str], has_real_responses: bool) -> Redactor:
        directories = [profile.root, Path.home(), *(path.parent for path in profile.input_paths)]
        return cls(
            # A number or a single letter identifies no one, and would match almost any text.
            [name for name in participant_names if len(name) > 1 and any(map(str.isalpha, name))],
            [str(directory.resolve()) for directory in directories if directory.resolve().parents],
            has_real_responses,
        )

    def redact_notebook(self, notebook: NotebookNode) -> NotebookNode:
        """Return a copy without withheld cells' outputs, and without source that is private or names a participant."""
        notebook = copy.deepcopy(notebook)
        for cell in find_withheld_cells(notebook):
            if any(output.get("name") != "stderr" for output in cell.get("outputs", [])):
                cell.outputs = self._make_replacement_outputs(cell)
        for cell in notebook.cells:
            if pages.PRIVATE_TAG in pages.get_tags(cell) or self.contains_participant_name(cell.source):
                cell.source = "" if cell.cell_type == "code" else _NOTICE
                cell.metadata["transient"] = {"remove_source": cell.cell_type == "code"}  # hides the empty input box
                cell.pop("attachments", None)
        return notebook

    def _make_replacement_outputs(self, cell: NotebookNode) -> list[NotebookNode]:
        placeholder = new_output("display_data", {"text/html": _NOTICE_HTML})
        simulation_notice = None if self.has_real_responses else pages.find_simulation_notice([cell])
        if not simulation_notice:
            return [placeholder]
        placeholder.metadata = pages.make_simulation_metadata(simulation_notice)
        return [new_output("stream", name="stdout", text=simulation_notice), placeholder]

    def redact_page(self, html: str) -> str:
        """Remove paths, and outputs that are recognisably personal whatever their cell's tags."""
        page = BeautifulSoup(html, "html.parser")
        for output in page.select(".output_area"):
            title = " ".join(str(image.get("alt", "")) for image in output.select("img"))
            if self.is_personal(title, output.get_text(" "), (heading.get_text() for heading in output.select("th"))):
                output.replace_with(BeautifulSoup(_NOTICE_HTML, "html.parser"))
        for text in page.select("main")[0].find_all(string=True):
            if (redacted_text := self.remove_directories(text)) != text:
                text.replace_with(type(text)(redacted_text))
        return str(page)

    def redact_table(self, path: Path) -> str | None:
        """Return a CSV or LaTeX table without paths, or None if it is recognisably personal."""
        text = path.read_text("utf-8")
        unescaped = text.replace("\\_", "_")
        is_personal = self.is_personal(path.stem, unescaped, re.split(r"[,&\n]|\\\\", unescaped))
        return None if is_personal else self.remove_directories(text)

    def is_personal(self, title: str, text: str, headings: Iterable[str]) -> bool:
        """Return whether an output's title, text or column headings indicate data on individuals."""
        if "participant" in title.casefold() or any(map(_PERSONAL_HEADING.fullmatch, map(str.strip, headings))):
            return True
        return self.contains_participant_name(f"{title} {text}")

    def contains_participant_name(self, text: str) -> bool:
        """Return whether a name occurs in `text` as a whole word, ignoring case."""
        text = text.casefold()
        candidates = (name for name in map(str.casefold, self.participant_names) if name in text)
        return any(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text) for name in candidates)

    def remove_directories(self, text: str) -> str:
        """Reduce each absolute path in `text` to its last component."""
        for directory in sorted(self.known_directories, key=len, reverse=True):
            pattern = rf"(?<![\w/]){re.escape(directory)}(/|(?![\w.-]))"
            text = re.sub(pattern, lambda match: "" if match[1] else ".", text)
        return _DIRECTORY_PREFIX.sub("", text)
