"""The outputs of `stereosplat power`: its answer in sentences, its tables and its curves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from scipy.special import expit

from stereosplat.io.outputs import OutputDirectory
from stereosplat.io.text import format_csv
from stereosplat.plots.calibration import power_by_size
from stereosplat.plots.style import save_figure
from stereosplat.stats.design_settings import DesignSettings
from stereosplat.stats.power import MAX_PARTICIPANTS, MAX_SCENES, StudyPlan
from stereosplat.stats.simulate import Design
from stereosplat.tables.formatting import format_columns
from stereosplat.tables.table import Table

_FILE_NAMES = "assumptions.yml", "curves.csv", "curves.png", "curves.pdf", "power.tex", "power.csv"
_MAX_LISTED_TESTS = 10
_MAX_LISTED_OPTIONS = 8
_NEGLIGIBLE_SD = 0.1  # logits


def build_output_directory(path: Path, inputs: Sequence[Path]) -> OutputDirectory:
    return OutputDirectory(path, "power", _FILE_NAMES, inputs=inputs)


def write_plan(plan: StudyPlan, settings: DesignSettings, output: OutputDirectory) -> None:
    """Replace the previous outputs. assumptions.yml is a design file that gives the same plan."""
    assumptions = yaml.safe_dump(
        settings.model_dump(mode="json", exclude_none=True), sort_keys=False, allow_unicode=True
    )
    with output.replace_files() as directory:
        format_plan(plan).save(directory, "power")
        save_figure(power_by_size(plan), directory / "curves")
        (directory / "curves.csv").write_text(format_csv(plan.curves), encoding="utf-8")
        (directory / "assumptions.yml").write_text(assumptions, encoding="utf-8")


def format_plan(plan: StudyPlan) -> Table:
    """Format each test's power at the design's size, and the sizes that it needs."""
    design = plan.design
    tests = plan.tests

    def format_sizes(name: str, limit: int) -> pd.Series:
        return format_columns(tests, "{:,.0f}", name).where(tests[name].notna(), f"over {limit:,}")

    columns = {
        "test": tests["test"],
        "true logit": format_columns(tests, "{:+.2f}", "logit"),
        "power": format_columns(tests, "{:.0%}", "power"),
        f"participants, with {design.scenes} scenes": format_sizes("participants", MAX_PARTICIPANTS),
        f"scenes, with {design.participants} participants": format_sizes("scenes", MAX_SCENES),
    }
    caption = (
        f"Simulated power with {design.participants} participants in each condition and {design.scenes} scenes, "
        f"and the sizes needed for {plan.target:.0%}."
    )
    return Table(caption, tests, pd.DataFrame(columns), show_index=False)


def describe_design(design: Design) -> Iterator[str]:
    """State the design and its true parameters."""
    groups = "the same" if design.within else "different"
    conditions = f" The conditions have {groups} participants, and scenes' effects correlate {design.correlation:g}."
    yield (
        f"The design has {design.participants} participants in each condition, {design.scenes} scenes, {design.views} "
        f"views of each, and {'all pairs' if design.pairs == 'all' else 'one pair'} of {len(design.options)} options "
        f"in each view.{conditions if len(design.truths) > 1 else ''}"
    )
    for condition, truth in design.truths.items():
        scores = design.get_scores(condition)
        logits = (scores - scores[-1])[: min(len(scores) - 1, _MAX_LISTED_OPTIONS)]
        effects = [f"{option} {logit:.2f} ({expit(logit):.0%})" for option, logit in zip(design.options, logits)]
        yield (
            f"{condition}: logits against {design.options[-1]}: {', '.join(effects)}"
            f"{' and so on' if len(effects) < len(scores) - 1 else ''}. Standard deviations: "
            f"scenes {truth.sd_scene:.2f}, participants {truth.sd_participant:.2f}."
        )


def describe_pilot(estimated: dict[str, Any], stated: dict[str, Any], is_simulated: bool) -> Iterator[str]:
    """Qualify the settings that are `estimated` from a pilot, unless they are also `stated`."""
    if names := [name for name in ("logit", "sd_scene", "sd_participant") if name not in stated]:
        yield (
            f"Estimated from the {'simulated ' if is_simulated else ''}pilot, as if exact: {', '.join(names)}. "
            "A pilot's estimates are imprecise, so also try the smallest --logit of interest and a larger --sd-scene."
        )
    if "sd_scene" in names and min(estimated["sd_scene"].values()) < _NEGLIGIBLE_SD:
        yield "The pilot's scenes hardly vary, as is common with few. If yours do, these sizes are too small."


def describe_tests(plan: StudyPlan) -> Iterator[str]:
    """State what each test needs, and whether scenes or participants are what it lacks."""
    design = plan.design
    for row in plan.tests.head(_MAX_LISTED_TESTS).itertuples():
        participants = f"{row.participants:,.0f} participants with {design.scenes} scenes"
        scenes = f"{row.scenes:.0f} scenes with {design.participants} participants"
        both = f"{row.both_participants:,.0f} participants with {row.both_scenes:.0f} scenes"
        if pd.notna(row.participants):
            answer = f"It needs {participants}" + (f", or {scenes}." if pd.notna(row.scenes) else ".")
        elif pd.notna(row.both_scenes):
            verdict = "It lacks scenes, not people" if pd.notna(row.scenes) else "More people alone do not suffice"
            ceiling = _format_ceiling(row.max_power, plan.target)
            answer = (
                f"{verdict}: with {design.scenes} scenes, even {MAX_PARTICIPANTS:,} participants "
                f"give {ceiling}. It needs {scenes if pd.notna(row.scenes) else both}."
            )
        else:
            answer = f"The effect is too small for {MAX_PARTICIPANTS:,} participants and {MAX_SCENES} scenes."
        yield f"{row.test}: power {row.power:.0%}. {answer}"
    if len(plan.tests) > _MAX_LISTED_TESTS:
        yield f"The table has all {len(plan.tests):,} tests. To plan for some of them only, pass --test NAME."


def summarize_plan(plan: StudyPlan) -> Iterator[str]:
    """State the size that gives the target power to every test that can reach it."""
    tests = plan.tests
    if plan.size is None:
        yield f"No size up to {MAX_PARTICIPANTS:,} participants and {MAX_SCENES} scenes gives {plan.target:.0%} power."
        return
    participant_count, scene_count = plan.size
    reachable = tests[tests[["participants", "scenes", "both_scenes"]].notna().any(axis=1)]
    scope = "" if len(tests) == 1 else f" in each of the {len(tests):,} tests"
    if len(reachable) < len(tests):
        scope = f" in each of the {len(reachable):,} of {len(tests):,} tests that can reach it"
    yield (
        f"For {plan.target:.0%} power{scope}, the study needs {participant_count:,} participants in each condition "
        f"and {scene_count} scenes."
    )
    weakest = reachable.loc[reachable["max_power"].idxmin()]
    if weakest["max_power"] < plan.target:
        yield (
            f"Scenes are what is lacking: with {plan.design.scenes}, even {MAX_PARTICIPANTS:,} participants give "
            f"{_format_ceiling(weakest['max_power'], plan.target)} for {weakest['test']}."
        )
    elif scene_count > plan.design.scenes:
        participant_count = reachable["participants"].max()
        yield f"Scenes are what is lacking: with {plan.design.scenes}, it takes {participant_count:,.0f} participants."


def _format_ceiling(power: float, target: float) -> str:
    """Format a `power` below `target` so that rounding never reaches the target."""
    return f"{min(power, target - 0.006):.0%}"
