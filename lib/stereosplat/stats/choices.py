"""Orient trials as wins and losses of one option against each comparator."""

import pandas as pd

from stereosplat.errors import validate_choices
from stereosplat.stats.responses import CONDITIONS

CONTRAST_COLUMNS = ["condition", "comparator"]  # preferences are never pooled over either
_DEFAULT_OPTION_PRIORITY = "union", "fused+vggt", "fused", "sfm+mvs", "vggt", "mvs"


def list_options(trials: pd.DataFrame) -> list[str]:
    return sorted({*trials["option_a"], *trials["option_b"]}, key=str.casefold)


def find_requested_option(trials: pd.DataFrame, prefer: str = "") -> str | None:
    """Return the option named by `prefer` in any case or, with no name, the first default option that was shown."""
    option_by_key = {option.casefold(): option for option in list_options(trials)}
    if key := prefer.strip().casefold():
        if key not in option_by_key:
            validate_choices("option", [prefer], option_by_key.values())
        return option_by_key[key]
    return next((option_by_key[key] for key in _DEFAULT_OPTION_PRIORITY if key in option_by_key), None)


def orient_pairs(trials: pd.DataFrame, option: str) -> pd.DataFrame:
    """Add the columns `option`, `comparator`, `preferred` and `is_option_a`, with one orientation for each pair.

    `option` is the option of every pair that contains it. In other pairs, that is the first by name.
    """
    order = pd.Index([option, *list_options(trials)]).unique()
    is_option_a = order.get_indexer(trials["option_a"]) < order.get_indexer(trials["option_b"])
    oriented = trials.assign(
        option=trials["option_a"].where(is_option_a, trials["option_b"]),
        comparator=trials["option_b"].where(is_option_a, trials["option_a"]),
        is_option_a=is_option_a,
    )
    return sort_rows(oriented.assign(preferred=oriented["chosen"] == oriented["option"]))


def select_choices(trials: pd.DataFrame, prefer: str = "") -> pd.DataFrame:
    """Return the trials that show the requested option, with the columns of `orient_pairs`."""
    option = find_requested_option(trials, prefer) or list_options(trials)[0]
    return orient_pairs(trials[(trials["option_a"] == option) | (trials["option_b"] == option)], option)


def sort_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Sort conditions in the order of CONDITIONS, and other names in natural order (p2 before p10)."""
    keys = [name for name in ("condition", "option", "comparator", "scene", "participant") if name in table]
    return table.sort_values(keys, key=_get_sort_keys, ignore_index=True)


def label_contrasts(table: pd.DataFrame) -> pd.Series:
    """Return each row's condition and, if `table` has several comparators, its comparator."""
    if "comparator" not in table or table["comparator"].nunique() < 2:
        return table["condition"]
    return (table["condition"] + ", ").replace("all, ", "") + "against " + table["comparator"]


def _get_sort_keys(names: pd.Series) -> pd.Series:
    padded = names.str.casefold().str.replace(r"\d+", lambda digits: digits[0].zfill(12), regex=True)
    return names.map({name: f" {index}" for index, name in enumerate(CONDITIONS)}).fillna(padded)
