"""Rating scales, and the scoring of the Simulator Sickness Questionnaire (SSQ).

The SSQ follows Kennedy, Lane, Berbaum and Lilienthal (1993), https://doi.org/10.1207/s15327108ijap0303_3.
"""

from collections.abc import Mapping
from dataclasses import dataclass

SSQ = "ssq"
# By name, the question and the labels of the values 1, 2, ...
BUILT_IN_SCALES = {
    "comfort": (
        "How comfortable was that to look at?",
        ["Very uncomfortable", "Uncomfortable", "Neither", "Comfortable", "Very comfortable"],
    ),
    "confidence": (
        "How confident are you in your choice?",
        ["Not at all: I guessed", "Slightly", "Moderately", "Very", "Completely"],
    ),
}
# By item, the wording and the initials of the subscales that it loads on.
SSQ_SYMPTOMS = {
    "general_discomfort": ("General discomfort", "no"),
    "fatigue": ("Fatigue", "o"),
    "headache": ("Headache", "o"),
    "eyestrain": ("Eyestrain", "o"),
    "difficulty_focusing": ("Difficulty focusing", "od"),
    "increased_salivation": ("Increased salivation", "n"),
    "sweating": ("Sweating", "n"),
    "nausea": ("Nausea", "nd"),
    "difficulty_concentrating": ("Difficulty concentrating", "no"),
    "fullness_of_head": ("Fullness of head", "d"),
    "blurred_vision": ("Blurred vision", "od"),
    "dizzy_eyes_open": ("Dizziness with eyes open", "d"),
    "dizzy_eyes_closed": ("Dizziness with eyes closed", "d"),
    "vertigo": ("Vertigo (losing the sense of upright)", "d"),
    "stomach_awareness": ("Stomach awareness (just short of nausea)", "n"),
    "burping": ("Burping", "n"),
}
_SSQ_PROMPT = "How much is this affecting you right now?"
_SSQ_LABELS = ["None", "Slight", "Moderate", "Severe"]  # of the values 0 to 3
_SSQ_SUBSCALE_WEIGHTS = {"nausea": 9.54, "oculomotor": 7.58, "disorientation": 13.92}
_SSQ_TOTAL_WEIGHT = 3.74


@dataclass(frozen=True)
class RatingItem:
    """One question. Its labels have consecutive values from `minimum`, and `item` is empty outside the SSQ."""

    rating: str
    question: str
    labels: list[str]
    minimum: int = 1
    item: str = ""
    prompt: str = ""  # shown below the question


def list_ssq_items() -> list[RatingItem]:
    return [RatingItem(SSQ, wording, _SSQ_LABELS, 0, item, _SSQ_PROMPT) for item, (wording, _) in SSQ_SYMPTOMS.items()]


def compute_ssq_scores(value_by_item: Mapping[str, int]) -> dict[str, float]:
    """Return the three weighted subscale scores and the total score, from the 16 symptoms' values, 0 to 3.

    The total weights the sum of the unweighted subscales, so a symptom of two subscales counts twice.
    """
    sums = {
        subscale: sum(value_by_item[item] for item, (_, initials) in SSQ_SYMPTOMS.items() if subscale[0] in initials)
        for subscale in _SSQ_SUBSCALE_WEIGHTS
    }
    scores = {subscale: weight * sums[subscale] for subscale, weight in _SSQ_SUBSCALE_WEIGHTS.items()}
    scores["total"] = _SSQ_TOTAL_WEIGHT * sum(sums.values())
    return {f"{SSQ}_{name}": round(score, 2) for name, score in scores.items()}


def list_ssq_score_rows(value_by_item: Mapping[str, int]) -> list[dict[str, str | float]]:
    """Return the columns `rating`, `value`, `minimum` and `maximum` of each score of one complete SSQ."""
    maxima = compute_ssq_scores(dict.fromkeys(SSQ_SYMPTOMS, len(_SSQ_LABELS) - 1))
    return [
        {"rating": name, "value": score, "minimum": 0, "maximum": maxima[name]}
        for name, score in compute_ssq_scores(value_by_item).items()
    ]
