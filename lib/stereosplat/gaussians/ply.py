"""Read and write the 3D Gaussian Splatting PLY format, including other trainers' variants."""

import codecs
import io
import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import DTypeLike, NDArray
from plyfile import PlyData
from scipy.special import expit, logit

from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.geometry import FloatArray

SH_C0 = 0.28209479177387814
MAX_GAUSSIANS = 50_000_000
ROWS_PER_CHUNK = 65_536  # when a model is copied piecewise, to bound memory
_MAX_HEADER_BYTES = 65_536
_GAUSSIANS_PER_CHUNK = 256  # in the compressed layout
_FLAT_LOG_SCALE = -16
_MAX_LOGIT = 30
_COLOR_PROPERTIES = ["red", "green", "blue"]
_HINT = "Expected a 3D Gaussian Splatting PLY, in the standard or the compressed layout."

log = logging.getLogger(__name__)


def write_ply(path: Path, count: int, sh_degree: int, chunks: Iterable[FloatArray]) -> None:
    """Write `count` Gaussians with the property names and order of Inria's trainer.

    `chunks` are consecutive rows [M, properties], so that no copy of the whole model is needed.
    """
    rest_count = 3 * ((sh_degree + 1) ** 2 - 1)
    names = ["x", "y", "z", "nx", "ny", "nz", *_list_names("f_dc", 3), *_list_names("f_rest", rest_count)]
    names += ["opacity", *_list_names("scale", 3), *_list_names("rot", 4)]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
    header += [*(f"property float {name}" for name in names), "end_header"]
    with path.open("wb") as file:
        file.write("".join(f"{line}\n" for line in header).encode())
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, "<f4").data)


def encode_compressed_ply(fields: dict[str, FloatArray]) -> bytes:
    """Encode the fields of `Gaussians` in SuperSplat's compressed layout.

    Each run of 256 rows is quantized within its own bounds, so the rows must be sorted spatially.
    """
    import gsply

    # Coefficients that are 0 or come from an SPZ file lie on the edges of the format's bins. Rounding all of them up
    # would tint the model, so alternate rows are rounded down.
    tie_breakers = np.resize(np.array([0, 1e-5], np.float32), (len(fields["means"]), 1, 1))
    return gsply.compress_to_bytes(
        fields["means"],
        scales=fields["log_scales"],
        quats=fields["quaternions"],
        opacities=fields["opacity_logits"],
        sh0=fields["sh_dc"],
        shN=fields["sh_rest"] - tie_breakers,
    )


def read_ply(path: Path) -> dict[str, FloatArray]:
    """Read the fields of `Gaussians`, dropping those Gaussians that are not finite.

    Returns:
        float32 arrays by field name. `means` is float64 if the file's positions are, as in georeferenced models.

    Raises:
        InputError: The file is malformed, holds no Gaussians' properties, or exceeds `MAX_GAUSSIANS`.
    """
    with wrap_read_errors(path, _HINT):
        check_gaussian_count(path, read_gaussian_count(path))
        ply = read_ply_elements(path)
        fields = _decode_compressed(ply) if "chunk" in ply else _decode_standard(ply["vertex"].data)
        count, rest_count = fields["sh_rest"].shape
        if rest_count not in (0, 9, 24, 45):
            raise ValueError(f"{rest_count} f_rest properties match no SH degree up to 3")
    # An opacity of exactly 0 or 1 has an infinite logit.
    fields["opacity_logits"] = np.nan_to_num(
        fields["opacity_logits"], nan=np.nan, posinf=_MAX_LOGIT, neginf=-_MAX_LOGIT
    )
    is_finite = np.all([np.isfinite(field).all(axis=1) for field in fields.values()], axis=0)
    fields["opacity_logits"] = fields["opacity_logits"][:, 0]
    fields["sh_rest"] = fields["sh_rest"].reshape(count, 3, rest_count // 3).transpose(0, 2, 1)
    if not is_finite.all():
        log.warning("Excluded %d Gaussians of %s that are not finite", np.sum(~is_finite), path)
        fields = {name: field[is_finite] for name, field in fields.items()}
    return {name: np.array(field, None if name == "means" else np.float32, order="C") for name, field in fields.items()}


def read_gaussian_count(path: Path) -> int:
    """Return the largest element count in a PLY file's header."""
    lines = map(bytes.split, read_ply_header(path).splitlines())
    return max((int(words[2]) for words in lines if words[:1] == [b"element"]), default=0)


def check_gaussian_count(path: Path, count: int) -> None:
    """Refuse a `count` over `MAX_GAUSSIANS`, before anything is allocated for it."""
    if count > MAX_GAUSSIANS:
        raise InputError(f"{path} holds {count:,} Gaussians. The limit is {MAX_GAUSSIANS:,}: crop or prune it.")


def read_ply_elements(path: Path) -> PlyData:
    """Read any PLY file with plyfile, whatever the encoding of its comments."""
    with _AsciiHeaderReader(path) as file:
        return PlyData.read(file)


def read_ply_header(path: Path) -> bytes:
    """Return the bytes of a PLY file before its `end_header` line."""
    with path.open("rb") as file:
        prefix = file.read(_MAX_HEADER_BYTES)
    if not (end := re.search(rb"(?<=[\r\n])end_header", prefix)):
        raise ValueError("it has no PLY header")
    return prefix[: end.start()]


class _AsciiHeaderReader(io.BufferedReader):
    """A binary file whose header reads as ASCII, as plyfile requires: other bytes become "?", and a BOM is skipped."""

    def __init__(self, path: Path) -> None:
        header = read_ply_header(path)
        super().__init__(io.FileIO(path))
        self._header_size = len(header)
        self.seek(len(codecs.BOM_UTF8) if header.startswith(codecs.BOM_UTF8) else 0)

    def read(self, size: int | None = -1) -> bytes:
        is_in_header = self.tell() < self._header_size
        data = super().read(size)
        return re.sub(rb"[\x80-\xff]", b"?", data) if is_in_header else data


def _decode_standard(rows: NDArray) -> dict[str, FloatArray]:
    """Decode Inria's layout, or the variant of 2DGS, nerfstudio or Mip-Splatting."""
    names = rows.dtype.names or ()
    if "scale_0" not in names:
        raise ValueError("it holds plain points or a mesh, not Gaussians")
    log_scales = _stack_properties(rows, _list_names("scale", 3 if "scale_2" in names else 2))  # 2DGS has discs
    log_scales = np.pad(log_scales, [(0, 0), (0, 3 - log_scales.shape[1])], constant_values=_FLAT_LOG_SCALE)
    opacity_logits = _stack_properties(rows, ["opacity"])
    if "filter_3D" in names:
        log_scales, opacity_logits = _apply_3d_filter(log_scales, opacity_logits, rows["filter_3D"][:, None])
    return {
        "means": _stack_properties(rows, ["x", "y", "z"], np.result_type(np.float32, rows["x"].dtype)),
        "log_scales": log_scales,
        "quaternions": _stack_properties(rows, _list_names("rot", 4)),
        "opacity_logits": opacity_logits,
        "sh_dc": decode_sh_dc(rows),
        "sh_rest": _stack_sh_rest(rows),
    }


def decode_sh_dc(rows: NDArray) -> FloatArray:
    """Return the degree-0 SH coefficients [N, 3], from `f_dc_*` or else from `red`, `green` and `blue`."""
    names = set(rows.dtype.names or ())
    if "f_dc_0" in names:
        return _stack_properties(rows, _list_names("f_dc", 3))
    if not names.issuperset(_COLOR_PROPERTIES):
        raise ValueError("it has neither f_dc_0 to f_dc_2 nor red, green and blue")
    colors = _stack_properties(rows, _COLOR_PROPERTIES)
    # Converters widen 8-bit colours to other types without rescaling them.
    is_integral = rows["red"].dtype.kind != "f" or (np.any(colors > 1) and not np.any(colors % 1 > 0))
    if is_integral:
        colors = colors / (65535 if np.any(colors > 255) else 255)
    return (colors - 0.5) / SH_C0


def _apply_3d_filter(
    log_scales: FloatArray, opacity_logits: FloatArray, filter_sizes: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Convolve each Gaussian with an isotropic one of standard deviation `filter_sizes` [N, 1], keeping its integral.

    This is `get_scaling_with_3D_filter` and `get_opacity_with_3D_filter` in Mip-Splatting's scene/gaussian_model.py.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        filtered = np.logaddexp(2 * log_scales, np.log(np.square(filter_sizes, dtype=float))) / 2
    attenuation = np.exp(np.sum(log_scales - filtered, axis=1, keepdims=True))
    return filtered, logit(expit(opacity_logits.astype(float)) * attenuation)


def _decode_compressed(ply: PlyData) -> dict[str, FloatArray]:
    """Decode SuperSplat's compressed layout, which gsplat also writes."""
    rows = ply["vertex"].data
    chunks = ply["chunk"].data
    chunk_indices = np.arange(len(rows)) // _GAUSSIANS_PER_CHUNK

    def dequantize(fractions: FloatArray, names: list[str]) -> FloatArray:
        minimum = _stack_properties(chunks, [f"min_{name}" for name in names])
        maximum = _stack_properties(chunks, [f"max_{name}" for name in names])
        return minimum[chunk_indices] + fractions * (maximum - minimum)[chunk_indices]

    rgba = _unpack_bits(rows["packed_color"], 8, 8, 8, 8)
    colors = dequantize(rgba[:, :3], ["r", "g", "b"]) if "min_r" in chunks.dtype.names else rgba[:, :3]

    # A quaternion is stored as the index of its largest component, and its other three components.
    rotation = _unpack_bits(rows["packed_rotation"], 2, 10, 10, 10)
    is_largest = np.arange(4) == np.rint(3 * rotation[:, :1])
    others = (rotation[:, 1:] - 0.5) * 2**0.5
    quaternions = np.empty_like(rotation)
    quaternions[~is_largest] = others.ravel()
    quaternions[is_largest] = np.sqrt((1 - np.sum(others**2, axis=1)).clip(0))
    return {
        "means": dequantize(_unpack_bits(rows["packed_position"], 11, 10, 11), ["x", "y", "z"]),
        "log_scales": dequantize(_unpack_bits(rows["packed_scale"], 11, 10, 11), ["scale_x", "scale_y", "scale_z"]),
        "quaternions": quaternions,
        "opacity_logits": logit(rgba[:, 3:]),
        "sh_dc": (colors - 0.5) / SH_C0,
        "sh_rest": (_stack_sh_rest(ply["sh"].data if "sh" in ply else rows) + 0.5) / 32 - 4,
    }


def _unpack_bits(words: NDArray, *bit_counts: int) -> FloatArray:
    """Split 32-bit `words` [N] into bit fields, the most significant first, each scaled to [0, 1]."""
    shifts = (32 - np.cumsum(bit_counts)).astype(np.uint32)
    maxima = (2 ** np.array(bit_counts) - 1).astype(np.uint32)
    return np.divide(words[:, None] >> shifts & maxima, maxima, dtype=np.float32)


def _stack_sh_rest(rows: NDArray) -> FloatArray:
    count = sum(name.startswith("f_rest_") for name in rows.dtype.names or ())
    return _stack_properties(rows, _list_names("f_rest", count)) if count else np.zeros((len(rows), 0), np.float32)


def _stack_properties(rows: NDArray, names: list[str], dtype: DTypeLike = np.float32) -> FloatArray:
    return recfunctions.structured_to_unstructured(rows[names], dtype)


def _list_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]
