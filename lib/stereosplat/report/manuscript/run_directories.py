"""Run directories as a table with the columns of `Grid.results`."""

import json
from pathlib import Path

import pandas as pd

from stereosplat import run_directory
from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.io.method_origins import BUILT_IN, EXTERNAL, EXTERNAL_POINTS, ORIGIN_COLUMN
from stereosplat.io.metric_columns import BINOCULAR_COLUMNS, METRIC_SPECS, VERSION_COLUMN
from stereosplat.io.text import unescape_formula
from stereosplat.pipeline.scenes import get_demo_name
from stereosplat.pipeline.settings import SETTING_NAMES, Settings
from stereosplat.tables.formatting import format_scene_strides

_HINT = "Write the directory again with `stereosplat run`."


def read_run_results(directories: list[Path]) -> pd.DataFrame:
    """Return a row per run and held-out view, with the further columns `init`, `case` and `directory`.

    `case` labels a scene with its training views.

    Raises:
        InputError: A run is unreadable or has no metrics, or the runs of one case cannot share a table.
    """
    results = pd.concat(map(_read_run, directories), ignore_index=True)
    results["case"] = format_scene_strides(results)
    for case, rows in results.groupby("case", sort=False):
        runs = rows.groupby("directory", sort=False).agg(
            start=("start", "first"), views=("view", frozenset), size=("size", "first")
        )
        if len(repeated := runs.index[runs["start"].duplicated(keep=False)]):
            raise InputError(
                f"{repeated[0]} and {repeated[1]} are runs of {case}, and repeat a method's name. Give one run per "
                "scene and method, or repeat `stereosplat run` with another --name or --scene-name."
            )
        if len(distinct := runs.drop_duplicates(["views", "size"]).index) > 1:
            raise InputError(
                f"{distinct[0]} and {distinct[1]} are runs of {case} with different held-out views or image sizes, so "
                "their metrics are not comparable. Give runs with one split and one --downscale."
            )
    if results[VERSION_COLUMN].nunique(dropna=False) > 1:
        results[list(BINOCULAR_COLUMNS)] = float("nan")
        results["not_computed"] += "; The binocular metrics are omitted: the runs have different versions of them"
    return results


def _read_run(directory: Path) -> pd.DataFrame:
    record = run_directory.read_run_record(directory)
    cameras = run_directory.read_cameras(directory / run_directory.CAMERAS_FILE)
    with wrap_read_errors(directory / run_directory.SPLIT_FILE, _HINT):
        split = json.loads((directory / run_directory.SPLIT_FILE).read_bytes())
        training_view_count = len(split["train"])
        if not split["test"]:
            raise InputError(f"The run in {directory} has no held-out views, and so no metrics. Leave it out.")
    with wrap_read_errors(directory / run_directory.METRICS_FILE, _HINT):
        metrics = pd.read_csv(directory / run_directory.METRICS_FILE, converters={"view": unescape_formula})
        metrics = metrics.set_index("view").loc[list(cameras)]
        scores = metrics.reindex(columns=list(METRIC_SPECS)).astype(float).reset_index()
        scores["not_computed"] = metrics["not_computed"].fillna("").astype(str).to_numpy()
    with wrap_read_errors(directory / run_directory.RECORD_FILE, _HINT):
        provided = {name: value for name, value in record.settings.model_dump().items() if name in SETTING_NAMES}
        is_built_in = not (record.external or record.init_is_user_supplied)
        settings = Settings(**provided).get_applicable_values(str(record.init) if is_built_in else "sfm")
    is_synthetic = isinstance(record.reference, str) and get_demo_name(record.reference)
    return scores.assign(
        **settings | ({"steps": None} if record.external else {}),
        **{ORIGIN_COLUMN: BUILT_IN if is_built_in else EXTERNAL if record.external else EXTERNAL_POINTS},
        **{VERSION_COLUMN: record.binocular_version},
        directory=str(directory),
        scene=record.scene or directory.resolve().parent.name,  # releases before 0.8 recorded no name
        data="generated" if is_synthetic else "captured",
        start=record.method_name,
        init=record.init,
        size="{} x {}".format(*next(iter(cameras.values())).size),
        training_views=training_view_count,
        scale_is_assumed=record.scale.is_assumed,
        hardware=settings["device"],
    )
