"""Tables of a study's responses, ratings, head paths and participants, for the exports and the operator's page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pandas as pd

from stereosplat.study.database import StudyDatabase
from stereosplat.study.head_paths import HEAD_PATH_COLUMNS, build_head_path, decode_head_log, summarize_head_path
from stereosplat.study.messages import DisplayInfo
from stereosplat.study.participant import DEMOGRAPHIC_FIELDS, INCLUDED_STATUSES, Participant
from stereosplat.study.ratings import SSQ, SSQ_SYMPTOMS, list_ssq_score_rows
from stereosplat.study.schedule import Step, describe_monitor_requirement

_PARTICIPANT_COLUMNS = (
    *("participant", "conditions", "status", "answered", "trials", "stereograms_right", "minutes", "last_answer"),
    *(*DEMOGRAPHIC_FIELDS, "device", "low_frame_rate_trials"),
)
_RESPONSE_COLUMNS = (
    *("participant", "condition", "scene", "view", "option_a", "option_b", "chosen", "simulated", "trial"),
    *("response_ms", "toggles", "grey_ms", "restarts", "dwell_a_ms", "dwell_b_ms", "layout", "stride", "scale", "time"),
    *(*DEMOGRAPHIC_FIELDS, "finished", "pilot", *DisplayInfo.model_fields),
)
_FREE_COLUMNS = (
    *("low_frame_rate", "fps_a", "fps_b", "faded_ms", "gaussians_a", "gaussians_b"),
    *("head_offset_max_m", "head_yaw_range_deg"),
)
RATING_COLUMNS = (
    *("participant", "condition", "when", "rating", "item", "value", "minimum", "maximum"),
    *("simulated", "finished", "pilot", "trial", "scene", "view", "option_a", "option_b", "chosen", "low_frame_rate"),
    *("response_ms", "time"),
)


def summarize_participant(participant: Participant) -> dict[str, Any]:
    """Return a participant's progress and demographics, with their code and without their preferences."""
    stereogram_grades = participant.grade_answers("stereogram")
    trials = participant.get_answered_trials()
    frame_rate_flags = [
        _describe_trial(step, answer)["low_frame_rate"] for _, step, answer in trials if "tracking" in answer
    ]
    minutes = None
    if last_timestamp := max(participant.timestamps.values(), default=None):
        start_time = datetime.fromisoformat(min(participant.timestamps.values()))
        minutes = round((datetime.fromisoformat(last_timestamp) - start_time).total_seconds() / 60, 1)
    return {
        "participant": participant.name,
        "conditions": ", ".join(dict.fromkeys(step.condition for step in participant.steps if step.condition)),
        "status": participant.status,
        "answered": len(trials),
        "trials": sum(step.is_main_trial for step in participant.steps),
        "stereograms_right": sum(stereogram_grades) if stereogram_grades else None,
        "minutes": minutes,
        "last_answer": last_timestamp,
        **participant.demographics,
        "device": trials[-1][2]["display"]["device"] if trials else None,
        "low_frame_rate_trials": sum(frame_rate_flags) if frame_rate_flags else None,
        "code": participant.code,
        "pilot": participant.pilot,
    }


def build_participant_table(database: StudyDatabase, pilot: bool = False) -> pd.DataFrame:
    """Return one row per enrolled participant, including excluded ones. Codes are omitted."""
    participants = database.get_participants().values()
    rows = [summarize_participant(participant) for participant in participants if participant.pilot == pilot]
    return pd.DataFrame(rows, columns=list(_PARTICIPANT_COLUMNS)).convert_dtypes()


def build_response_table(database: StudyDatabase, pilot: bool = False) -> pd.DataFrame:
    """Return one row per answered main trial. A participant who failed screening has none, even from before it."""
    items = {(item.scene, item.view): item for item in database.bundle.items}
    rows = []
    for participant, participant_fields in _iterate_exported_participants(database, pilot):
        head_paths = _read_head_paths(database, participant)
        for index, step, answer in participant.get_answered_trials():
            item = items[step.truth["scene"], step.truth["view"]]
            options = _get_options(step)
            row = {
                **participant_fields,
                **participant.demographics,
                **_describe_trial(step, answer),
                **answer["display"],
                **{name: answer[name] for name in ("response_ms", "toggles", "grey_ms", "restarts")},
                "dwell_a_ms": answer["dwell_ms"][0],
                "dwell_b_ms": answer["dwell_ms"][1],
                "layout": step.show["layout"],
                "stride": item.stride,
                "scale": item.scale,
                "time": participant.timestamps[index],
                "binocular_version": database.bundle.binocular_version,
                "external_a": item.options[options[0]].is_external,
                "external_b": item.options[options[1]].is_external,
            }
            if step.condition == "free":
                for side, option in zip("ab", options):
                    if encoding := item.options[option].encoding:
                        row[f"gaussians_{side}"] = encoding.gaussian_count
            if index in head_paths:
                row |= summarize_head_path(head_paths[index])
            scores_a, scores_b = (item.options[option].scores for option in options)
            for name in scores_a.keys() & scores_b.keys():
                row |= {f"{name}_a": scores_a[name], f"{name}_b": scores_b[name]}
            rows.append(row)
    metric_names = dict.fromkeys(
        name for item in items.values() for stimulus in item.options.values() for name in stimulus.scores
    )
    metric_columns = [f"{name}_{side}" for name in metric_names for side in "ab"]
    columns = [*_RESPONSE_COLUMNS, *metric_columns, "binocular_version", "external_a", "external_b"]
    if database.bundle.design.shows_models:
        columns += _FREE_COLUMNS
    return pd.DataFrame(rows, columns=columns).convert_dtypes()


def build_rating_table(database: StudyDatabase, pilot: bool = False) -> pd.DataFrame:
    """Return one row per answered rating, and one per score of each complete SSQ."""
    rows = []
    for participant, participant_fields in _iterate_exported_participants(database, pilot):
        trials = {
            (step.condition, step.truth["trial"]): _describe_trial(step, answer)
            for _, step, answer in participant.get_answered_trials()
        }
        symptoms_by_occasion: dict[tuple, dict[str, int]] = defaultdict(dict)
        for index, step, answer in participant.get_answered_ratings():
            when = step.truth["when"]
            labels = participant_fields | trials.get((step.condition, step.truth["trial"]), {})
            condition = step.condition if when in ("trial", "block") else participant.condition or "all"
            labels |= {"condition": condition, "when": when, "time": participant.timestamps[index]}
            minimum = step.truth["minimum"]
            values = {"value": minimum + answer["choice"], "maximum": minimum + len(step.show["labels"]) - 1}
            rows.append(labels | step.truth | values | {"response_ms": answer["response_ms"]})
            if step.truth["rating"] == SSQ:
                symptoms = symptoms_by_occasion[when, condition, step.truth["trial"]]
                symptoms[step.truth["item"]] = values["value"]
                if len(symptoms) == len(SSQ_SYMPTOMS):
                    rows += [labels | score for score in list_ssq_score_rows(symptoms)]
    return pd.DataFrame(rows, columns=list(RATING_COLUMNS)).convert_dtypes()


def build_head_path_table(database: StudyDatabase, pilot: bool = False) -> pd.DataFrame:
    """Return one row per frame of each main trial that has a head log."""
    paths = []
    for participant, participant_fields in _iterate_exported_participants(database, pilot):
        for index, path in _read_head_paths(database, participant).items():
            labels = participant_fields | _describe_trial(participant.steps[index], participant.answers[index])
            paths.append(path.assign(**{name: labels[name] for name in HEAD_PATH_COLUMNS if name in labels}))
    return (pd.concat(paths, ignore_index=True) if paths else pd.DataFrame()).reindex(columns=HEAD_PATH_COLUMNS)


def _iterate_exported_participants(
    database: StudyDatabase, pilot: bool
) -> Iterator[tuple[Participant, dict[str, Any]]]:
    """Yield each participant whose answers are exported, with the columns that all their rows share."""
    for participant in database.get_participants().values():
        if participant.pilot == pilot and (status := participant.status) in INCLUDED_STATUSES:
            flags = {"simulated": False, "finished": status == "finished", "pilot": pilot}
            yield participant, {"participant": participant.name, **flags}


def _describe_trial(step: Step, answer: dict[str, Any]) -> dict[str, Any]:
    """Return the columns that identify a main trial and its choice and, in the `free` condition, its frame rates."""
    fields = step.truth | {"condition": step.condition, "chosen": _get_options(step)[answer["position"]]}
    if tracking := answer.get("tracking"):
        rates = [
            round(1000 * count / dwell_ms, 1) for count, dwell_ms in zip(tracking["frame_counts"], answer["dwell_ms"])
        ]
        fields |= {"fps_a": rates[0], "fps_b": rates[1], "faded_ms": tracking["faded_ms"]}
        fields["low_frame_rate"] = min(rates) < step.truth["min_fps"]
    return fields


def _get_options(step: Step) -> tuple[str, str]:
    return step.truth["option_a"], step.truth["option_b"]


def _read_head_paths(database: StudyDatabase, participant: Participant) -> dict[int, pd.DataFrame]:
    return {
        index: build_head_path(decode_head_log(content), _get_options(participant.steps[index]))
        for index, content in sorted(database.read_head_logs(participant).items())
    }


def build_pwcmp_table(database: StudyDatabase, pilot: bool = False) -> pd.DataFrame:
    """Return the responses in the columns of pwcmp's examples, whose "condition" is our option."""
    table = build_response_table(database, pilot)
    table["session_id"] = table.groupby("participant")["condition"].transform(lambda names: names.factorize()[0] + 1)
    table["is_A_selected"] = (table["chosen"] == table["option_a"]).astype(int)
    names = {"participant": "observer", "option_a": "condition_A", "option_b": "condition_B", "condition": "criterion"}
    columns = ["observer", "session_id", "scene", "condition_A", "condition_B", "is_A_selected", "criterion", "view"]
    flags = [name for name in ("finished", "pilot", "low_frame_rate") if name in table]
    return table.rename(columns=names)[columns + flags]


def build_operator_overview(database: StudyDatabase) -> dict[str, Any]:
    """Return progress and balance as JSON data. Preferences are omitted, to rule out optional stopping."""
    design = database.bundle.design
    summaries = []
    status_counts: Counter[tuple[str, str]] = Counter()
    first_option_counts: Counter[tuple[str | None, str]] = Counter()
    for participant in database.get_participants().values():
        summary = summarize_participant(participant)
        summaries.append(summary)
        if not participant.pilot and summary["status"] in INCLUDED_STATUSES:
            status_counts.update((condition, summary["status"]) for condition in summary["conditions"].split(", "))
            trials = participant.get_answered_trials()
            first_option_counts.update((step.condition, step.truth["option_a"]) for _, step, _ in trials)
    balance = [
        {"condition": condition}
        | {status: status_counts[condition, status] for status in INCLUDED_STATUSES}
        | {f"{option} first": first_option_counts[condition, option] for option in design.options or []}
        for condition in design.conditions
    ]
    return {
        "conditions": design.conditions if design.assignment == "between" else [],
        "balance": balance,
        "participants": summaries,
        "monitor_requirement": describe_monitor_requirement(database.bundle),
    }
