"""A notebook's answers to its question, stored in the metadata of its outputs for the index."""

import html
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from IPython.display import display

from stereosplat.errors import validate_choices

if TYPE_CHECKING:
    from nbformat import NotebookNode

# "measured": from this build's runs or real responses. "recorded": measured earlier, and shipped in data/paper.
Source = Literal["measured", "recorded", "published", "simulated"]
Topic = Literal["method", "preference", "condition_effect", "metric_agreement"]
SOURCE_LABELS = {"measured": "", "recorded": "Recorded earlier", "published": "Published", "simulated": "Simulated"}
_NUMERIC_FIELDS = "value", "low", "high"


@dataclass(frozen=True)
class Fact:
    """One row of the summary at the top of the index.

    Attributes:
        topic: Selects the summary's heading.
        label: What `value` measures, such as "stereo: union over sfm".
        value: The estimate. NaN if it is not computed.
        value_format: A `str.format` template for one number, such as "{:.0%}" or "{:+.2f}".
        low: The lower bound of the 95% confidence interval, or NaN.
        high: Its upper bound, or NaN.
        unit: Follows the interval, such as "dB".
        verdict: The conclusion in a few words, such as "inconclusive, p = 0.21".
    """

    topic: Topic
    label: str
    value: float
    value_format: str
    low: float = math.nan
    high: float = math.nan
    unit: str = ""
    verdict: str = ""

    def __post_init__(self) -> None:
        validate_choices("topic", [self.topic], get_args(Topic))
        self.value_format.format(0.0)  # fails in the notebook's cell, not when the index is rendered

    def format_value(self) -> str:
        return "not computed" if math.isnan(self.value) else self.value_format.format(self.value)

    def format_interval(self) -> str:
        """Return "[low, high]", or "" if there is no interval."""
        if math.isnan(self.low) or math.isnan(self.high):
            return ""
        return f"[{self.value_format.format(self.low)}, {self.value_format.format(self.high)}]"


@dataclass(frozen=True)
class Answer:
    """The arguments of one call of `record_answer`."""

    text: str
    source: Source = "measured"
    facts: tuple[Fact, ...] = ()
    missing: tuple[str, ...] = ()
    figure: str = ""

    def to_json(self) -> dict[str, Any]:
        """Return JSON-compatible data. Numbers become strings, because JSON has no NaN or infinity."""
        facts = [
            asdict(fact) | {name: str(float(getattr(fact, name))) for name in _NUMERIC_FIELDS} for fact in self.facts
        ]
        return asdict(self) | {"facts": facts}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Answer:
        facts = (Fact(**{**fact, **{name: float(fact[name]) for name in _NUMERIC_FIELDS}}) for fact in data["facts"])
        return cls(data["text"], data["source"], tuple(facts), tuple(data["missing"]), data["figure"])


def record_answer(
    *sentences: str,
    source: Source = "measured",
    facts: Iterable[Fact] = (),
    missing: Iterable[str] = (),
    figure: str = "",
) -> None:
    """Display an answer to the notebook's question, and record it for the index.

    Args:
        *sentences: Full sentences in plain text, which become one paragraph. Empty ones are dropped.
        source: Where the numbers come from. The index labels all but "measured", and sets "simulated" apart.
        facts: Rows for the index's summary.
        missing: A sentence for each metric or method that was not computed. The index lists each once.
        figure: The name, as passed to `Gallery.show`, of the index's thumbnail. By default, the first figure.

    Raises:
        InputError: `source` is unknown.
    """
    validate_choices("source", [source], SOURCE_LABELS)
    answer = Answer(" ".join(filter(None, sentences)), source, tuple(facts), tuple(missing), figure)
    label = SOURCE_LABELS[source] if answer.text else ""
    lines = list(filter(None, [f"{label}: {answer.text}" if label else answer.text, *answer.missing]))
    data = {"text/plain": "\n".join(lines)}
    if lines:
        data["text/html"] = f'<p class="answer">{"<br>".join(map(html.escape, lines))}</p>'
    display(data, raw=True, metadata={"stereosplat": {"answer": answer.to_json()}})


def record_methods(paragraphs: dict[str, str]) -> None:
    """Record paragraphs for the manuscript's methods section, as LaTeX by plain-text heading. Nothing is displayed."""
    display({"text/plain": ""}, raw=True, metadata={"stereosplat": {"methods": list(paragraphs.items())}})


def list_recorded(cells: Iterable[NotebookNode], key: str) -> list[Any]:
    """Return what the cells' outputs recorded under `key`, in order."""
    records = (
        output.get("metadata", {}).get("stereosplat", {}) for cell in cells for output in cell.get("outputs", [])
    )
    return [record[key] for record in records if key in record]
