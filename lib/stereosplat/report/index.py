"""The contents of the index page: a summary, and each notebook's answers in groups."""

import base64
import io
from dataclasses import dataclass, replace

from nbformat import NotebookNode
from PIL import Image

from stereosplat.report.answers import SOURCE_LABELS, Answer, Fact, Source, Topic, list_recorded

TOPIC_HEADINGS: dict[Topic, str] = {
    "method": "Which method reconstructs best?",
    "preference": "Which do people prefer?",
    "condition_effect": "Does stereo change their preference?",
    "metric_agreement": "Which metrics predict their preference?",
}
MAX_SUMMARY_FACTS = 4  # per topic, so that the summary fits one screen
# Each group's notebooks, by their stems without the number.
_NAMES_BY_GROUP = {
    "Reconstruction": "overview capture starts training scores stereo tables ablations seeds binocular fusion "
    "your_method vr_recipe",
    "Study": "study preferences scores_against_people planning",
    "Replication": "intervals replication",
}
_OTHER_GROUP = "Your notebooks"
_FINDING_TAG = "finding"
_THUMBNAIL_SIZE_PX = (640, 400)
_MAX_UNTAGGED_FINDING_LENGTH = 900


@dataclass(frozen=True)
class Entry:
    """A notebook on the index page. `cells` are those that the index may quote, beginning with the title's."""

    stem: str
    cells: list[NotebookNode]
    answers: list[Answer]

    @property
    def title(self) -> str:
        return get_title(self.cells)

    @property
    def group(self) -> str:
        name = self.stem.partition("_")[2]
        return next((group for group, names in _NAMES_BY_GROUP.items() if name in names.split()), _OTHER_GROUP)

    @property
    def question_html(self) -> str:
        """The paragraph after the title."""
        from nbconvert.filters import markdown2html

        return markdown2html(self.cells[0].source.partition("\n\n")[2].partition("\n\n")[0])

    def select_answers(self, is_simulated: bool) -> Entry:
        """Return a copy with only the simulated answers, or only the others, that have text."""
        answers = [answer for answer in self.answers if answer.text and (answer.source == "simulated") == is_simulated]
        return replace(self, answers=answers)

    def encode_thumbnail(self) -> dict[str, str] | None:
        """Return the `alt` text and JPEG `base64` of the figure that an answer names, or else of the first one."""
        name = next((answer.figure for answer in self.answers if answer.figure), "")
        outputs = [output for cell in self.cells for output in cell.get("outputs", [])]
        for output in (output for output in outputs if "image/png" in output.get("data", {})):
            alt = output.metadata.get("image/png", {}).get("alt", "")
            if name.replace("_", " ") in ("", alt):
                image = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"]))).convert("RGB")
                image.thumbnail(_THUMBNAIL_SIZE_PX)
                buffer = io.BytesIO()
                image.save(buffer, "JPEG", quality=85)
                return {"alt": alt, "base64": base64.b64encode(buffer.getvalue()).decode()}
        return None


@dataclass(frozen=True)
class SummaryTopic:
    """The facts of one topic from one source. `stem` names the notebook that recorded the first."""

    heading: str
    source: Source
    stem: str
    facts: list[Fact]


@dataclass(frozen=True)
class Index:
    """All notebooks in their order."""

    entries: list[Entry]
    source_labels = SOURCE_LABELS
    max_summary_facts = MAX_SUMMARY_FACTS

    @classmethod
    def from_cells(cls, cells_by_stem: dict[str, list[NotebookNode]]) -> Index:
        answers = {
            stem: list(map(Answer.from_json, list_recorded(cells, "answer"))) for stem, cells in cells_by_stem.items()
        }
        quote_untagged = not any(answers.values())  # a project that predates `record_answer`
        return cls(
            [
                Entry(stem, cells, answers[stem] or _quote_findings(cells, quote_untagged))
                for stem, cells in cells_by_stem.items()
            ]
        )

    def list_summary_topics(self, *sources: Source) -> list[SummaryTopic]:
        """Return each topic's facts from the first of `sources` that has any."""
        topics = []
        for topic, heading in TOPIC_HEADINGS.items():
            for source in sources:
                stems_and_facts = [
                    (entry.stem, fact)
                    for entry in self.entries
                    for answer in entry.answers
                    for fact in answer.facts
                    if (fact.topic, answer.source) == (topic, source)
                ]
                if stems_and_facts:
                    topics.append(
                        SummaryTopic(heading, source, stems_and_facts[0][0], [fact for _, fact in stems_and_facts])
                    )
                    break
        return topics

    def list_answered(self, is_simulated: bool) -> list[Entry]:
        """Return the entries that have simulated answers, or that have others, with only those answers."""
        return [selected for entry in self.entries if (selected := entry.select_answers(is_simulated)).answers]

    @property
    def groups(self) -> dict[str, list[Entry]]:
        """The entries with an answer that is not simulated, by heading."""
        entries = self.list_answered(is_simulated=False)
        groups = {
            group: [entry for entry in entries if entry.group == group] for group in [*_NAMES_BY_GROUP, _OTHER_GROUP]
        }
        return {group: entries for group, entries in groups.items() if entries}

    @property
    def unanswered_entries(self) -> list[Entry]:
        return [entry for entry in self.entries if not any(answer.text for answer in entry.answers)]

    @property
    def missing_reasons(self) -> list[str]:
        """Each distinct reason why a metric or a method was not computed."""
        answers = (answer for entry in self.entries for answer in entry.answers)
        return list(dict.fromkeys(reason for answer in answers for reason in answer.missing))


def get_title(cells: list[NotebookNode]) -> str:
    """Return the heading of a notebook's first cell."""
    return cells[0].source.partition("\n\n")[0].lstrip("# ")


def _quote_findings(cells: list[NotebookNode], quote_untagged: bool) -> list[Answer]:
    """Quote the stdout of the cells tagged `finding`. From a cell that records a simulation notice on, it is simulated.

    With `quote_untagged`, a notebook without that tag is quoted by the last cell that printed. Long text is then
    omitted rather than truncated, which could drop a caveat.
    """
    texts = [
        "".join(output.text for output in cell.get("outputs", []) if output.get("name") == "stdout").strip()
        for cell in cells
    ]
    indices = [index for index, cell in enumerate(cells) if _FINDING_TAG in cell.metadata.get("tags", [])]
    if quote_untagged and not indices:
        printing_indices = [index for index, text in enumerate(texts) if text]
        indices = [index for index in printing_indices[-1:] if len(texts[index]) <= _MAX_UNTAGGED_FINDING_LENGTH]
    answers = [
        Answer(texts[index], "simulated" if list_recorded(cells[: index + 1], "simulation_notice") else "measured")
        for index in indices
    ]
    notices = list_recorded(cells, "simulation_notice")[:1]
    quoted = "".join(answer.text for answer in answers)
    return [Answer(notice, "simulated") for notice in notices if notice not in quoted] + answers
