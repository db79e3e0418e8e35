"""Image and mask files, resampling, and image sizes. Images are uint8 [H, W, 3] in sRGB; sizes are (width, height)."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image
from scipy.ndimage import maximum_filter

from stereosplat.errors import InputError, wrap_read_errors
from stereosplat.io.color import convert_to_srgb

Uint8Image = NDArray[np.uint8]
Mask = NDArray[np.bool_]  # [H, W], True where valid

MAX_PIXELS = 250_000_000
MAX_BYTES = 2_000_000_000
_ASPECT_RATIO_TOLERANCE = 0.02
_LANCZOS_RADIUS = 3  # in pixels of the smaller image

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's default rejects a phone's 200 megapixels
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `open_image` raises for the same images


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image file without decoding its pixels.

    Raises:
        InputError: The file exceeds a limit, or opening it or the body of the `with` statement fails.
    """
    with wrap_read_errors(path, "Replace the image or remove it from its directory."):
        check_file_size(path, MAX_BYTES)
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(
                    f"{path} is {image.width} x {image.height}. The limit is {MAX_PIXELS:,} pixels: downscale it."
                )
            if image.mode == "F":
                raise InputError(f"{path} holds floating-point values. Export it with 8 or 16 bits per channel.")
            yield image


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raise InputError if the file is larger than `max_bytes`."""
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{path} has {size:,} bytes. The limit for this kind of file is {max_bytes:,}: reduce it.")


def read_image(path: Path, draft_side: int | None = None) -> Uint8Image:
    """Read an image as sRGB, composited over black. As in COLMAP, its EXIF orientation is not applied.

    Args:
        path: The image file.
        draft_side: Lets the JPEG decoder save time by returning a smaller image, with sides of at least this length.
    """
    with open_image(path) as image:
        applied_turns = _get_decoder_rotation(image)
        if draft_side and image.format in ("JPEG", "MPO"):
            image.draft(None, (draft_side, draft_side))
        return np.ascontiguousarray(np.rot90(np.array(_composite(convert_to_srgb(image), image)), -applied_turns))


def _composite(colors: Image.Image, image: Image.Image) -> Image.Image:
    """Composite the RGB image `colors` over black, with the alpha of `image`."""
    if image.mode.startswith("I") or not image.has_transparency_data:
        return colors
    colors.putalpha(image.convert("RGBA").getchannel("A"))
    return Image.alpha_composite(Image.new("RGBA", colors.size, "black"), colors).convert("RGB")


def read_mask(path: Path, size: tuple[int, int] | None = None) -> Mask:
    """Read a mask file, in which black or transparent pixels are invalid, and apply `resize_mask` if `size` is given.

    Black is relative to the file's maximum, so 0 and 1 serve as well as 0 and 255.
    """
    with open_image(path) as image:
        applied_turns = _get_decoder_rotation(image)
        black_fraction = 1 / 2 if image.format == "JPEG" else 1 / 32  # JPEG rings at edges
        if image.mode in ("1", "L") or image.mode.startswith("I"):
            levels = np.asarray(image)
        else:
            levels = np.asarray(_composite(image.convert("RGBA").convert("RGB"), image)).max(axis=2)
    mask = np.ascontiguousarray(np.rot90(levels > black_fraction * levels.max(), -applied_turns))
    return resize_mask(mask, size) if size else mask


def get_exif_rotation(image: Image.Image) -> int:
    """Return the number of anticlockwise quarter turns that make the stored pixels upright."""
    return {8: 1, 3: 2, 6: 3}.get(image.getexif().get(ExifTags.Base.Orientation, 1), 0)


def _get_decoder_rotation(image: Image.Image) -> int:
    """Pillow applies the EXIF orientation of a TIFF, and of no other format, while decoding."""
    return get_exif_rotation(image) if image.format == "TIFF" else 0


def get_stored_size(image: Image.Image) -> tuple[int, int]:
    """Return the size of what `read_image` returns for this open file."""
    return image.size[::-1] if _get_decoder_rotation(image) % 2 else image.size


def write_image(path: Path, pixels: Uint8Image | Mask) -> None:
    """Write an image or a mask in the format of the path's suffix, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def encode_png(pixels: Uint8Image) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def resize_image(
    pixels: Uint8Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> Uint8Image:
    """Resample the region `box` (left, top, right, bottom), by default the whole image, with a Lanczos filter."""
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS, box))


def resize_mask(mask: Mask, size: tuple[int, int], filter_radius: int = _LANCZOS_RADIUS) -> Mask:
    """Resample a mask. A pixel stays valid only if a filter of `filter_radius` reads no invalid pixel for it.

    The default radius is that of `resize_image`.
    """
    if mask.shape[::-1] == size:
        return mask
    radius = filter_radius * math.ceil(max(1, size[0] / mask.shape[1]))
    invalid_fraction = np.asarray(Image.fromarray((~mask).astype(np.float32)).resize(size, Image.Resampling.BOX))
    return ~maximum_filter(invalid_fraction > 0, 2 * radius + 1)


def quantize_image(image: NDArray[np.floating]) -> Uint8Image:
    """Round values in [0, 1] to 8 bits, clipping the others."""
    return np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)


def convert_to_grayscale(pixels: Uint8Image) -> Uint8Image:
    """Return the BT.601 luma, uint8 [H, W]."""
    return np.array(Image.fromarray(pixels).convert("L"))


def compute_sharpness(grayscale: NDArray) -> float:
    """Return the standard deviation of the second difference of an [H, W] image, relative to that of the image.

    It is the minimum over four directions, so motion blur lowers it too.
    """
    levels = grayscale.astype(np.float32)
    doubled_centre = 2 * levels[1:-1, 1:-1]
    neighbours = [
        (levels[1:-1, :-2], levels[1:-1, 2:]),
        (levels[:-2, 1:-1], levels[2:, 1:-1]),
        (levels[:-2, :-2], levels[2:, 2:]),
        (levels[:-2, 2:], levels[2:, :-2]),
    ]
    return float(min((before + after - doubled_centre).std() for before, after in neighbours) / (levels.std() + 1))


def has_aspect_ratio(array: NDArray, size: tuple[int, int]) -> bool:
    """Return whether an [H, W, ...] array has the aspect ratio of `size`, within 2%."""
    return abs(array.shape[1] / array.shape[0] * size[1] / size[0] - 1) <= _ASPECT_RATIO_TOLERANCE


def downscale_size(size: tuple[float, float], factor: float) -> tuple[int, int]:
    """Divide a size by `factor`, rounding half up as the Mip-NeRF 360 archives do."""
    return int(size[0] / factor + 0.5), int(size[1] / factor + 0.5)


def limit_longest_side(size: tuple[int, int], longest_side: float) -> tuple[int, int]:
    """Downscale a size until neither side exceeds `longest_side`."""
    return downscale_size(size, max(1, max(size) / longest_side))


def limit_width(size: tuple[int, int], width: float) -> tuple[int, int]:
    """Downscale a size until it is at most `width` wide."""
    return downscale_size(size, max(1, size[0] / width))
