"""Head logs, which the browser sends after each trial of the `free` condition, and the tables made from them.

A log is a little-endian float32 array [frame count, 9]: the time since onset in ms, the position (0 or 1) of the model
that is shown, and the head's x, y, z in metres and quaternion xyzw, in WebXR's axes relative to the start pose.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.spatial.transform import Rotation

from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.geometry import FloatArray
from stereosplat.io.tables import match_headings
from stereosplat.io.text import normalize_text, parse_number, unescape_formula

MAX_HEAD_LOG_FRAMES = 72_000  # over 16 minutes at 72 Hz
_VALUES_PER_FRAME = 9
_BYTES_PER_FRAME = 4 * _VALUES_PER_FRAME
MAX_HEAD_LOG_BYTES = MAX_HEAD_LOG_FRAMES * _BYTES_PER_FRAME
POSITION_COLUMNS = "x_m", "y_m", "z_m"
ANGLE_COLUMNS = "yaw_deg", "pitch_deg", "roll_deg"
_TEXT_COLUMNS = "participant", "scene", "view", "shown"
_FLAG_COLUMNS = "simulated", "finished", "pilot", "low_frame_rate"
_NUMERIC_COLUMNS = "time_ms", "frame_ms", *POSITION_COLUMNS, *ANGLE_COLUMNS
HEAD_PATH_COLUMNS = (
    *("participant", "trial", "scene", "view", *_FLAG_COLUMNS),
    *("time_ms", "frame_ms", "shown", *POSITION_COLUMNS, *ANGLE_COLUMNS),
)


def decode_head_log(content: bytes) -> FloatArray:
    """Return the samples [frame count, 9] of a log, or raise InputError if it is malformed."""
    if not content or len(content) % _BYTES_PER_FRAME:
        raise InputError(f"The head log has {len(content)} bytes; expected a multiple of {_BYTES_PER_FRAME}.")
    samples = np.frombuffer(content, "<f4").reshape(-1, _VALUES_PER_FRAME)
    if not np.isfinite(samples).all():
        raise InputError("The head log has a value that is not finite.")
    samples = samples.astype(float)
    has_unit_quaternions = np.allclose(np.linalg.norm(samples[:, 5:], axis=1), 1, atol=0.01)
    if not (has_unit_quaternions and np.isin(samples[:, 1], (0, 1)).all() and (np.diff(samples[:, 0]) >= 0).all()):
        raise InputError(
            "The head log is invalid; expected ascending times, positions of 0 or 1, and unit quaternions."
        )
    return samples


def build_head_path(samples: FloatArray, options: tuple[str, str]) -> pd.DataFrame:
    """Return one row per frame of `samples` [frame count, 9]. `options` are in presentation order.

    Positions have OpenCV's axes. Yaw is positive to the right, pitch upwards, and roll towards the right shoulder.
    """
    positions_m = samples[:, 2:5] * (1, -1, -1)
    angles_deg = Rotation.from_quat(samples[:, 5:]).as_euler("YXZ", degrees=True) * (-1, 1, -1)
    return pd.DataFrame(
        {
            "time_ms": samples[:, 0].round(1),
            "frame_ms": np.diff(samples[:, 0], prepend=np.nan).round(1),
            "shown": np.take(options, samples[:, 1].astype(int)),
            # Adding 0 turns -0.0 into 0.0.
            **dict(zip(POSITION_COLUMNS, positions_m.round(4).T + 0)),
            **dict(zip(ANGLE_COLUMNS, angles_deg.round(2).T + 0)),
        }
    )


def summarize_head_path(path: pd.DataFrame) -> dict[str, float]:
    """Return the greatest distance from the start and the range of yaw, for the rows of one trial."""
    return {
        "head_offset_max_m": np.linalg.norm(path[list(POSITION_COLUMNS)], axis=1).max().round(4),
        "head_yaw_range_deg": np.ptp(np.unwrap(path["yaw_deg"], period=360)).round(2),
    }


def read_head_paths(responses_directory: str | Path) -> pd.DataFrame | None:
    """Read the exports in `responses_directory`/head_paths. Return None if they have no rows.

    Raises:
        InputError: A file lacks a column of HEAD_PATH_COLUMNS, or has an invalid number or flag.
    """
    tables = []
    for path in sorted(Path(responses_directory).glob("head_paths/[!.~]*.csv", case_sensitive=False)):
        with wrap_read_errors(path, "Remove it, and repeat `stereosplat study export`."):
            table = _read_head_path_file(path)
        if len(table):
            tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else None


def _read_head_path_file(path: Path) -> pd.DataFrame:
    """Parse with pandas, since an export can have millions of rows and exceed the size limit of `read_sheets`."""
    headers = {delimiter: pd.read_csv(path, sep=delimiter, nrows=0, index_col=False).columns for delimiter in ",;\t"}
    delimiter = max(headers, key=lambda delimiter: len(headers[delimiter]))
    names = match_headings(headers[delimiter], HEAD_PATH_COLUMNS)
    if missing_names := [name for name in HEAD_PATH_COLUMNS if name not in names]:
        raise ValueError(f"its first row has no column {', '.join(missing_names)}")
    table = pd.read_csv(
        path,
        sep=delimiter,
        header=0,
        names=[name or str(index) for index, name in enumerate(names)],
        usecols=HEAD_PATH_COLUMNS,
        index_col=False,
        dtype=dict.fromkeys(_TEXT_COLUMNS, "str") | dict.fromkeys(_FLAG_COLUMNS, "boolean"),
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
    ).dropna(how="all")
    for name in _TEXT_COLUMNS:
        texts = {cell: unescape_formula(normalize_text(cell)) for cell in table[name].dropna().unique()}
        table[name] = table[name].map(texts).astype("str")
    for name in (*_FLAG_COLUMNS, *_NUMERIC_COLUMNS):
        cells = table[name]
        values = cells.astype(float) if is_numeric_dtype(cells) else cells.map(str).map(parse_number).astype(float)
        is_valid = np.isfinite(values) | (cells.isna() & (name == "frame_ms"))  # empty in a trial's first frame
        if not is_valid.all():
            index = is_valid.idxmin()
            cell = "empty" if pd.isna(cells[index]) else repr(str(cells[index]))
            raise ValueError(f"{name} is {cell} in data row {index + 1}")
        table[name] = values.astype(bool) if name in _FLAG_COLUMNS else values
    return table[list(HEAD_PATH_COLUMNS)]
