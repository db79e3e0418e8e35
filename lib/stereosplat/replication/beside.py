"""The paper's Tables 1, 3, 4 and 5, with our value beside each published one and a verdict on their difference.

A difference is judged against the standard deviations between seeds in the paper's Table 5. `results` and `seeds`
are per-view tables from `Grid.results` and `Grid.seed_results`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stereosplat.io.metric_columns import METRIC_SPECS
from stereosplat.io.paper_tables import load_paper_table
from stereosplat.pipeline.settings import HYPERPARAMETER_NAMES, PAPER_PERCENTILE, Settings
from stereosplat.tables.comparison import (
    SCENE_STRIDE,
    average_over_views,
    melt_metrics,
    seed_deviations,
    seed_noise,
)
from stereosplat.tables.formatting import (
    MEAN_LABEL,
    NOT_COMPUTED,
    format_level,
    format_levels,
    format_metric,
    format_scene_strides,
)
from stereosplat.tables.notes import list_result_notes
from stereosplat.tables.table import Table

PAPER_STEP_COUNT = 30_000
PAPER_SEED_COUNT = 5
RUN_KEYS = [*SCENE_STRIDE, "start"]

NOT_RUN = "not run"
PREVIEW = "preview, not judged"
WITHIN_SEED_NOISE = "within seed noise"
BEYOND_SEED_NOISE = "beyond seed noise"
LEGEND = (
    "* marks a difference outside the 95% interval of the difference between two seeds, from Table 5. Parentheses "
    f"mark a preview, which is not judged: its image size is not the paper's, or it is not {PAPER_STEP_COUNT:,} steps. "
    "That the paper's LPIPS is AlexNet's is inferred."
)

_METRIC_RENAMES = {"lpips": "lpips_alex"}  # the paper names no variant, but its values are typical of AlexNet's
_PAPER_SETTINGS = {"seed": Settings.seed, "confidence_percentile": PAPER_PERCENTILE, "max_points": Settings.max_points}
_CELL_TEMPLATES = {PREVIEW: "({})", BEYOND_SEED_NOISE: "{}*"}


def table1(results: pd.DataFrame) -> Table:
    """Compare with Table 1: each scene, stride and initialization, and the means over scenes."""
    data = compare_runs(select_runs(results), "table1", RUN_KEYS)
    blocks = []
    for _, rows in data.groupby("stride", sort=False):
        means = rows.groupby(["stride", "start", "metric"], sort=False).agg(
            published=("published", "mean"),
            ours=("ours", lambda values: values.mean(skipna=False)),
            verdict=("verdict", _combine_verdicts),
        )
        blocks += [rows, means.reset_index().assign(scene=MEAN_LABEL)]
    cells = pd.concat(blocks)
    text = format_comparison(cells, format_scene_strides(cells), cells["start"])
    caption = "Table 1: ours and the published. Both means are computed here from the cells."
    return Table(caption, data, text, notes=list_notes(data, results))


def ablation(results: pd.DataFrame, number: int, factor: str) -> Table:
    """Compare with Table `number`, which varies the setting `factor`."""
    data = compare_runs(select_runs(results, factor), f"table{number}", [*RUN_KEYS, factor])
    row_labels = pd.Series(format_levels(data, factor), data.index)
    text = format_comparison(data, row_labels, format_scene_strides(data), group_by_label=True)
    return Table(f"Table {number}, by {factor}: ours and the published.", data, text, notes=list_notes(data, results))


def table5(seeds: pd.DataFrame) -> Table:
    """Compare with Table 5: means and standard deviations over seeds."""
    ours = seed_deviations(seeds).rename(columns={"mean": "ours", "sd": "ours_sd"})
    runs = select_runs(seeds, "seed").groupby(RUN_KEYS)[["matches_paper", "hardware"]].first().reset_index()
    published = _load_published_seed_statistics().rename(columns={"mean": "published", "sd": "published_sd"})
    data = published.drop(columns="runs").merge(runs, how="left").merge(ours, how="left")
    # Both sides are means over seeds, so their difference has a smaller standard error than that of two runs.
    data = _add_verdicts(data, noise_factor=np.sqrt((1 / PAPER_SEED_COUNT + 1 / data["runs"].astype(float)) / 2))
    text = format_comparison(data, format_scene_strides(data))
    return Table("Table 5: ours and the published.", data, text, notes=list_notes(data, seeds))


def measured() -> Table:
    """Compare the runs in data/paper/our_measurements.csv with Table 1."""
    columns = [*RUN_KEYS, "steps", "size", "downscale", "hardware", *METRIC_SPECS]
    runs = load_paper_table("our_measurements").reindex(columns=columns)
    runs = runs.assign(matches_paper=_has_paper_size(runs), run=runs.index)
    data = compare_runs(runs, "table1", RUN_KEYS, ["run", "steps", "size"]).dropna(subset="ours")
    labels = [
        f"{run.scene} 1/{run.stride} {run.start}, {run.steps:,.0f} steps at {run.size}" for run in data.itertuples()
    ]
    text = format_comparison(data, pd.Series(labels, data.index))
    notes = [f"Measured on: {' and '.join(data['hardware'].unique())}.", LEGEND]
    return Table("Runs measured for this project, and the published Table 1.", data, text, notes=notes)


def verdicts(tables: dict[str, Table]) -> pd.DataFrame:
    """Count each table's cells by verdict."""
    counts = pd.DataFrame({name: table.data["verdict"].value_counts() for name, table in tables.items()})
    return (
        counts.reindex([WITHIN_SEED_NOISE, BEYOND_SEED_NOISE, PREVIEW, NOT_COMPUTED, NOT_RUN]).T.fillna(0).astype(int)
    )


def describe_verdicts(tables: dict[str, Table]) -> str:
    """Return a sentence on how many of the judged cells match the paper, or "" if none is judged."""
    within_count, beyond_count = verdicts(tables)[[WITHIN_SEED_NOISE, BEYOND_SEED_NOISE]].sum()
    if not (judged_count := within_count + beyond_count):
        return ""
    return (
        f"Of the {judged_count} published values that this build reran with the paper's settings, {within_count} "
        "match within seed noise. About one in twenty differs by chance."
    )


def select_runs(results: pd.DataFrame, factor: str | None = None) -> pd.DataFrame:
    """Return one run's mean metrics for each scene, stride, initialization and level of `factor`.

    `matches_paper` says whether all other settings are the paper's. Such a run takes precedence.
    """
    results = results.replace({"confidence_percentile": {"default": PAPER_PERCENTILE}})
    results = results.astype(dict.fromkeys(_PAPER_SETTINGS, float))
    results["variant"] = describe_variants(results, ["split"])
    runs = average_over_views(results, [*RUN_KEYS, *_PAPER_SETTINGS, "steps", "downscale", "variant"])
    matches = [runs[name].isna() | (runs[name] == value) for name, value in _PAPER_SETTINGS.items() if name != factor]
    runs["matches_paper"] = _has_paper_size(runs) & np.all(matches, axis=0) & (runs["variant"] == "")
    keys = [*RUN_KEYS, factor] if factor else RUN_KEYS
    return runs.sort_values("matches_paper", ascending=False, kind="stable").drop_duplicates(keys)


def describe_variants(results: pd.DataFrame, settings: list[str]) -> pd.Series:
    """List each row's hyperparameters and `settings` that are not at their defaults, as in "max_sh_degree 0"."""
    names = [name for name in [*settings, *HYPERPARAMETER_NAMES] if name in results]
    descriptions = [
        ", ".join(
            f"{name} {format_level(value)}"
            for name, value in zip(names, values)
            if pd.notna(value) and value not in ("default", getattr(Settings, name))
        )
        for values in results[names].to_numpy()
    ]
    return pd.Series(descriptions, results.index, dtype=str)


def compare_runs(
    runs: pd.DataFrame, table_name: str, keys: list[str], extra_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """Return a row for each published cell, with `published`, `ours`, `difference`, `seed_noise` and `verdict`.

    Args:
        runs: A table from `select_runs`.
        table_name: The published table's file stem in data/paper.
        keys: The columns that identify a row of the published table.
        extra_columns: Columns of `runs` to keep.
    """
    published = load_paper_table(table_name).rename(columns=_METRIC_RENAMES)
    cells = published.melt(keys, var_name="metric", value_name="published")
    columns = [*keys, *extra_columns]
    ours = melt_metrics(runs, columns).rename(columns={"value": "ours"})
    return _add_verdicts(cells.merge(runs[[*columns, "matches_paper", "hardware"]], how="left").merge(ours, how="left"))


def format_comparison(
    data: pd.DataFrame, row_labels: pd.Series, column_labels: pd.Series | None = None, group_by_label: bool = False
) -> pd.DataFrame:
    """Return formatted cells, with the rows "ours" and "published" for each row label and a column for each metric.

    Args:
        data: A table from `compare_runs`.
        row_labels: A label for each row of `data`.
        column_labels: A label for each row of `data` that subdivides its metric's column.
        group_by_label: Whether `column_labels` is the outer column level, instead of the metric.
    """
    rows: dict[tuple[str, str], dict[Any, str]] = {}
    for index, (cell, row_label) in enumerate(zip(data.itertuples(), row_labels)):
        column: Any = METRIC_SPECS[cell.metric].heading
        if column_labels is not None:
            column = (column_labels.iloc[index], column) if group_by_label else (column, column_labels.iloc[index])
        ours = _CELL_TEMPLATES.get(cell.verdict, "{}").format(_format_value(cell, "ours"))
        rows.setdefault((row_label, "ours"), {})[column] = cell.verdict if np.isnan(cell.ours) else ours
        rows.setdefault((row_label, "published"), {})[column] = _format_value(cell, "published")
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    if column_labels is not None:
        outer_labels = [column[0] for column in columns]
        columns.sort(key=lambda column: outer_labels.index(column[0]))
    return pd.DataFrame({column: {key: row.get(column, "") for key, row in rows.items()} for column in columns})


def list_notes(data: pd.DataFrame, results: pd.DataFrame) -> list[str]:
    """Return the legend and the notes on those `results` whose scene and stride occur in `data`."""
    relevant = results.merge(data[SCENE_STRIDE].drop_duplicates())
    return [LEGEND, *list_result_notes(relevant)] if len(relevant) else ["This profile has none of these runs."]


def _load_published_seed_statistics() -> pd.DataFrame:
    """Return Table 5 in the layout of `seed_deviations`."""
    table = load_paper_table("table5")
    metrics = [column.removesuffix("_sd") for column in table if column.endswith("_sd")]
    blocks = (
        table[RUN_KEYS].assign(metric=_METRIC_RENAMES.get(metric, metric), mean=table[metric], sd=table[f"{metric}_sd"])
        for metric in metrics
    )
    return pd.concat(blocks, ignore_index=True).assign(runs=PAPER_SEED_COUNT)


def _format_value(cell: Any, source: str) -> str:
    text = format_metric(getattr(cell, source), cell.metric)
    standard_deviation = getattr(cell, f"{source}_sd", np.nan)
    return text if np.isnan(standard_deviation) else f"{text} ± {format_metric(standard_deviation, cell.metric)}"


def _has_paper_size(runs: pd.DataFrame) -> pd.Series:
    """Return whether each run has the paper's step count and downscale factor: 4, or 1 for playroom."""
    downscale = pd.to_numeric(runs["downscale"], errors="coerce")
    return (runs["steps"] == PAPER_STEP_COUNT) & (downscale == np.where(runs["scene"] == "playroom", 1, 4))


def _add_verdicts(data: pd.DataFrame, noise_factor: Any = 1.0) -> pd.DataFrame:
    data = data.assign(difference=data["ours"] - data["published"])
    data["seed_noise"] = seed_noise(_load_published_seed_statistics(), data) * noise_factor
    masks = {
        NOT_RUN: data["matches_paper"].isna(),
        NOT_COMPUTED: data["ours"].isna(),
        PREVIEW: data["matches_paper"].ne(True),
        WITHIN_SEED_NOISE: data["difference"].abs() <= data["seed_noise"],
    }
    data["verdict"] = np.select(list(masks.values()), list(masks), BEYOND_SEED_NOISE)
    return data.drop(columns="matches_paper")


def _combine_verdicts(verdicts: pd.Series) -> str:
    """Return the verdict of a mean over scenes: that of any incomplete cell, or else "", since it is not judged."""
    return next((verdict for verdict in (NOT_RUN, NOT_COMPUTED, PREVIEW) if (verdicts == verdict).any()), "")
