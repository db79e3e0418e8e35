"""Read a study's exported ratings, and summarize them by participant (docs/statistics.md, "Ratings")."""

import itertools
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from stereosplat.errors import InputError
from stereosplat.io.tables import match_headings, read_sheets
from stereosplat.io.text import normalize_text, parse_number, strip_zero_fraction, unescape_formula
from stereosplat.stats import exclusions
from stereosplat.stats.choices import sort_rows
from stereosplat.stats.intervals import UPPER_QUANTILE, apply_holm_correction, compute_t_test
from stereosplat.stats.responses import qualify_recurring_ids, unify_case
from stereosplat.stats.validation import parse_booleans, reject_mixed_provenance, reject_rows

RATINGS_DIRECTORY = "ratings"  # beside the response files
BASELINE = "baseline"
_OCCASIONS = BASELINE, "trial", "block", "session"
_KEY_COLUMNS = ["participant", "condition", "when", "rating"]
_NUMERIC_COLUMNS = ["value", "minimum", "maximum"]
_BOOLEAN_COLUMNS = ["simulated", "pilot", "low_frame_rate"]
_COLUMNS = [*_KEY_COLUMNS, *_NUMERIC_COLUMNS, "item", *_BOOLEAN_COLUMNS]
_SUMMARY_COLUMNS = [
    *("rating", "when", "condition", "participants", "mean", "low", "high", "median", "minimum", "maximum"),
    *("change", "change_low", "change_high"),
]
_COMPARISON_COLUMNS = ["rating", "when", "first", "second", "paired", "difference", "low", "high", "p"]


def find_rating_files(response_paths: Iterable[Path]) -> list[Path]:
    """Return the ratings that `study export` wrote beside each response file."""
    return [
        path for response in response_paths if (path := response.parent / RATINGS_DIRECTORY / response.name).is_file()
    ]


def read_ratings(paths: Iterable[Path], recurring_ids: str | None = None) -> pd.DataFrame | None:
    """Return a row for each rated value, or None without `paths`. `recurring_ids` is as in `read_responses`.

    Raises:
        InputError: A file or a row is invalid. The message names both.
    """
    tables = []
    for path in paths:
        for sheet in read_sheets(path, lambda headings: sum(map(bool, match_headings(headings, _COLUMNS)))):
            names = match_headings(sheet.header, _COLUMNS)
            if missing := [name for name in (*_KEY_COLUMNS, "value") if name not in names]:
                raise InputError(
                    f"{sheet.format_location()}: there is no column {', '.join(missing)}. "
                    "Export the ratings again with `stereosplat study export`."
                )
            records = sheet.get_records(names, _KEY_COLUMNS)
            cells = pd.DataFrame(list(records.values()), columns=_COLUMNS, dtype=object).fillna("")
            cells = cells.map(lambda cell: unescape_formula(normalize_text(cell))).astype("str")
            tables.append(cells.assign(file=sheet.name, row=list(records)))
    if not any(map(len, tables)):
        return None
    ratings = pd.concat(tables, ignore_index=True)
    ratings["participant"] = ratings["participant"].map(strip_zero_fraction)
    ratings["when"] = ratings["when"].str.casefold()
    for name in _KEY_COLUMNS:
        reject_rows(ratings, ratings[name] == "", f"{name} is empty. Fill it in, or remove the row")
        ratings[[name]] = unify_case(ratings[[name]])
    reject_rows(ratings, ~ratings["when"].isin(_OCCASIONS), f"when is {{when!r}}. Write {', '.join(_OCCASIONS)}")
    for name in _NUMERIC_COLUMNS:
        numbers = ratings[name].map(parse_number).astype(float)
        is_invalid = ~np.isfinite(numbers) & ((ratings[name] != "") | (name == "value"))
        reject_rows(ratings, is_invalid, f"{name} is {{{name}!r}}. Write a number, or remove the row")
        ratings[name] = numbers
    is_outside = (ratings["value"] < ratings["minimum"]) | (ratings["value"] > ratings["maximum"])
    reject_rows(ratings, is_outside, "value {value:g} is outside {minimum:g} to {maximum:g}. Correct or remove the row")
    for name in _BOOLEAN_COLUMNS:
        flags = parse_booleans(ratings[name].replace("", "false"))
        reject_rows(ratings, flags.isna(), f"{name} is {{{name}!r}}. Write 1 or 0, or true or false")
        ratings[name] = flags.astype(bool)
    reject_mixed_provenance(ratings)
    if recurring_ids == "different-people":
        ratings["participant"] = qualify_recurring_ids(ratings)
    return ratings


def average_by_participant(ratings: pd.DataFrame | None, include: Collection[str] = ()) -> pd.DataFrame:
    """Return each participant's mean `value` of each rating, and its `change` from their baseline.

    Questionnaires' single items are omitted. Unfinished sessions are kept, because people who feel sick stop early.
    """
    if ratings is None:
        return pd.DataFrame(columns=[*_KEY_COLUMNS, *_NUMERIC_COLUMNS, "change"])
    included, _ = exclusions.split_excluded(ratings, [*include, exclusions.UNFINISHED])
    scores = sort_rows(included[included["item"].isna() | (included["item"] == "")])
    means = scores.groupby(_KEY_COLUMNS, sort=False)[_NUMERIC_COLUMNS].mean().reset_index()
    is_baseline = means["when"] == BASELINE
    baselines = means["value"].where(is_baseline).groupby([means["participant"], means["rating"]]).transform("mean")
    means["change"] = (means["value"] - baselines).mask(is_baseline)
    order = means["when"].map(_OCCASIONS.index)
    return means.assign(order=order).sort_values(["rating", "order"], kind="stable").drop(columns="order")


def summarize_ratings(means: pd.DataFrame) -> pd.DataFrame:
    """Return the mean over participants and its t interval, from a table of `average_by_participant`."""
    rows = []
    for keys, group in means.groupby(["rating", "when", "condition"], sort=False):
        limits = [group["minimum"].min(), group["maximum"].max()]
        mean, *bounds = _compute_mean_interval(group["value"])
        bounds = pd.Series(bounds).clip(*limits).tolist()
        change = _compute_mean_interval(group["change"].dropna())
        rows.append([*keys, len(group), mean, *bounds, group["value"].median(), *limits, *change])
    return pd.DataFrame(rows, columns=_SUMMARY_COLUMNS)


def compare_ratings(means: pd.DataFrame) -> pd.DataFrame:
    """Test each rating between each pair of conditions. `p_holm` corrects over the pairs of one rating.

    The test is paired over the participants of both conditions, and Welch's if they share none. It compares changes
    from the baseline if every participant has one.
    """
    rows = []
    for keys, group in means[means["when"] != BASELINE].groupby(["rating", "when"], sort=False):
        column = "change" if group["change"].notna().all() else "value"
        conditions = group.set_index("participant").groupby("condition", sort=False)[column]
        for (first, first_values), (second, second_values) in itertools.combinations(conditions, 2):
            differences = (first_values - second_values).dropna()
            samples = [differences] if len(differences) else [first_values, -second_values]
            names = dict(zip(_COMPARISON_COLUMNS, [*keys, first, second, len(differences) > 0]))
            rows.append(names | _test_sum_of_means(samples))
    table = pd.DataFrame(rows, columns=_COMPARISON_COLUMNS).astype({"p": float})
    return table.assign(p_holm=table.groupby(["rating", "when"])["p"].transform(apply_holm_correction))


def _compute_mean_interval(values: pd.Series) -> list[float]:
    half_width = stats.t.ppf(UPPER_QUANTILE, len(values) - 1) * values.sem()
    return [values.mean(), values.mean() - half_width, values.mean() + half_width]


def _test_sum_of_means(samples: list[pd.Series]) -> dict[str, Any]:
    """Return `difference`, the sum of the samples' means, with Welch's t test unless its variance is zero or NaN."""
    difference = sum(sample.mean() for sample in samples)
    variances = np.array([sample.sem() ** 2 for sample in samples])
    if not variances.sum() > 0:
        return {"difference": difference}
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    return {"difference": difference, **compute_t_test(difference, np.sqrt(variances.sum()), degrees_of_freedom)}
