"""Read and write Niantic's SPZ format (github.com/nianticlabs/spz) with gsply."""

import gzip
import logging
import math
import struct
import tempfile
from pathlib import Path

import numpy as np

from stereosplat.errors import wrap_read_errors
from stereosplat.gaussians.ply import check_gaussian_count
from stereosplat.geometry import FloatArray, SimilarityTransform

SPZ_VERSION = 3  # of written files; more readers support it than version 4
_GZIP_MAGIC = b"\x1f\x8b"
# The magic number, version, Gaussian count and flags. The two skipped bytes are the SH degree and the precision.
_HEADER = struct.Struct("<4sII2xB")
_VERSIONS = 2, 3, 4
_ANTIALIASED_FLAG = 0x1
_MAX_LOGIT = 30
_SAMPLE_COUNT = 100_000
# A model's size is the median of its Gaussians' largest scales. Positions are fixed point, in steps of 1/32 of it.
_POSITION_BITS = 24
_BITS_PER_SIZE = 5
# The format stores scales from exp(-10) to exp(5.9), so sizes must be well inside that range.
_MAX_LOG_SCALE = 5.9
_MIN_LOG2_SIZE = -12
_MAX_LOG2_SIZE = 2
_LOCAL_LOG2_SIZE = -6
# SH coefficients have 8 bits, and a coarser step compresses better. A step of 1.4 times their RMS costs 2 bits each,
# and so keeps a Gaussian of degree 3 under 30 bytes.
_SH_LEVELS_PER_UNIT = 128
_MIN_SH_STEP = 1 / 16
_SH_STEP_PER_RMS = 1.4
_MAX_SH_STEP = 1 / 8  # that of Niantic's encoder

log = logging.getLogger(__name__)


def is_spz(path: Path) -> bool:
    return path.suffix.lower() == ".spz"


def read_spz(path: Path) -> dict[str, FloatArray]:
    """Read the fields of `Gaussians` as float32 arrays, in the file's own axes.

    Raises:
        InputError: The file is malformed, or exceeds `MAX_GAUSSIANS`.
    """
    import gsply

    with wrap_read_errors(path, "Expected an SPZ file of version 2 to 4, with an SH degree of at most 3."):
        _check_header(path)
        model = gsply.read_spz(path)
    has_sh_rest = model.shN is not None and model.shN.size
    return {
        "means": model.means,
        "log_scales": model.scales,
        "quaternions": model.quats,
        "opacity_logits": model.opacities,
        "sh_dc": model.sh0,
        "sh_rest": model.shN if has_sh_rest else np.zeros((len(model.means), 0, 3), np.float32),
    }


def fit_spz_frame(fields: dict[str, FloatArray]) -> SimilarityTransform | None:
    """Return a transform to a frame that SPZ represents well, or None if the frame of `fields` is one.

    The transform has no rotation, and its scale is a power of two.
    """
    centre, log2_size = _measure_model(fields)
    has_ordinary_units = _MIN_LOG2_SIZE <= log2_size <= _MAX_LOG2_SIZE
    if has_ordinary_units and np.abs(centre).max() <= _get_position_limit(log2_size) / 4:
        return None
    scale = 1.0 if has_ordinary_units else 2.0 ** (_LOCAL_LOG2_SIZE - log2_size)
    return SimilarityTransform(scale, np.eye(3), -np.round(scale * centre))


def encode_spz(fields: dict[str, FloatArray]) -> bytes:
    """Encode the fields of `Gaussians` in their own frame, for which `fit_spz_frame` must be None.

    The result holds no name or timestamp.
    """
    import gsply

    centre, log2_size = _measure_model(fields)
    log2_size = min(log2_size, _MAX_LOG2_SIZE)
    # A distant Gaussian beyond the range of positions or scales is scaled about the centre, which keeps its image.
    max_offset = 0.99 * _get_position_limit(log2_size) - np.abs(centre).max()
    offsets = fields["means"] - centre
    factors = max_offset / np.abs(offsets).max(axis=1, keepdims=True).clip(min=max_offset)
    factors = np.minimum(factors, np.exp(_MAX_LOG_SCALE - fields["log_scales"].max(axis=1, keepdims=True, initial=0)))
    model = gsply.GSData.from_arrays(
        means=centre + factors * offsets,
        scales=fields["log_scales"] + np.log(factors),
        quats=np.where(fields["quaternions"].any(axis=1, keepdims=True), fields["quaternions"], [1, 0, 0, 0]),
        opacities=fields["opacity_logits"].clip(min=-_MAX_LOGIT),
        sh0=fields["sh_dc"],
        shN=_quantize_sh(fields["sh_rest"]),
        format="ply",
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.spz")
        gsply.write_spz(path, model, version=SPZ_VERSION, fractional_bits=_BITS_PER_SIZE - log2_size)
        return path.read_bytes()


def _quantize_sh(sh_rest: FloatArray) -> FloatArray:
    """Round `sh_rest` [N, K, 3] to a step that is a whole number of the format's levels."""
    if not sh_rest.size:
        return sh_rest
    step = np.clip(_SH_STEP_PER_RMS * np.sqrt(np.mean(sh_rest**2)), _MIN_SH_STEP, _MAX_SH_STEP)
    step = math.ceil(step * _SH_LEVELS_PER_UNIT) / _SH_LEVELS_PER_UNIT
    return np.round(sh_rest / step) * step


def _measure_model(fields: dict[str, FloatArray]) -> tuple[FloatArray, int]:
    """Return the median position [3], and the rounded log2 of the median of the Gaussians' largest scales."""
    sample = np.s_[:: len(fields["means"]) // _SAMPLE_COUNT + 1]
    log_size = np.median(fields["log_scales"][sample].max(axis=1))
    return np.median(fields["means"][sample], axis=0).astype(float), round(float(log_size) / math.log(2))


def _get_position_limit(log2_size: int) -> float:
    return 2.0 ** (_POSITION_BITS - 1 - _BITS_PER_SIZE + log2_size)


def _check_header(path: Path) -> None:
    """Validate the header before anything else is decompressed. Up to version 3, it is inside a gzip stream."""
    with path.open("rb") as file:
        is_gzip = file.peek().startswith(_GZIP_MAGIC)
        header = (gzip.GzipFile(fileobj=file) if is_gzip else file).read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(b"NGSP"):
        raise ValueError("it has no SPZ header")
    _, version, count, flags = _HEADER.unpack(header)
    if version not in _VERSIONS:
        raise ValueError(f"it has version {version}")
    check_gaussian_count(path, count)
    if flags & _ANTIALIASED_FLAG:
        log.warning("%s was trained with antialiasing, which is not applied here. Evaluate its renders instead.", path)
