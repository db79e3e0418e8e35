"""Methods paragraphs on a user study: its procedure from a bundle, and its participants and tests from an analysis."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd

from stereosplat.io.metric_columns import METRIC_SPECS
from stereosplat.report.phrases import format_count, format_range, join_words
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.model import RANDOM_FACTORS
from stereosplat.study import patterns
from stereosplat.study.bundle import DATABASE_FILENAME, Bundle
from stereosplat.study.database import StudyDatabase
from stereosplat.study.design import Condition
from stereosplat.study.ratings import SSQ
from stereosplat.study.schedule import build_schedule
from stereosplat.tables.latex import escape_latex

_MAX_LISTED_NAMES = 8
_RANK_PHRASES = {
    "difference": "where the options differed most in {}",
    "worst": "with the worst mean {}",
    "best": "with the best mean {}",
}
_RATING_TIME_PHRASES = {
    "baseline": "Before the session",
    "trial": "After each trial",
    "block": "After each condition",
    "session": "After the session",
}
_LAYOUT_PHRASES = {"side by side": "side by side", "toggled": "toggled in one position"}


def list_participant_names(directory: Path) -> list[str]:
    """Return the participants, other than pilots, who finished the study whose bundle is in `directory`."""
    if not (directory / DATABASE_FILENAME).exists():
        return []
    with closing(StudyDatabase(directory)) as database:
        participants = database.get_participants().values()
    return [person.name for person in participants if person.status == "finished" and not person.pilot]


def describe_study(analysis: Analysis, studies_directory: str | Path | None = None) -> dict[str, str]:
    """Return paragraphs by heading on the responses and their analysis.

    Args:
        analysis: Only the tables that it computed are described.
        studies_directory: Holds bundles. The procedure of each that has one of the analysed participants is included.
    """
    paragraphs: dict[str, str] = {}
    for path in sorted(Path(studies_directory).glob(f"*/{DATABASE_FILENAME}")) if studies_directory else ():
        if analysis.trials["participant"].isin(list_participant_names(path.parent)).any():
            paragraphs |= describe_procedure(Bundle.from_directory(path.parent), path.parent.name)
    heading = "Simulated responses" if analysis.is_simulated else "Participants"
    paragraphs[heading] = escape_latex(" ".join(_describe_responses(analysis)))
    paragraphs["Statistical analysis"] = " ".join(_describe_tests(analysis))
    return paragraphs


def describe_procedure(bundle: Bundle, name: str) -> dict[str, str]:
    """Return a paragraph by heading on the design of the study called `name`."""
    design = bundle.design
    view_counts = pd.Series([item.scene for item in bundle.items]).value_counts(sort=False)
    views = f"{format_range(view_counts)} {'view' if view_counts.max() == 1 else 'views'}"
    sentences = [
        f"In a two-alternative forced-choice study, participants compared {join_words(design.options or [])} "
        f"on {views} of {'each of ' if len(view_counts) > 1 else ''}{format_count(len(view_counts), 'scene')}."
    ]
    if design.rank_by:
        metric = METRIC_SPECS[design.rank_by].title if design.rank_by in METRIC_SPECS else design.rank_by
        sentences.append(f"Views were selected {_RANK_PHRASES[design.rank].format(metric)}.")
    if design.views:
        sentences.append(f"We chose the views of {join_words(design.views)}.")
    if len(design.options or []) > 2:
        pairs = "every pair of options" if design.pairs == "all" else "one pair of options, in rotation"
        sentences.append(f"For each view, a participant saw {pairs}.")
    if len(design.conditions) > 1:
        sentences.append(f"The viewing condition varied {design.assignment} participants.")
    for condition in design.conditions:
        sentences.append(
            f"In the {condition} condition, {_describe_presentation(bundle, condition)}, and the question was "
            f"\N{LEFT DOUBLE QUOTATION MARK}{design.get_question(condition)}\N{RIGHT DOUBLE QUOTATION MARK}"
        )
    if design.conditions != ["mono"]:
        sentences.append(
            "Before using the headset, participants had to pass a check that each eye saw only its own image, and "
            f"{patterns.STEREOGRAMS_TO_PASS} of {len(bundle.stereograms)} random-dot stereograms."
        )
    sentences.append(
        "Trials were blocked by scene and shuffled for each participant, the order within a pair was counterbalanced, "
        f"and the options were not named. A response was accepted once each stimulus had been shown for "
        f"{design.min_view_s:g} s, with no time limit, and a grey field of {design.trial_grey_s:g} s separated trials."
    )
    steps = build_schedule(bundle, design.conditions[0], slot=0, participant_seed=0)
    if break_count := sum(step.show.get("notice") == "break" for step in steps):
        sentences.append(f"Each condition had {format_count(break_count, 'break')} of {design.break_s:g} s.")
    return {f"Procedure of {name}": " ".join([*map(escape_latex, sentences), *_describe_ratings(bundle)])}


def _describe_ratings(bundle: Bundle) -> Iterator[str]:
    for when, names in bundle.design.ratings.items():
        items = [item for item in bundle.design.list_rating_items(when) if item.rating != SSQ]
        scales = [escape_latex(f"rated {item.rating} on a {len(item.labels)}-point scale") for item in items]
        questionnaires = [r"completed the Simulator Sickness Questionnaire~\cite{kennedy1993ssq}"] * (SSQ in names)
        yield f"{_RATING_TIME_PHRASES[when]}, participants {join_words(scales + questionnaires)}."


def _describe_presentation(bundle: Bundle, condition: Condition) -> str:
    if condition == "mono":
        layouts = join_words((_LAYOUT_PHRASES[layout] for layout in sorted({i.layout for i in bundle.items})), "or")
        return f"on-axis images were shown on a monitor, {layouts}"
    if condition == "free":
        free = bundle.design.free
        return (
            f"participants could move their head within {free.radius_m:g} m of a held-out camera, and toggled between "
            f"models that a headset rendered live, with at most {free.max_gaussians:,} Gaussians and spherical "
            f"harmonics of degree at most {free.sh_degree}"
        )
    stimuli = "stereo pairs" if condition == "stereo" else "on-axis images, the same for both eyes,"
    widths = format_range(item.panel.fov_deg for item in bundle.items)
    distances = format_range((item.panel.distance_m for item in bundle.items), "{:g}")
    return f"{stimuli} were toggled in a headset, on a panel {widths}° wide at {distances} m"


def _describe_responses(analysis: Analysis) -> Iterator[str]:
    trials = analysis.trials
    if analysis.is_simulated:
        yield "These responses are simulated: no person gave them."
    options = format_count(len(analysis.options), "option")
    if len(analysis.options) <= _MAX_LISTED_NAMES:
        options = join_words(analysis.options)
    yield (
        f"We analysed {format_count(len(trials), 'forced choice')} between {options}, from "
        f"{format_count(trials['participant'].nunique(), 'participant')} on "
        f"{format_count(trials['scene'].nunique(), 'scene')}."
    )
    counts = trials.groupby("condition", sort=False)["participant"].nunique()
    if len(counts) > 1:
        shared_count = (trials.groupby("participant")["condition"].nunique() > 1).sum()
        yield (
            f"By condition, there were {join_words(f'{count:,} in {name}' for name, count in counts.items())}; "
            f"{shared_count or 'none'} took part in more than one."
        )
    for row in analysis.exclusions.itertuples():
        yield (
            f"We excluded {format_count(row.trials, 'trial')} of {format_count(row.participants, 'participant')} "
            f"({row.reason})."
        )


def _describe_tests(analysis: Analysis) -> Iterator[str]:
    pairwise = analysis.pairwise
    if pairwise["p"].count():
        software = "stereosplat"
        if versions := analysis.software:
            software = (
                rf"lme4 {escape_latex(versions['lme4'])}~\cite{{bates2015lme4}} in R {escape_latex(versions['R'])}"
            )
        factors = [factor for factor in RANDOM_FACTORS if pairwise[f"sd_{factor}"].count()]
        yield (
            "For each condition and pair of options, we fitted a binomial mixed model with a logit link and random "
            f"intercepts for {join_words(factors)}, by the Laplace approximation with {software}. The 95\\% confidence "
            "intervals and p-values use a variance corrected for the small number of levels, and a t distribution with "
            r"Satterthwaite's degrees of freedom~\cite{satterthwaite1946}."
        )
    if unfitted_count := pairwise["p"].isna().sum():
        yield f"For {unfitted_count:,} of {format_count(len(pairwise), 'pair')} of options, we report only counts."
    if analysis.comparisons["p"].count():
        yield "Each pair of conditions was compared in one such model, with the condition as a fixed effect."
    if (pairwise["p_holm"] > pairwise["p"]).any() or (analysis.comparisons["p_holm"] > analysis.comparisons["p"]).any():
        yield r"We adjusted p-values for multiple comparisons by Holm's method~\cite{holm1979}."
    if len(analysis.scale):
        yield (
            r"The options were scaled under Thurstone's case V~\cite{thurstone1927}, in just-objectionable differences "
            r"(JOD), where 1 JOD is a preference of 75\%~\cite{perezortiz2017guide}."
        )
    if analysis.scale["jod_se"].count():
        yield r"Their standard errors are clustered by scene and by participant~\cite{cameron2011clustering}."
    if analysis.interaction["p"].count():
        yield "We tested the interaction of option and condition with a quasi-F statistic on those scales."
    if len(analysis.ratings):
        yield "Ratings were averaged within each participant, and then over participants, with t intervals."
    if analysis.agreement["rho"].count():
        yield (
            "We related each metric's difference between two options to their preference by Spearman's correlation "
            "over scenes, with a permutation test, and by a logistic regression's error on a held-out scene."
        )
