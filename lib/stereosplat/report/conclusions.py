"""The main results of a study as single sentences, each with its row for the summary on the index."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from stereosplat.report.answers import Fact, Source, record_answer
from stereosplat.report.wording import MAX_LISTED_PAIRS, describe_p_value
from stereosplat.stats.agreement import KNOWN_SCORES
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.choices import label_contrasts
from stereosplat.stats.intervals import SIGNIFICANCE_LEVEL


class Conclusion(NamedTuple):
    sentence: str
    fact: Fact | None = None


def record_conclusions(
    conclusions: Iterable[Conclusion], source: Source, missing: Iterable[str] = (), figure: str = ""
) -> None:
    """Record `conclusions` as a notebook's answer. The other arguments are those of `record_answer`.

    Of simulated results, only the first sentence on each topic is recorded.
    """
    conclusions = list(conclusions)
    facts = [conclusion.fact for conclusion in conclusions if conclusion.fact]
    if source == "simulated":
        topics = pd.Series([conclusion.fact.topic if conclusion.fact else None for conclusion in conclusions])
        conclusions = [conclusions[index] for index in topics.dropna().drop_duplicates().index]
    sentences = (conclusion.sentence for conclusion in conclusions)
    record_answer(*sentences, source=source, facts=facts, missing=missing, figure=figure)


def get_source(analysis: Analysis) -> Source:
    return "simulated" if analysis.is_simulated else "measured"


def summarize_study(analysis: Analysis) -> list[Conclusion]:
    """Return the preference in each condition, and then the differences between conditions."""
    conclusions = list(summarize_preferences(analysis.pairwise, analysis.scale))
    conclusions += summarize_interaction(analysis.interaction)
    return conclusions + list(summarize_comparisons(analysis.comparisons, analysis.option))


def summarize_preferences(pairwise: pd.DataFrame, scale: pd.DataFrame | None = None) -> Iterator[Conclusion]:
    """Describe each condition's only pair or, where it has a `scale`, the lead of its top option over the second."""
    for condition, pairs in pairwise.groupby("condition", sort=False):
        opening = "Overall" if condition == "all" else f"In {condition}"
        if scale is None or len(pairs) == 1:
            yield _summarize_pair(pairs.iloc[0], opening)
        else:
            for _, ranking in scale[scale["condition"] == condition].groupby("group"):
                yield _summarize_lead(ranking, pairs, opening)


def summarize_interaction(interaction: pd.DataFrame) -> Iterator[Conclusion]:
    """Describe the test of method by condition over all conditions, if it was computed."""
    for row in interaction.head(1).dropna(subset="p").itertuples():
        verdict = "depend" if row.p < SIGNIFICANCE_LEVEL else "are not shown to depend"
        test = f"F({row.df_numerator:.1f}, {row.df_denominator:.1f}) = {row.f:.2f}, {describe_p_value(row.p)}"
        yield Conclusion(f"The differences between the options {verdict} on the condition ({test}).")


def summarize_comparisons(comparisons: pd.DataFrame, option: str) -> Iterator[Conclusion]:
    """Describe the strongest difference between each pair of conditions. Holm's p accounts for that selection."""
    computed = comparisons[comparisons["not_computed"] == ""]
    for _, rows in computed.groupby(["first", "second"], sort=False):
        row = rows.loc[rows["p"].idxmin()]
        p_value = _describe_adjusted_p_value(row)
        if row["p_holm"] < SIGNIFICANCE_LEVEL:
            claim = f"is {'stronger' if row['logit'] > 0 else 'weaker'} in {row['first']} than in {row['second']}"
            verdict = f"stronger in {row['first'] if row['logit'] > 0 else row['second']}"
        else:
            claim = f"is not shown to differ between {row['first']} and {row['second']}"
            verdict = "inconclusive"
        estimate, low, high = row[["odds_ratio", "odds_ratio_low", "odds_ratio_high"]]
        label = f"{row['first']} against {row['second']}"
        label += f", {option} over {row['comparator']}" if comparisons["comparator"].nunique() > 1 else ""
        yield Conclusion(
            f"The preference for {option} over {row['comparator']} {claim} "
            f"(odds ratio {estimate:.3g}, 95% CI {low:.3g} to {high:.3g}, {p_value}).",
            Fact("condition_effect", label, estimate, "{:.3g}", low, high, "odds ratio", f"{verdict}, {p_value}"),
        )


def summarize_agreement(agreement: pd.DataFrame) -> Iterator[Conclusion]:
    """Name the metric that best predicts a held-out scene in each condition, from `stats.agreement.agreement`."""
    computed = agreement.assign(label=label_contrasts(agreement)).dropna(subset=["error", "rho"])
    for label, rows in computed.groupby("label", sort=False):
        best = rows.loc[rows["error"].idxmin()]
        title = KNOWN_SCORES[best["score"]].title
        opening = "Overall, " if label == "all" else f"In {label}, ".replace("In against", "Against")
        errors = f"{best['error'] * 100:.1f} points against {best['error_without'] * 100:.1f} with no metric"
        correlation = f"Spearman {best['rho']:.2f}, {describe_p_value(best['p'])}"
        if best["error"] < best["error_without"]:
            sentence = f"{opening}{title} best predicts a held-out scene's preference, to {errors} ({correlation})."
            verdict = f"best of {len(rows)} on held-out scenes, {describe_p_value(best['p'])}"
        else:
            sentence = f"{opening}no metric predicts a held-out scene's preference: {title} errs by {errors}."
            verdict = "no metric predicts held-out scenes"
        fact = Fact("metric_agreement", f"{label}: {title}", best["rho"], "{:.2f}", unit="Spearman", verdict=verdict)
        yield Conclusion(sentence, fact)


def _summarize_pair(pair: Any, opening: str) -> Conclusion:
    winner, loser = pair["option"], pair["comparator"]
    win_count = pair["preferred"]
    logits = pair[["logit", "low", "high"]].to_numpy(float)
    if pair["logit"] < 0 or (pair["not_computed"] and 2 * win_count < pair["n"]):
        winner, loser = loser, winner
        win_count = pair["n"] - win_count
        logits = -logits[[0, 2, 1]]
    label = f"{pair['condition']}: {winner} over {loser}"
    if pair["not_computed"]:
        return Conclusion(
            f"{opening}, {winner} was chosen over {loser} in {win_count:,} of {pair['n']:,} trials, with no test.",
            Fact("preference", label, win_count / pair["n"], "{:.0%}", verdict="of trials; not tested"),
        )
    estimate, low, high = expit(logits)
    is_significant = pair["p_holm"] < SIGNIFICANCE_LEVEL
    p_value = _describe_adjusted_p_value(pair)
    scope = "".join(f", for one {factor} only" for factor in ("scene", "participant") if pair[f"{factor}s"] == 1)
    verdict = f"{'preferred' if is_significant else 'inconclusive'}, {p_value}{scope}"
    return Conclusion(
        f"{opening}, {winner} is {'' if is_significant else 'not shown to be '}preferred to {loser} "
        f"(modelled preference {estimate:.0%}, 95% CI {low:.0%} to {high:.0%}, {p_value}){scope}.",
        Fact("preference", label, estimate, "{:.0%}", low, high, verdict=verdict),
    )


def _summarize_lead(ranking: pd.DataFrame, pairs: pd.DataFrame, opening: str) -> Conclusion:
    first, second = ranking["option"].head(2)
    margin = ranking["jod"].iloc[0] - ranking["jod"].iloc[1]
    own_pairs = pairs[(pairs["option"] == first) | (pairs["comparator"] == first)]
    signs = np.where(own_pairs["option"] == first, 1, -1)
    win_count = ((own_pairs["p_holm"] < SIGNIFICANCE_LEVEL) & (signs * own_pairs["logit"].astype(float) > 0)).sum()
    wins = f"{win_count or 'none'} of its {own_pairs['p'].count()} tested pairs"
    is_lead = ((own_pairs["option"] == second) | (own_pairs["comparator"] == second)).to_numpy()
    bounds = signs[is_lead] * own_pairs.loc[is_lead, ["jod_low", "jod_high"]].to_numpy(float).ravel()
    low, high = sorted(bounds) if is_lead.any() else (np.nan, np.nan)
    interval = "" if np.isnan(low) else f" (95% CI {low:.2f} to {high:.2f})"
    remark = f"; after Holm's correction, its preference holds in {wins}" if own_pairs["p"].count() else ""
    verdict = f"ranks first; holds in {wins}"
    if len(ranking) - 1 > MAX_LISTED_PAIRS:  # each pair's own trials are then too few to test
        remark = f", and {np.ptp(ranking['jod']):.2f} JOD above the last, {ranking['option'].iloc[-1]}"
        verdict = f"ranks first of {len(ranking)}"
    lead = f"{margin:.2f} JOD above {second}{interval}"
    if ranking["one_sided"].any():
        lead = f"above {second}, on a scale that unanimous choices leave unbounded"
        margin = low = high = np.nan
        remark = ""
    group = "a connected group of " if len(ranking) < len({*pairs["option"], *pairs["comparator"]}) else ""
    label = f"{ranking['condition'].iloc[0]}: {first} over {second}"
    return Conclusion(
        f"{opening}, {first} ranks first of {group}{len(ranking)} options, {lead}{remark}.",
        Fact("preference", label, margin, "{:+.2f}", low, high, "JOD", verdict),
    )


def _describe_adjusted_p_value(row: pd.Series) -> str:
    return ("Holm's " if row["p_holm"] > row["p"] else "") + describe_p_value(row["p_holm"])
