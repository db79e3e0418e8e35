"""Simulated ratings and head paths in the columns of the exports, to rehearse an analysis. They model no real data."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from stereosplat.study.head_paths import HEAD_PATH_COLUMNS, build_head_path
from stereosplat.study.ratings import SSQ_SYMPTOMS, list_ssq_score_rows
from stereosplat.study.tables import RATING_COLUMNS

_FLAGS = {"simulated": True, "finished": True, "pilot": False}
_FRAME_MS = 1000 / 72
_FRAME_COUNT = 400
_MAX_TRIAL_COUNT = 200
_DROPPED_FRAME_PROBABILITY = 0.02
_SMOOTHING_FRAMES = 40
_POSITION_STEP_M = 0.012, 0.003, 0.006  # x, y, z
_ANGLE_STEP_DEG = 1.5, 0.7, 0.2  # yaw, pitch, roll


def simulate_head_paths(trials: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Return a smoothed random walk for each of up to _MAX_TRIAL_COUNT rows of `trials` whose condition is free."""
    rng = np.random.default_rng(seed)
    trials = _number_trials(trials).query("condition == 'free'")
    paths = []
    for trial in trials.sample(min(len(trials), _MAX_TRIAL_COUNT), random_state=rng).sort_index().to_dict("records"):
        steps = rng.normal(size=(_FRAME_COUNT, 6)) * (*_POSITION_STEP_M, *_ANGLE_STEP_DEG)
        walk = gaussian_filter1d(steps.cumsum(axis=0), _SMOOTHING_FRAMES, axis=0)
        walk -= walk[0]
        times_ms = _FRAME_MS * (1 + (rng.random(_FRAME_COUNT) < _DROPPED_FRAME_PROBABILITY)).cumsum()
        positions = np.repeat([0.0, 1.0], _FRAME_COUNT // 2)
        quaternions = Rotation.from_euler("YXZ", walk[:, 3:], degrees=True).as_quat()
        samples = np.column_stack([times_ms - times_ms[0], positions, walk[:, :3], quaternions])
        labels = {name: trial.get(name) for name in ("participant", "trial", "scene", "view")}
        path = build_head_path(samples, (trial["option_a"], trial["option_b"]))
        paths.append(path.assign(**labels, **_FLAGS, low_frame_rate=False))
    return (pd.concat(paths, ignore_index=True) if paths else pd.DataFrame()).reindex(columns=HEAD_PATH_COLUMNS)


def simulate_ratings(trials: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Return confidence for each row of `trials`, comfort for each block, and the SSQ before and after each session.

    No rating depends on the condition.
    """
    rng = np.random.default_rng(seed)
    trials = _number_trials(trials)
    five_points = {"minimum": 1, "maximum": 5}
    rows = [
        trial | five_points | {"when": "trial", "rating": "confidence", "value": 1 + rng.binomial(4, 0.6)}
        for trial in trials.to_dict("records")
    ]
    for participant, conditions in trials.groupby("participant")["condition"].unique().items():
        for condition in conditions:
            labels = {"participant": participant, "condition": condition, "when": "block"}
            rows.append(labels | five_points | {"rating": "comfort", "value": 1 + rng.binomial(4, 0.7)})
        for when, probability in [("baseline", 0.02), ("session", 0.08)]:
            condition = conditions[0] if len(conditions) == 1 else "all"
            labels = {"participant": participant, "condition": condition, "when": when}
            symptoms = {item: int(rng.binomial(3, probability)) for item in SSQ_SYMPTOMS}
            rows += [labels | score for score in list_ssq_score_rows(symptoms)]
    return pd.DataFrame(rows, columns=list(RATING_COLUMNS)).assign(**_FLAGS)


def _number_trials(trials: pd.DataFrame) -> pd.DataFrame:
    return trials.assign(trial=trials.groupby(["participant", "condition"]).cumcount() + 1)
