"""Generated stimuli for the eye check, the stereo vision screening and the practice trials."""

import math

import numpy as np
from PIL import Image, ImageDraw

from stereosplat.geometry import FloatArray
from stereosplat.io.images import Uint8Image
from stereosplat.study.sources import Panel

GREY_LEVEL = 128  # of the background and the inter-trial interval
DIRECTIONS = {"up": (0, -1), "right": (1, 0), "down": (0, 1), "left": (-1, 0)}  # unit vectors (x, y), y downwards
STEREOGRAMS = 8
STEREOGRAMS_TO_PASS = 6

# A dot subtends 12 arcmin, about 4 pixels of a Quest 2, and the disc's disparity is one dot.
_DOTS_PER_SIDE = 120
_DOT_PX = 4
SCREENING_PANEL = Panel.from_fov(23.65, _DOTS_PER_SIDE * _DOT_PX, _DOTS_PER_SIDE * _DOT_PX)
PRACTICE_PANEL = Panel.from_fov(40, 480, 320)
PRACTICE_START_POSE = {"position": [0, 0, 0], "quaternion": [0, 0, 0, 1], "scale": 1}
_PRACTICE_COLOURS = (190, 80, 60), (225, 165, 60), (70, 130, 170), (80, 150, 100)
_SH_C0 = 1 / (2 * math.sqrt(math.pi))


def guessing_passes() -> float:
    """Return the probability of passing the stereograms by guessing: the upper tail of a binomial distribution."""
    error_counts = range(STEREOGRAMS - STEREOGRAMS_TO_PASS + 1)
    passing_count = sum(math.comb(STEREOGRAMS, count) * (len(DIRECTIONS) - 1) ** count for count in error_counts)
    return passing_count / len(DIRECTIONS) ** STEREOGRAMS


def draw_arrow_pair(left_direction: str, right_direction: str) -> Uint8Image:
    """Draw one arrow for each eye, side by side, with shape [H, 2W, 3] for SCREENING_PANEL's size."""
    outline = np.array([1, 0.1 + 0.8j, 0.1 + 0.3j, -1 + 0.3j, -1 - 0.3j, 0.1 - 0.3j, 0.1 - 0.8j])  # x + iy
    size = SCREENING_PANEL.width
    image = Image.new("RGB", (2 * size, size), "black")
    for eye_index, direction in enumerate([left_direction, right_direction]):
        vertices = (outline * complex(*DIRECTIONS[direction]) * 0.3 + eye_index + 0.5 + 0.5j) * size
        ImageDraw.Draw(image).polygon([(vertex.real, vertex.imag) for vertex in vertices], "white")
    return np.array(image)


def draw_stereogram(direction: str, seed: int) -> Uint8Image:
    """Draw a side-by-side random-dot stereogram, with shape [H, 2W, 3] for SCREENING_PANEL's size.

    A disc with crossed disparity lies off centre towards `direction`. Each eye's dots are independent and
    identically distributed, so there is no monocular cue.
    """
    left, fill_dots = np.random.default_rng(seed).integers(0, 2, (2, _DOTS_PER_SIDE, _DOTS_PER_SIDE), np.uint8) * 255
    y, x = np.mgrid[:_DOTS_PER_SIDE, :_DOTS_PER_SIDE] / _DOTS_PER_SIDE - 0.5
    offset_x, offset_y = DIRECTIONS[direction]
    disc = np.hypot(x - 0.28 * offset_x, y - 0.28 * offset_y) < 0.15
    right = np.where(np.roll(disc, -1, axis=1), np.roll(left, -1, axis=1), np.where(disc, fill_dots, left))
    return np.dstack([np.kron(np.hstack([left, right]), np.ones((_DOT_PX, _DOT_PX), np.uint8))] * 3)


def draw_practice_image(variant: int, eye: int) -> Uint8Image:
    """Draw three discs at three depths, with shape [H, W, 3] for PRACTICE_PANEL's size.

    Args:
        variant: 0 or 1. The variants differ in hue.
        eye: -1 for the left eye, 1 for the right eye, or 0 for the on-axis image.
    """
    supersampling = 4
    size = PRACTICE_PANEL.width * supersampling, PRACTICE_PANEL.height * supersampling
    image = Image.new("RGB", size, (205, 220, 235))
    draw = ImageDraw.Draw(image)
    draw.rectangle([0, 760, *size], (170, 165, 150))
    discs = [(480, 700, 150, -28), (1440, 760, 200, -14), (920, 900, 250, 0)]
    for index, (x, y, radius, half_disparity) in enumerate(discs):
        draw.circle(
            (x - eye * half_disparity, y), radius, _PRACTICE_COLOURS[(index + 2 * variant) % 4], (50, 50, 50), 8
        )
    return np.array(image.reduce(supersampling))


def build_practice_model(variant: int) -> dict[str, FloatArray]:
    """Return the fields of `Gaussians` for three speckled balls above a floor, in metres and WebXR's axes.

    `variant` is 0 or 1. The variants differ in hue.
    """
    rng = np.random.default_rng(0)
    x, z = np.mgrid[-3:3:40j, -4:2:40j].reshape(2, -1)
    parts = [(np.column_stack([x, np.full_like(x, -1.2), z]), (170, 165, 150), 0.07)]
    for index, centre in enumerate([(-0.6, 0, -2.4), (0.6, -0.1, -1.9), (0, -0.3, -1.3)]):
        directions = rng.normal(size=(600, 3))
        means = centre + 0.2 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        parts.append((means, _PRACTICE_COLOURS[(index + 2 * variant) % 4], 0.018))
    colours = np.vstack([np.divide(colour, 255) * rng.uniform(0.7, 1, (len(means), 1)) for means, colour, _ in parts])
    fields = {
        "means": np.vstack([means for means, _, _ in parts]),
        "log_scales": np.vstack([np.full_like(means, math.log(scale_m)) for means, _, scale_m in parts]),
        "quaternions": np.tile([1, 0, 0, 0], (len(colours), 1)),
        "opacity_logits": np.full(len(colours), 4),
        "sh_dc": (colours - 0.5) / _SH_C0,
        "sh_rest": np.zeros((len(colours), 0, 3)),
    }
    return {name: values.astype(np.float32) for name, values in fields.items()}
