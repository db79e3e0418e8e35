"""Sentences that qualify a table of results, and the reasons for its missing values."""

from collections.abc import Iterable

import pandas as pd

from stereosplat.io.method_origins import EXTERNAL, EXTERNAL_POINTS, ORIGIN_COLUMN
from stereosplat.tables.withheld import list_withheld_notes

_ORIGIN_NOTES = {
    EXTERNAL: "External ({}): trained elsewhere, with an unknown budget and possibly on the held-out views.",
    EXTERNAL_POINTS: "External points ({}): trained here, from points that may derive from the held-out views.",
}


class MissingReason(str):
    """A note on why a value is missing, and often which command supplies it. It is left out of a LaTeX caption."""


def list_result_notes(results: pd.DataFrame) -> list[str]:
    """Describe the data, training budget, external inputs, assumed scales and missing values of `Grid.results`."""
    finished = results.dropna(subset="size")
    notes = list_synthetic_data_notes(results)
    if len(trained := finished.dropna(subset="steps")):
        steps = _join_unique(trained["steps"].astype(int), " and ")
        sizes = _join_unique(trained["size"], " and ")
        hardware = _join_unique(trained["hardware"], " and ")
        notes.append(f"Trained for {steps} steps at {sizes} (hardware: {hardware}).")
    notes += list_origin_notes(finished)
    if prediction_names := sorted(set(finished["vggt"].dropna()) - {"default"}):
        notes.append(f"VGGT's points are from saved predictions: {', '.join(prediction_names)}.")
    if (finished["recipe"] == "vr").any():
        notes.append("Runs with the recipe vr are not trained as standard 3DGS is.")
    if depth_names := sorted(set(finished["depth"].dropna())):
        notes.append(f"The fused initialization also uses the depth maps in {', '.join(depth_names)}.")
    if scene_names := _join_unique(finished.loc[finished["scale_is_assumed"].eq(True), "scene"], ", "):
        notes.append(f"The metric scale, on which the stereo metrics depend, is assumed for {scene_names}.")
    return notes + list_missing_reasons(results["not_computed"].dropna()) + list_withheld_notes(results)


def list_origin_notes(table: pd.DataFrame) -> list[str]:
    """Return a note for each kind of external method in `table`, which says what is unknown about it."""
    if ORIGIN_COLUMN not in table:
        return []
    names = {origin: _join_unique(table.loc[table[ORIGIN_COLUMN] == origin, "start"], ", ") for origin in _ORIGIN_NOTES}
    return [note.format(names[origin]) for origin, note in _ORIGIN_NOTES.items() if names[origin]]


def list_synthetic_data_notes(table: pd.DataFrame) -> list[str]:
    """Return a note that names the generated scenes in `table`, if there are any."""
    scene_names = _join_unique(table.loc[table["data"] == "generated", "scene"], ", ")
    return [f"Generated data ({scene_names}): ray-traced, not photographed."] if scene_names else []


def list_missing_reasons(not_computed: Iterable[str]) -> list[str]:
    """Return each distinct reason in cells of the column `not_computed`, as a sentence."""
    return [MissingReason(f"{reason.rstrip('.')}.") for reason in split_reasons(not_computed)]


def split_reasons(not_computed: Iterable[str]) -> list[str]:
    """Return the distinct reasons, in order, in cells that separate them with "; "."""
    return list(dict.fromkeys(reason for cell in dict.fromkeys(not_computed) for reason in cell.split("; ") if reason))


def _join_unique(values: pd.Series, separator: str) -> str:
    return separator.join(values.astype(str).unique())
