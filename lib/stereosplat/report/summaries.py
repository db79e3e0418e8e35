"""The results of an analysis as display tables. The caption states if the responses are simulated or published.

A function whose table can be empty returns None, which a notebook does not display.
"""

import pandas as pd
from scipy.special import expit

from stereosplat.report.wording import MAX_LISTED_PAIRS, format_p_value, label_comparisons
from stereosplat.stats.agreement import KNOWN_SCORES, by_scene
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.choices import label_contrasts
from stereosplat.tables.formatting import NOT_COMPUTED, format_columns
from stereosplat.tables.table import Table

PUBLISHED = "From the paper's published Table 2"
_OPTION_A_POSITIONS = {"stereo": "shown first", "biocular": "shown first", "free": "shown first", "mono": "on the left"}

PERSONAL_TABLE_NAMES = {"participants", "by_participant", "unfinished"}  # of `build_tables`; never shared


def build_tables(analysis: Analysis) -> dict[str, Table]:
    """Return every display table that has rows, by the stem of its file."""
    tables = {
        "participants": participants(analysis),
        "unfinished": format_unfinished(analysis),
        "scale": format_scale(analysis),
        **{f"wins_{index}": table for index, table in enumerate(format_win_matrices(analysis), 1)},
        "pairwise": format_pairwise(analysis),
        "interaction": format_interaction(analysis),
        "comparisons": comparisons(analysis),
        "mean": format_mean(analysis),
        "by_participant": format_by_level(analysis, "participant"),
        "by_scene": format_by_level(analysis, "scene"),
        "biases": biases(analysis),
        "glmm": glmm(analysis),
        "ratings": format_ratings(analysis),
        "rating_comparisons": format_rating_comparisons(analysis),
        "scenes": scenes(by_scene(analysis.frames), analysis.label),
        "agreement": agreement(analysis.agreement, analysis.label),
    }
    return {name: table for name, table in tables.items() if table is not None}


def participants(analysis: Analysis) -> Table:
    """Format the counts and demographics of each condition."""
    return _build_table(analysis.participants, "Participants and trials in each condition", analysis.label)


def format_mean(analysis: Analysis) -> Table:
    """Format the mean preference over participants."""
    table = analysis.mean
    text = table[["condition", "comparator", "participants"]]
    text = text.assign(**{"preference [95% CI]": _format_fraction(table)})
    return _build_table(text, f"Mean preference for {analysis.option} over participants", analysis.label)


def format_by_level(analysis: Analysis, factor: str) -> Table:
    """Format the preference of each "scene" or "participant", with a column for each condition or comparator."""
    table = getattr(analysis, f"by_{factor}")
    table = table.assign(label=label_contrasts(table), text=_format_fraction(table))
    text = table.pivot(index=factor, columns="label", values="text").fillna("")
    text = text.loc[table[factor].unique(), table["label"].unique()].reset_index()
    if text.shape[1] - 1 > MAX_LISTED_PAIRS:
        text = table[["condition", "comparator", factor]].assign(preference=table["text"])
    return _build_table(text, f"Preference for {analysis.option} by {factor}, with 95% intervals", analysis.label)


def format_scale(analysis: Analysis) -> Table | None:
    """Format each option's score in JOD."""
    if (table := analysis.scale).empty:
        return None
    text = table[["condition", *(["group"] if table["group"].max() > 1 else []), "option"]].assign(
        JOD=format_columns(table, "{:+.2f}", "jod"),
        **{"95% CI": format_columns(table, "[{:+.2f}, {:+.2f}]", "jod_low", "jod_high")},
    )
    caption = "Thurstone scores with mean zero. A difference of 1 JOD is a preference of 75%"
    return _build_table(text, caption, analysis.label)


def format_win_matrices(analysis: Analysis) -> list[Table]:
    """Format the win matrix of each condition that has a scale. Columns are numbered like the rows."""
    tables = []
    for condition, ranking in analysis.scale.groupby("condition", sort=False)["option"]:
        wins = analysis.wins[analysis.wins["condition"] == condition]
        wins = wins.assign(text=format_columns(wins, "{:.0f}/{:.0f}", "preferred", "n"))
        text = wins.pivot(index="option", columns="comparator", values="text").loc[ranking, ranking].fillna("")
        text.columns = [str(rank) for rank in range(1, len(text) + 1)]
        text.index = [f"{rank}. {option}" for rank, option in zip(text.columns, ranking)]
        caption = f"Win matrix, {condition}: the row's wins over the column, and that pair's trials"
        tables.append(_build_table(text.reset_index(names="option"), caption, analysis.label))
    return tables


def format_interaction(analysis: Analysis) -> Table | None:
    """Format the tests of method by condition."""
    if (table := analysis.interaction).empty:
        return None
    columns = {
        "conditions": table["conditions"],
        "F": format_columns(table, "{:.2f}", "f"),
        "degrees of freedom": format_columns(table, "{:.1f}, {:.1f}", "df_numerator", "df_denominator"),
        **_format_tests(table, len(table) > 1),
    }
    return _build_table(pd.DataFrame(columns), "Method by condition: do the JOD scales differ?", analysis.label)


def format_ratings(analysis: Analysis) -> Table | None:
    """Format each rating's mean over participants."""
    if (table := analysis.ratings).empty:
        return None
    columns = {
        "range": format_columns(table, "{:g} to {:g}", "minimum", "maximum").replace(NOT_COMPUTED, ""),
        "mean": format_columns(table, "{:.2f}", "mean"),
        "95% CI": format_columns(table, "[{:.2f}, {:.2f}]", "low", "high"),
        "median": format_columns(table, "{:.2f}", "median"),
    }
    if table["change"].count():
        columns["change from baseline"] = _format_interval(table, "{:+.2f}", "change").where(
            table["change"].notna(), ""
        )
    text = table[["rating", "when", "condition", "participants"]].assign(**columns)
    return _build_table(text, "Ratings, averaged within each participant first", analysis.label)


def format_rating_comparisons(analysis: Analysis) -> Table | None:
    """Format the test of each rating between conditions."""
    if (table := analysis.rating_comparisons).empty:
        return None
    columns = {
        "conditions": table["first"] + " against " + table["second"],
        "participants": table["paired"].map({True: "within", False: "between"}),
        "difference [95% CI]": _format_interval(table, "{:+.2f}", "difference"),
        **_format_tests(table, (table["p_holm"] > table["p"]).any()),
    }
    return _build_table(table[["rating", "when"]].assign(**columns), "Ratings between conditions", analysis.label)


def biases(analysis: Analysis) -> Table:
    """Format the checks of position and time bias."""
    table = analysis.biases
    positions = table["condition"].map(_OPTION_A_POSITIONS).fillna("option A")
    columns = {
        "condition": table["condition"],
        f"when {analysis.option} is": positions.where(table["check"] == "position", "in the second half"),
        "chosen": format_columns(table, "{:.1%}", "with"),
        "otherwise": format_columns(table, "{:.1%}", "without"),
        "difference [95% CI]": _format_interval(table, "{:+.1%}", "difference"),
        "p": _format_p_values(table["p"]),
    }
    return _build_table(pd.DataFrame(columns), "Position and time bias", analysis.label)


def format_unfinished(analysis: Analysis) -> Table | None:
    """Format the preferences in excluded unfinished sessions."""
    if (table := analysis.unfinished).empty:
        return None
    text = _format_pair_counts(table).assign(preference=format_columns(table, "{:.1%}", "share"))
    return _build_table(text, "Preferences in the excluded unfinished sessions", analysis.label)


def format_pairwise(analysis: Analysis) -> Table:
    """Format the test of each pair of options."""
    table = analysis.pairwise
    columns = {
        "odds ratio [95% CI]": _format_interval(table, "{:.3g}", "odds_ratio"),
        **_format_tests(table, True),
        **({"JOD [95% CI]": _format_interval(table, "{:+.2f}", "jod")} if len(analysis.scale) else {}),
    }
    return _build_table(
        _format_pair_counts(table).assign(**columns), "The mixed model's test of each pair of options", analysis.label
    )


def glmm(analysis: Analysis) -> Table:
    """Format the GLMM's estimates, with a column for each condition and comparator, or a row if they are many."""
    table = analysis.glmm.set_index(label_contrasts(analysis.glmm))
    rows = {
        f"chose {analysis.option}": format_columns(table, "{:,.0f} of {:,.0f}", "preferred", "n"),
        "logit": _format_interval(table, "{:.2f}", "logit"),
        "odds ratio": _format_interval(table, "{:.3g}", "odds_ratio"),
        **_format_tests(table, len(analysis.options) > 2),
        "conditional preference": _format_interval(table, "{:.1%}", "conditional"),
        "marginal preference": _format_interval(table, "{:.1%}", "marginal"),
        "standard deviation of scenes": _format_interval(table, "{:.2f}", "sd_scene"),
        "standard deviation of participants": _format_interval(table, "{:.2f}", "sd_participant"),
        "corrected standard error, degrees of freedom": format_columns(table, "{:.3f}, {:.1f}", "se_corrected", "df"),
        "uncorrected standard error": format_columns(table, "{:.3f}", "se"),
        "Wald interval of the conditional preference": format_columns(
            expit(table[["wald_low", "wald_high"]].astype(float)), "[{:.1%}, {:.1%}]", "wald_low", "wald_high"
        ),
        "Wald p": _format_p_values(table["p_wald"]),
        "dispersion": format_columns(table, "{:.2f}", "dispersion"),
    }
    text = pd.DataFrame(rows) if len(table) > MAX_LISTED_PAIRS else pd.DataFrame(rows).T
    caption = f"The mixed model of the preference for {analysis.option}"
    return _build_table(text.reset_index(names="with 95% intervals"), caption, analysis.label)


def comparisons(analysis: Analysis) -> Table | None:
    """Format the test between each pair of conditions."""
    if (table := analysis.comparisons).empty:
        return None
    columns = {
        "conditions": label_comparisons(analysis),
        "participants": (table["shared_participants"] > 0).map({True: "within", False: "between"}),
        "logit [95% CI]": _format_interval(table, "{:+.2f}", "logit"),
        "odds ratio [95% CI]": _format_interval(table, "{:.3g}", "odds_ratio"),
        **_format_tests(table, len(table) > 1),
        "SD of scene by condition": format_columns(table, "{:.2f}", "sd_scene_by_condition"),
    }
    caption = f"The difference between conditions in the preference for {analysis.option}"
    return _build_table(pd.DataFrame(columns), caption, analysis.label)


def agreement(table: pd.DataFrame, caption: str) -> Table | None:
    """Format a table from `stats.agreement.agreement`."""
    if table.empty:
        return None
    specs = [KNOWN_SCORES[name] for name in table["score"]]
    view_correlations = format_columns(table, "{:.2f}", "rho_frames")
    columns = {
        "condition": label_contrasts(table),
        "metric": [spec.heading for spec in specs],
        "difference": [f"{value:+.{spec.decimals}f}" for value, spec in zip(table["difference"], specs)],
        "Spearman": format_columns(table, "{:.2f}", "rho"),
        "p": _format_p_values(table["p"]),
        **({"Spearman over views": view_correlations} if table["rho_frames"].count() else {}),
        "prediction error": format_columns(table, "{:.1%}", "error"),
        "without the metric": format_columns(table, "{:.1%}", "error_without"),
    }
    return _build_table(pd.DataFrame(columns), "Agreement of each metric with preference, over scenes", caption)


def scenes(table: pd.DataFrame, caption: str) -> Table | None:
    """Format a table from `stats.agreement.by_scene` like the paper's Table 2, with metrics as differences."""
    if table.empty:
        return None
    if table["comparator"].nunique() > 1:
        table = table.assign(scene=table["scene"] + ", against " + table["comparator"])
    columns = {}
    for metric, rows in table.groupby("score", sort=False):
        spec = KNOWN_SCORES[metric]
        differences = rows.groupby("scene", sort=False)["difference"].mean()
        columns[spec.heading] = differences.map(f"{{:+.{spec.decimals}f}}".format)
    # Metrics can cover different trials, so each scene's preference comes from the row with the most.
    for condition, rows in table.sort_values("n", kind="stable").groupby("condition", sort=False):
        columns[f"preference, {condition}"] = rows.groupby("scene")["share"].last().map("{:.1%}".format)
    text = pd.DataFrame(columns).fillna(NOT_COMPUTED).reset_index(names="scene")
    return _build_table(text, "Each scene's difference in each metric, and its preference", caption)


def odds_ratios(table: pd.DataFrame, caption: str) -> Table:
    """Format a table from `stats.calibration.published_intervals`."""
    columns = {"odds ratio [95% CI]": _format_interval(table, "{:.2f}", "odds_ratio")}
    return Table.from_text(table[["condition", "method"]].assign(**columns), caption)


def simulated(table: pd.DataFrame, heading: str) -> Table:
    """Format a table of coverage or power from `stats.calibration`. `heading` names that quantity."""
    labels = table.filter(["condition", "method", "varied", "size", "test"])
    columns = {f"{heading} [95% CI]": _format_interval(table, "{:.1%}", "share")}
    return Table.from_text(labels.assign(**columns), f"{table['studies'].iloc[0]:,} simulated studies")


def _build_table(text: pd.DataFrame, title: str, source_label: str) -> Table:
    """Caption `text`. A study without conditions has the one called "all", whose column is omitted."""
    if "condition" in text and (text["condition"] == "all").all():
        text = text.drop(columns="condition")
    sentences = (part if part.endswith("?") else f"{part}." for part in (title, source_label) if part)
    return Table.from_text(text, " ".join(sentences))


def _format_fraction(table: pd.DataFrame) -> pd.Series:
    """Format `share`, with its confidence bounds where it has them."""
    fractions = format_columns(table, "{:.1%}", "share")
    return _format_interval(table, "{:.1%}", "share").where(table["low"].notna(), fractions)


def _format_tests(table: pd.DataFrame, is_adjusted: bool) -> dict[str, pd.Series]:
    adjusted = {"Holm's p": _format_p_values(table["p_holm"])} if is_adjusted else {}
    return {"p": _format_p_values(table["p"]), **adjusted}


def _format_pair_counts(table: pd.DataFrame) -> pd.DataFrame:
    counts = format_columns(table, "{:,.0f} of {:,.0f}", "preferred", "n")
    return table[["condition", "option", "comparator"]].assign(**{"option chosen": counts})


def _format_interval(table: pd.DataFrame, number_format: str, name: str) -> pd.Series:
    """Format the column `name` with its confidence bounds: `name_low` and `name_high`, or else `low` and `high`."""
    prefix = f"{name}_" if f"{name}_low" in table else ""
    template = f"{number_format} [{number_format}, {number_format}]"
    return format_columns(table, template, name, f"{prefix}low", f"{prefix}high")


def _format_p_values(p_values: pd.Series) -> pd.Series:
    return p_values.map(format_p_value, na_action="ignore").astype(object).fillna(NOT_COMPUTED)
