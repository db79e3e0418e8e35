"""Checks that a study is blind, that its options are comparable, and that its export can be analysed."""

import itertools
import logging
import math
import re
from collections.abc import Iterable
from dataclasses import replace

from stereosplat.errors import InputError
from stereosplat.io.metric_columns import BINOCULAR_COLUMNS
from stereosplat.io.text import normalize_text, strip_zero_fraction
from stereosplat.study.bundle import Layout, get_required_window_px
from stereosplat.study.design import DEFAULT_CONSENT, StudyDesign
from stereosplat.study.sources import Panel, StimulusSource

MAX_SIDE_PX = 8192  # the maximum texture size of a Quest
# At 0.5 m and an IPD of 65 mm, this relative change of baseline shifts disparity by under half an arcminute.
_BASELINE_TOLERANCE = 1e-3

log = logging.getLogger(__name__)


def validate_distinct_names(kind: str, names: Iterable[str]) -> None:
    """Raise InputError if the response reader would merge two of `names`, or read one as empty."""
    name_by_key: dict[str, str] = {}
    for name in names:
        key = strip_zero_fraction(normalize_text(name)).casefold()
        if not key:
            raise InputError(f"The {kind} name {name!r} has no visible character. Rename it in the source.")
        if name_by_key.setdefault(key, name) != name:
            raise InputError(
                f"The {kind} names {name_by_key[key]!r} and {name!r} differ only in case, spacing or notation, so the "
                "analysis would merge them. Rename one in the manifest, or give its run another name."
            )


def validate_blinding(design: StudyDesign) -> None:
    """Raise InputError if a custom question, rating scale or consent text contains the name of an option."""
    texts = [*design.questions.values(), "" if design.consent == DEFAULT_CONSENT else design.consent]
    text = " ".join(texts + [line for scale in design.scales.values() for line in (scale.question, *scale.labels)])
    for option in design.options or []:
        if len(option) > 2 and re.search(rf"(?<!\w){re.escape(option)}(?!\w)", text, re.IGNORECASE):
            raise InputError(
                f"The consent text, a question or a rating scale names the option {option}. Reword the text, or "
                "rename the option."
            )


def validate_view(sources: list[StimulusSource], design: StudyDesign) -> None:
    """Raise InputError unless the options of one view can be shown in every condition, with the same geometry."""
    first = sources[0]
    label = f"View {first.view} of {first.scene}"
    for source in sources:
        hint = "Add one, or change the design's conditions."
        if design.shows_stereo_pairs and not source.stereo:
            raise InputError(f"{label} has no stereo pair for {source.option}. {hint}")
        if design.shows_on_axis_images and not source.mono:
            raise InputError(f"{label} has no on-axis image for {source.option}. {hint}")
        if design.shows_models and not source.model:
            raise InputError(
                f"{label} has no model for {source.option}, which the condition free needs. Give run directories "
                "that hold a point_cloud.ply, or change the design's conditions or options."
            )
        for name, value in source.panel:
            if not math.isclose(value, getattr(first.panel, name), rel_tol=1e-5):
                raise InputError(
                    f"{label} has {name} {getattr(first.panel, name):g} for {first.option} and {value:g} for "
                    f"{source.option}, which would unblind them. Render both with the same size, field of view and "
                    "convergence distance."
                )
    panel = first.panel
    if max(panel.width, panel.height) > MAX_SIDE_PX:
        raise InputError(
            f"{label} is {panel.width} x {panel.height} pixels; the limit is {MAX_SIDE_PX} per side. Render it smaller."
        )
    if "mono" in design.conditions and not fits_monitor(panel, "toggled", design):
        width, height = get_required_window_px(panel, "toggled")
        raise InputError(
            f"{label} needs {width} x {height} pixels with its caption, and monitor_px is {list(design.monitor_px)}. "
            "Render it smaller, or change monitor_px."
        )
    if design.shows_stereo_pairs:
        _validate_equal_field(sources, "ipd_m")
    if design.shows_stereo_pairs or design.shows_models:
        _validate_equal_field(sources, "metres_per_unit")


def fits_monitor(panel: Panel, layout: Layout, design: StudyDesign) -> bool:
    required_px = get_required_window_px(panel, layout)
    return all(required <= available for required, available in zip(required_px, design.monitor_px))


def _validate_equal_field(sources: list[StimulusSource], field_name: str) -> None:
    """Raise InputError if the options of one view state different values of `ipd_m` or `metres_per_unit`."""
    stated = [(source, value) for source in sources if (value := getattr(source, field_name)) is not None]
    for (first, first_value), (second, second_value) in itertools.combinations(stated, 2):
        if not math.isclose(first_value, second_value, rel_tol=_BASELINE_TOLERANCE):
            raise InputError(
                f"View {first.view} of {first.scene} has {field_name} {first_value:g} for {first.option} "
                f"({first.stereo[0]}) and {second_value:g} for {second.option} ({second.stereo[0]}), so "
                f"participants would be comparing stereo baselines. Render both with the same {field_name}."
            )


def get_binocular_version(sources: Iterable[StimulusSource]) -> int | None:
    """Return the latest version of the binocular metrics among `sources`, or None if none states one."""
    return max((source.binocular_version for source in sources if source.binocular_version), default=None)


def drop_outdated_binocular_scores(sources: list[StimulusSource]) -> list[StimulusSource]:
    """Keep only binocular metrics of the latest version among `sources`, since versions are not comparable."""
    latest_version = get_binocular_version(sources) or 0
    outdated_runs = set()
    result = []
    for source in sources:
        if (source.binocular_version or 0) < latest_version and source.scores.keys() & BINOCULAR_COLUMNS:
            outdated_runs.add(f"{source.scene}/{source.option}")
            scores = {name: value for name, value in source.scores.items() if name not in BINOCULAR_COLUMNS}
            source = replace(source, scores=scores)
        result.append(source)
    if outdated_runs:
        message = "Omitting the binocular metrics of %s, which are not of version %d. Evaluate those runs again."
        log.warning(message, ", ".join(sorted(outdated_runs)), latest_version)
    return result
