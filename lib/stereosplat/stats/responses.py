"""Combine response files into one validated table, with a row for each trial."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from stereosplat.errors import validate_choices
from stereosplat.io.tables import TABLE_SUFFIXES
from stereosplat.stats import exclusions, validation
from stereosplat.stats.response_files import COLUMNS, METRIC_COLUMNS, ResponseFormat, read_response_file

CONDITIONS = "stereo", "mono", "biocular", "free"
RECURRING_ID_MEANINGS = "same-person", "different-people"
SKIPPED_ROW_COUNTS = "skipped_row_counts"  # key in the table's `attrs`


def read_responses(
    paths: Iterable[str | Path],
    columns: Mapping[str, str] | None = None,
    recurring_ids: str | None = None,
    include_pilots: bool = False,
    choice_values: Sequence[str] = (),
) -> pd.DataFrame:
    """Read every trial, including those that `exclusions.split_excluded` removes.

    Args:
        paths: Delimited text files or workbooks.
        columns: As in `ResponseFormat`.
        recurring_ids: What a participant identifier in several files or sheets means: "same-person" or
            "different-people". With None, such an identifier is an error.
        include_pilots: Whether pilot trials will be analysed. If not, they may reuse participants' identifiers.
        choice_values: As in `ResponseFormat`.

    Returns:
        A row for each trial. `chosen` is the option's name, and `file` and `row` give the source.
        `attrs[SKIPPED_ROW_COUNTS]` counts the rows that are not answered trials, by reason.

    Raises:
        InputError: A file or a row is invalid. The message names both.
    """
    validate_choices("meaning of recurring identifiers", filter(None, [recurring_ids]), RECURRING_ID_MEANINGS)
    response_format = ResponseFormat(columns or {}, choice_values)
    tables = []
    skipped_row_counts: Counter[str] = Counter()
    for path in paths:
        file_tables, file_counts = read_response_file(Path(path), response_format)
        tables += file_tables
        skipped_row_counts += file_counts
    trials = _concatenate_tables(tables)

    for names in (["participant"], ["condition"], ["scene"], ["view"], ["session"], ["option_a", "option_b", "chosen"]):
        if names[0] in trials:
            trials[names] = unify_case(trials[names])
    for names in (["participant"], ["condition"], ["scene"], ["option_a", "option_b"]):
        validation.reject_punctuation_variants(trials, names)
    is_pilot = exclusions.is_pilot(trials) & (not include_pilots)
    validation.reject_copied_files(trials, is_pilot)
    if recurring_ids == "different-people":
        trials["participant"] = qualify_recurring_ids(trials)
    if recurring_ids != "same-person":
        validation.reject_recurring_ids(trials, is_pilot)
    validation.reject_duplicate_trials(trials, is_pilot)
    validation.reject_mixed_provenance(trials)

    trials = trials[[name for name in (*COLUMNS, "file", "row") if name in trials]]
    trials.attrs[SKIPPED_ROW_COUNTS] = dict(skipped_row_counts)
    return trials


def list_response_files(directory: str | Path) -> list[Path]:
    """List every table directly in `directory`, except hidden and lock files."""
    visible_paths = (path for path in sorted(Path(directory).glob("*")) if not path.name.startswith((".", "~$")))
    return [path for path in visible_paths if path.suffix.lower() in TABLE_SUFFIXES]


def read_response_directory(directory: str | Path) -> pd.DataFrame | None:
    """Read the response files of `directory`. Return None if it has none."""
    paths = list_response_files(directory)
    return read_responses(paths) if paths else None


def real_responses(directory: str | Path) -> pd.DataFrame | None:
    """Return the trials in `directory` that are not excluded, or None if there are none or they are simulated."""
    trials = read_response_directory(directory)
    if trials is None or trials["simulated"].any():
        return None
    included, _ = exclusions.split_excluded(trials)
    return included.reset_index(drop=True) if len(included) else None


def _concatenate_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`, add `table_index`, and fill the text columns that some lack, including `condition`."""
    trials = pd.concat([table.assign(table_index=index) for index, table in enumerate(tables)], ignore_index=True)
    if "condition" in trials:
        message = "other files name a condition, but this one does not. Add a column condition"
        validation.reject_rows(trials, trials["condition"].isna(), message)
    text_columns = [name for name in trials if name not in METRIC_COLUMNS]
    trials[text_columns] = trials[text_columns].fillna("")
    if "condition" not in trials:  # pwcmp's files distinguish conditions, if at all, by `criterion`
        has_several_criteria = "criterion" in trials and trials["criterion"].str.casefold().nunique() > 1
        trials["condition"] = trials["criterion"].replace("", "no criterion") if has_several_criteria else "all"
    return trials


def qualify_recurring_ids(trials: pd.DataFrame) -> pd.Series:
    """Append the file's 1-based index to each participant identifier that occurs in several files."""
    file_numbers = pd.Series(trials["file"].factorize()[0] + 1, trials.index)
    is_recurring = file_numbers.groupby(trials["participant"]).transform("nunique") > 1
    return trials["participant"].mask(is_recurring, trials["participant"] + " (file " + file_numbers.astype(str) + ")")


def unify_case(names: pd.DataFrame) -> pd.DataFrame:
    """Replace names that differ only in case by their most frequent spelling."""
    counts = names.stack().value_counts().sort_index().sort_values(kind="stable")
    spelling_by_key = {name.casefold(): name for name in [*counts.index, *CONDITIONS]}
    spelling_by_name = {name: spelling_by_key[name.casefold()] for name in counts.index}
    return names.apply(lambda column: column.map(spelling_by_name))
