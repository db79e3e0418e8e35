"""The capture report: statistics of a prepared scene, the cost of training it, and advice."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from stereosplat.capture import exposure
from stereosplat.capture.split import STRIDE_SPLIT
from stereosplat.geometry import Camera, FloatArray
from stereosplat.initialization.registry import get_method
from stereosplat.io.images import (
    compute_sharpness,
    convert_to_grayscale,
    limit_longest_side,
    read_image,
    resize_image,
)
from stereosplat.parallel import map_in_threads
from stereosplat.pipeline.resolution import resize_views
from stereosplat.pipeline.settings import Settings
from stereosplat.pipeline.source_images import DUPLICATE
from stereosplat.scene import Scene, View
from stereosplat.store import Store
from stereosplat.store.hyperparameters import get_constants

BLURRED_BELOW = 0.4  # of the median sharpness
_SHARPNESS_SIDE = 640
_COVERAGE_GRID_SIDE = 8
_MAX_COVERAGE_POINTS = 20_000
_MIN_COVERAGE = 0.25
_MAX_GAP_DEG = 30
_MAX_EXPOSURE_STD_STOPS = 0.3
_MAX_EXPOSURE_STOPS = 0.75
_BYTES_PER_GAUSSIAN = 2000
_BYTES_PER_PIXEL = 400
_BASE_BYTES = 1e9
_MAX_LISTED_NAMES = 5


class StepCost(NamedTuple):
    """A linear model of a training step's duration, fitted on `hardware`."""

    hardware: str
    fixed_seconds: float
    seconds_per_pixel: float
    seconds_per_gaussian: float


_STEP_COSTS = {
    "cpu": StepCost("2 cores of an AMD EPYC", 0.002, 1.3e-7, 1.9e-7),
    "cuda": StepCost("an H100", 0.0009, 2.2e-10, 5.7e-10),
}


@dataclass(frozen=True, eq=False)
class Survey:
    """The capture report of a scene.

    Attributes:
        views: One row per view, indexed by name. `part` is "training" or "held out"; `sharpness` is relative to the
            median; `coverage` is the fraction of an 8 x 8 grid that holds a point; `gap_deg` (test views) is the angle
            to the nearest training view; `exposure_stops` (training views) is relative to the mean.
    """

    scene: Scene
    settings: Settings
    views: pd.DataFrame

    @classmethod
    def of(cls, scene: Scene, settings: Settings, store: Store) -> Survey:
        """Measure a scene. What needs the views' pixels is kept in `store`."""
        views = scene.train + scene.test
        points = scene.points.positions
        sharpness = _get_sharpness(views, store)
        centres = np.array([view.camera.centre for view in scene.train])
        gaps_deg = [_compute_gap_deg(view.camera, centres, points) for view in scene.test]
        columns = {
            "part": ["training"] * len(scene.train) + ["held out"] * len(scene.test),
            "sharpness": sharpness / np.median(sharpness),
            "coverage": [_compute_coverage(view.camera, points) for view in views],
            "gap_deg": [np.nan] * len(scene.train) + gaps_deg,
            "exposure_stops": _get_exposures(scene.train, points, store) + [np.nan] * len(scene.test),
        }
        table = pd.DataFrame(columns, [view.name for view in views]).sort_index()
        return cls(scene, settings.resolve_defaults(), table)

    @property
    def test_views(self) -> pd.DataFrame:
        return self.views[self.views["part"] == "held out"]

    @property
    def blurred_names(self) -> list[str]:
        return self.views.index[self.views["sharpness"] < BLURRED_BELOW].tolist()

    @property
    def misexposed_names(self) -> list[str]:
        """The training views whose exposure is far from the mean, the farthest first."""
        stops = self.views["exposure_stops"].dropna()
        limit = _MAX_EXPOSURE_STD_STOPS if stops.std(ddof=0) > _MAX_EXPOSURE_STD_STOPS else _MAX_EXPOSURE_STOPS
        return stops[stops.abs() > limit].abs().sort_values(ascending=False).index.tolist()

    def estimate_training_cost(self, initialization: str) -> tuple[float, float]:
        """Return the approximate seconds and bytes of training. A full run ends with about two Gaussians per pixel."""
        cost = _STEP_COSTS[str(self.settings.device)]
        steps = self.settings.steps or 0
        sizes = [view.camera.size for view in resize_views(self.scene.train, self.settings)]
        pixel_count = float(np.prod(sizes, axis=1).mean())
        initial_count = len(self.scene.points) if "sfm" in get_method(initialization).sources else 0
        if initialization != "sfm":
            initial_count += self.settings.max_points
        added_count = 2.1 * pixel_count * min(1, steps / 30_000) ** 0.5
        if budget := self.settings.build_train_config().get_budget(int(pixel_count)):
            initial_count = min(initial_count, budget)
            added_count = min(added_count, budget - initial_count)
        mean_count = initial_count + 0.7 * added_count
        step_seconds = (
            cost.fixed_seconds + cost.seconds_per_pixel * pixel_count + cost.seconds_per_gaussian * mean_count
        )
        image_bytes = (_BYTES_PER_PIXEL + 3 * len(sizes)) * pixel_count
        return steps * step_seconds, _BASE_BYTES + _BYTES_PER_GAUSSIAN * (initial_count + added_count) + image_bytes

    def facts(self, starts: list[str]) -> pd.Series:
        """Return the report's lines by label, for training once from each of the initializations `starts`."""
        scene = self.scene
        view_count = len(self.views)
        exclusions = ", ".join(f"{count} ({reason})" for reason, count in Counter(scene.excluded.values()).items())
        mask_count = sum(view.mask_path is not None for view in scene.train + scene.test)
        coverage = self.test_views["coverage"].mean()
        width, height = resize_views(scene.train[:1], self.settings)[0].camera.size
        seconds, memory = np.array([self.estimate_training_cost(initialization) for initialization in starts]).T
        hardware = _STEP_COSTS[str(self.settings.device)].hardware
        rule = f"at stride {scene.stride}" if scene.split_rule == STRIDE_SPLIT else f"(split: {scene.split_rule})"
        method_names = ", ".join(get_method(initialization).name for initialization in starts)
        lines = {
            "Images": f"{scene.registered_count or view_count} registered, {exclusions or 'none'} excluded",
            "Split": f"{len(scene.train)} training and {len(scene.test)} held out {rule}",
            "Masks": f"{mask_count} of {view_count} views have a mask",
            "Coverage": f"{len(scene.points):,} SfM points, in {coverage:.0%} of a held-out view",
            "Widest gap": f"{self.test_views['gap_deg'].max():.0f}° from a held-out view to its nearest training view",
            "Blur": f"{len(self.blurred_names)} of {view_count} views are much less sharp than the median",
            "Exposure": self._describe_exposure(),
            "Scale": str(scene.scale),
            "Training": f"{method_names}: {self.settings.steps:,} steps at {width} x {height}",
            "Estimate": f"roughly {_format_duration(seconds.sum())} and {memory.max() / 1e9:.1f} GB on {hardware}",
        }
        if not scene.test:
            lines["Coverage"] = f"{len(scene.points):,} SfM points"
            del lines["Widest gap"]
        return pd.Series(lines)

    def list_advice(self) -> list[str]:
        """Return a line for each of the scene's problems, with the views concerned and the remedy."""
        test_views = self.test_views
        is_poorly_covered = (test_views["gap_deg"] > _MAX_GAP_DEG) | (test_views["coverage"] < _MIN_COVERAGE)
        problems = {
            "Excluded": (
                [name for name, reason in self.scene.excluded.items() if reason != DUPLICATE],
                "Restore missing files, correct wrong poses, and add images next to those without a pose.",
            ),
            "Blurred or textureless": (self.blurred_names, "Inspect them, and remove the blurred ones."),
            "Poorly covered": (
                test_views.index[is_poorly_covered].tolist(),
                "Their metrics will be poor. Add images near them, or use a smaller stride.",
            ),
            "Exposure drift": (
                self.misexposed_names,
                "Varying exposure lowers PSNR and causes floaters. Lock the exposure and capture again, "
                "or train with --recipe vr, which compensates for it.",
            ),
        }
        advice = [f"{label}: {_format_names(names)}. {remedy}" for label, (names, remedy) in problems.items() if names]
        if self.scene.scale.is_assumed:
            advice.append("The scale is assumed. Measure it in the capture notebook, or with `stereosplat scale`.")
        return advice

    def finding(self, name: str) -> str:
        """Return a paragraph about the scene, which it calls `name`."""
        counts = f"{len(self.scene.train)} training and {len(self.scene.test)} held-out views"
        return " ".join([f"{name} has {counts}, at {self.scene.scale}.", *self.list_advice()])

    def format_report(self, initializations: list[str]) -> str:
        lines = [f"{label:<11} {text}" for label, text in self.facts(initializations).items()]
        return "\n".join(lines + self.list_advice())

    def _describe_exposure(self) -> str:
        stops = self.views["exposure_stops"].dropna()
        if stops.empty:
            return "not measured: the training views share too few points"
        return (
            f"{stops.max() - stops.min():.1f} stops between the darkest and brightest of {len(stops)} training views "
            f"(standard deviation {stops.std(ddof=0):.2f})"
        )


def _map_views[Result](title: str, function: Callable[[View], Result], views: list[View]) -> list[Result]:
    return list(tqdm(map_in_threads(function, views), title, len(views), unit="view", delay=2, mininterval=2))


def _get_sharpness(views: list[View], store: Store) -> FloatArray:
    def measure_view(view: View) -> float:
        reduced = view.limit_width(_SHARPNESS_SIDE * min(1, view.camera.width / view.camera.height))
        return compute_sharpness(convert_to_grayscale(reduced.load_image()))

    def measure() -> list[float]:
        return _map_views("Measuring blur", measure_view, views)

    return np.array(store.get_or_compute_values("sharpness", 1, {"images": [view.path for view in views]}, measure))


def _get_exposures(views: list[View], points: FloatArray, store: Store) -> list[float]:
    views = [view.resize(limit_longest_side(view.camera.size, exposure.IMAGE_SIDE)) for view in views]

    def load_grayscale(view: View) -> np.ndarray:
        return resize_image(convert_to_grayscale(read_image(view.path, min(view.camera.size))), view.camera.size)

    def measure() -> list[float]:
        grayscales = _map_views("Measuring exposure", load_grayscale, views)
        masks = list(map_in_threads(View.load_mask, views))
        return exposure.estimate_exposures([view.camera for view in views], grayscales, masks, points).tolist()

    inputs = {"views": views, "points": points, "constants": get_constants(exposure)}
    return store.get_or_compute_values("exposure", 1, inputs, measure)


def _compute_coverage(camera: Camera, points: FloatArray) -> float:
    """Return the fraction of the cells of a grid over the image into which a point projects."""
    pixels, depths = camera.project_points(points[:: len(points) // _MAX_COVERAGE_POINTS + 1])
    cells = (pixels[camera.is_in_frustum(pixels, depths)] * _COVERAGE_GRID_SIDE / camera.size).astype(int)
    return len(np.unique(cells @ (1, _COVERAGE_GRID_SIDE))) / _COVERAGE_GRID_SIDE**2


def _compute_gap_deg(camera: Camera, centres: FloatArray, points: FloatArray) -> float:
    """Return the angle that the distance to the nearest of `centres` subtends at the median depth of `points`."""
    if not len(depths := camera.compute_visible_depths(points)):
        return 180
    distance = np.linalg.norm(centres - camera.centre, axis=1).min()
    return float(np.degrees(2 * np.arctan(distance / 2 / np.median(depths))))


def _format_duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{max(1, round(seconds / 60))} min"


def _format_names(names: list[str]) -> str:
    remainder = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + remainder
