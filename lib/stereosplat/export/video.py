"""Render a model along a camera path to an H.264 MP4, mono or side by side."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from stereosplat.errors import InputError, validate_choices
from stereosplat.export.camera_path import MAX_SPEED_DEG_PER_S, compute_camera_path
from stereosplat.export.source import LoadedModel, create_exterior_camera
from stereosplat.geometry import Camera
from stereosplat.io.images import Uint8Image
from stereosplat.io.outputs import atomic_write
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.render import render_pixels
from stereosplat.stereo.rendering import render_pair

MAX_DEFAULT_SIDE_PX = 1920
MAX_SIDE_PX = 4096
_CONSTANT_RATE_FACTOR = 18
_PSNR_SAMPLE_COUNT = 10
_LIMITS = {"seconds": (1, 600), "fps": (10, 120), "width": (16, MAX_SIDE_PX)}


@dataclass(frozen=True)
class VideoConfig:
    """The options of `stereosplat export` for a video.

    Attributes:
        stereo: Side by side, with the left eye on the left and the run's eye geometry.
        width: Of one eye, in pixels. None takes the first camera's size, reduced to `MAX_DEFAULT_SIDE_PX`.
        views: The names of the keyframes, all of which the path reaches. None follows the capture at a limited speed.
    """

    seconds: float = 15.0
    fps: int = 30
    stereo: bool = False
    width: int | None = None
    views: list[str] | None = None

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                raise InputError(f"--{name} is {value}; expected {minimum} to {maximum}.")


def export_video(model: LoadedModel, path: Path, config: VideoConfig) -> str:
    """Write the MP4 of every Gaussian of `model`, and return a summary with its size and the PSNR of its encoding."""
    keyframes = _select_keyframes(model, config.views)
    keyframes[0] = _resize_for_video(keyframes[0], config.width)
    depth = np.median([np.linalg.norm(model.sampled_means - camera.centre, axis=1) for camera in keyframes[:64]])
    frame_count = round(config.seconds * config.fps)
    max_speed = np.inf if config.views else MAX_SPEED_DEG_PER_S
    cameras = compute_camera_path(keyframes, float(depth), frame_count, config.fps, max_speed)
    sampled_frames = {}

    def render_frame(index: int, camera: Camera) -> Uint8Image:
        if config.stereo:
            pair = render_pair(model.gaussians, camera, model.metres_per_unit, model.source.stereo_config)
            frame = pair.side_by_side()
        else:
            frame = render_pixels(model.gaussians, camera)
        if index % (frame_count // _PSNR_SAMPLE_COUNT) == 0:
            sampled_frames[index] = frame
        return frame

    size = cameras[0].width * (1 + config.stereo), cameras[0].height
    progress = tqdm(cameras, "Rendering", unit="frame", delay=2, mininterval=2)
    with atomic_write(path) as temporary_path:
        _write_mp4(temporary_path, (render_frame(*each) for each in enumerate(progress)), size, config)
        psnr_db = _measure_encoding_psnr(temporary_path, sampled_frames)
    layout = f", side by side at {model.source.scale}" if config.stereo else ""
    return (
        f"{path.stat().st_size / 1e6:.1f} MB, {frame_count} frames of {size[0]} x {size[1]}{layout}\n"
        f"PSNR against the rendered frames: {psnr_db:.1f} dB"
    )


def _select_keyframes(model: LoadedModel, names: list[str] | None) -> list[Camera]:
    """Return the named cameras, or else all in the order of their images' names, or else an orbit about the y axis."""
    cameras = model.source.all_cameras
    if names and not cameras:
        raise InputError(f"--views needs cameras, and {model.source.path} has none. Give a run directory.")
    if not cameras:
        rotations = Rotation.from_euler("y", np.arange(0, 361, 10)[:, None], degrees=True).as_matrix()
        return [create_exterior_camera(model.sampled_means, rotation) for rotation in rotations]
    validate_choices("view", names or [], cameras)
    names = names or sorted(cameras, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [model.to_local_camera(cameras[name]) for name in names]


def _resize_for_video(camera: Camera, width: int | None) -> Camera:
    """Scale `camera` to `width`, then crop it to the even size that chroma subsampling needs."""
    factor = width / camera.width if width else min(1, MAX_DEFAULT_SIDE_PX / max(camera.size))
    resized = camera.resize(*(max(2, round(side * factor)) for side in camera.size))
    return replace(resized, width=resized.width // 2 * 2, height=resized.height // 2 * 2)


def _write_mp4(path: Path, frames: Iterable[Uint8Image], size: tuple[int, int], config: VideoConfig) -> None:
    options = {"crf": str(_CONSTANT_RATE_FACTOR)}
    if config.stereo:
        options["x264-params"] = "frame-packing=3"  # tells a player that the frames are side by side
    with av.open(path, "w", format="mp4", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", rate=config.fps, options=options)
        codec = stream.codec_context
        codec.width, codec.height = size
        codec.pix_fmt = "yuv420p"
        # Without these tags, players guess the colour matrix from the frame size.
        codec.colorspace = Colorspace.ITU709
        codec.color_range = ColorRange.MPEG
        codec.color_primaries = ColorPrimaries.BT709
        codec.color_trc = ColorTrc.IEC61966_2_1
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _measure_encoding_psnr(path: Path, frame_by_index: dict[int, Uint8Image]) -> float:
    with av.open(path) as container:
        psnrs = [
            compute_psnr(np.array(frame.to_image()), frame_by_index[index])
            for index, frame in enumerate(container.decode(video=0))
            if index in frame_by_index
        ]
    return float(np.mean(psnrs))
