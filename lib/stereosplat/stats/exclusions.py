"""Trials that are not analysed: those of pilots, of failed screenings, of unfinished sessions and with judder."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from stereosplat.errors import validate_choices
from stereosplat.stats.validation import parse_booleans

FLAG_COLUMNS = "pilot", "passed_screening", "finished", "low_frame_rate"
PILOT = "pilot"
FAILED_SCREENING = "failed screening"
UNFINISHED = "unfinished"
LOW_FRAME_RATE = "low-frame-rate"
INCLUDABLE_REASONS = PILOT, UNFINISHED, LOW_FRAME_RATE


def split_excluded(trials: pd.DataFrame, include: Collection[str] = ()) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the trials to analyse, and the others with a column `reason`. `include` names reasons to disregard."""
    validate_choices("exclusion", include, INCLUDABLE_REASONS)
    masks = {reason: mask for reason, mask in _get_exclusion_masks(trials).items() if reason not in include}
    reasons = np.select(list(masks.values()), list(masks), "")
    return trials[reasons == ""], trials.assign(reason=reasons)[reasons != ""]


def count_exclusions(excluded: pd.DataFrame) -> pd.DataFrame:
    """Count the participants and trials that are excluded for each reason."""
    counts = excluded.groupby("reason").agg(participants=("participant", "nunique"), trials=("chosen", "size"))
    return counts.reset_index()


def is_pilot(trials: pd.DataFrame) -> pd.Series:
    return _read_flag(trials, "pilot").fillna(False)


def is_unfinished(trials: pd.DataFrame) -> pd.Series:
    return ~_read_flag(trials, "finished").fillna(True)


def has_low_frame_rate(trials: pd.DataFrame) -> pd.Series:
    """The flag is of one trial, so an empty cell is false whatever the rest of its session states."""
    return parse_booleans(trials.get("low_frame_rate", pd.Series("", trials.index))).fillna(False)


def _get_exclusion_masks(trials: pd.DataFrame) -> dict[str, np.ndarray]:
    pilot = is_pilot(trials)
    failed = ~_read_flag(trials, "passed_screening").fillna(True)
    masks = {
        PILOT: pilot,
        # A failed screening excludes the person, including the trials answered before it.
        FAILED_SCREENING: failed.groupby([trials["participant"], pilot]).transform("any"),
        UNFINISHED: is_unfinished(trials),
        LOW_FRAME_RATE: has_low_frame_rate(trials),
    }
    return {reason: mask.to_numpy(bool) for reason, mask in masks.items()}


def _read_flag(trials: pd.DataFrame, column: str) -> pd.Series:
    """Return `column` as nullable booleans. An empty cell takes the value that all others of its session state."""
    table = trials.reindex(columns=["file", "participant", "session", column], fill_value="")
    flags = parse_booleans(table[column])
    sessions = flags.groupby([table["file"], table["participant"], table["session"]])
    return flags.fillna(sessions.transform("first").where(sessions.transform("nunique") == 1))
