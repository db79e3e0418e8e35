"""The renders, stereo pairs and metrics of a model at a scene's test views, each cached in the store."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from stereosplat.errors import NotComputed
from stereosplat.gaussians import Gaussians
from stereosplat.geometry import FloatArray
from stereosplat.io import images
from stereosplat.io.metric_columns import BINOCULAR_VERSION, CVVDP, VERSION_COLUMN
from stereosplat.metrics import METRICS, STEREO_METRICS, blur, cvvdp, pixelwise
from stereosplat.parallel import map_in_threads
from stereosplat.pipeline import binocular
from stereosplat.pipeline.reference import ReferenceSource, find_reference_source
from stereosplat.pipeline.resolution import resize_views
from stereosplat.pipeline.settings import Settings
from stereosplat.render import image_formation, render_pixels
from stereosplat.scene import Scene, View
from stereosplat.stereo import rendering
from stereosplat.stereo.pair import StereoConfig, StereoPair
from stereosplat.store import Store
from stereosplat.store.hyperparameters import get_key_fields
from stereosplat.training.self_check import check_device


class Evaluation(ABC):
    """A subclass provides the model. Each result is computed on first access, unless the store has it.

    Args:
        scene: Provides the test views and the metric scale.
        settings: Provide the device, the resolution and the stereo geometry.
        store: The cache of results.
        capture: Where to look for reference geometry, which only `disparity_error_arcmin` needs.
        test_views: The views to render, at their final size. The default is the scene's, resized as `settings` say.
        find_reference: Locates reference geometry or raises NotComputed. The default searches `capture`.

    Attributes:
        name: The method's name.
        is_external: Whether another tool made the model or the renders.
        has_model: False if there are only renders. `ply_path` and `gaussians` then raise NotComputed.
    """

    name: str
    is_external = False
    has_model = True

    def __init__(
        self,
        scene: Scene,
        settings: Settings,
        store: Store,
        capture: str | Path | None = None,
        *,
        test_views: list[View] | None = None,
        find_reference: Callable[[], ReferenceSource] | None = None,
    ) -> None:
        self.scene = scene
        self.settings = settings.resolve_defaults()
        self.store = store
        self.capture = capture
        self.find_reference = find_reference or partial(find_reference_source, capture, store)
        self.device = str(self.settings.device)
        self.train_views = resize_views(scene.train, self.settings)
        self.test_views = test_views or resize_views(scene.evaluation_views, self.settings)
        self.stereo_config = StereoConfig(settings.ipd_m, settings.convergence_m)

    @property
    @abstractmethod
    def ply_path(self) -> Path:
        """The model's file, whose contents key every result."""

    @property
    @abstractmethod
    def gaussians(self) -> Gaussians:
        """The model. It is accessed only on a cache miss."""

    @property
    @abstractmethod
    def gaussian_count(self) -> int | None:
        """The number of Gaussians, or None if there is no model."""

    @property
    def initial_point_count(self) -> int | None:
        """The number of initial points, or None if it is unknown."""
        return None

    @property
    def training_seconds(self) -> float | None:
        """The duration of training, or None if it is unknown."""
        return None

    @cached_property
    def render_directory(self) -> Path:
        """The store entry that holds renders/<view>.png."""

        def build(directory: Path) -> None:
            def write_render(view: View, image: images.Uint8Image) -> None:
                images.write_image(directory / "renders" / f"{view.stem}.png", image)

            self._render_and_write("Rendering", self._render_centre, write_render)

        return self.store.get_or_compute("renders", 1, self._get_render_inputs(), build)

    @cached_property
    def stereo_directory(self) -> Path:
        """The store entry that holds stereo/<view>.png, anaglyph/<view>.png, wiggle/<view>.gif and disparity.csv."""

        def build(directory: Path) -> None:
            def write_stereo(view: View, rendered: tuple[StereoPair, FloatArray | None]) -> FloatArray:
                pair, disparity = rendered
                images.write_image(directory / "stereo" / f"{view.stem}.png", pair.side_by_side())
                images.write_image(directory / "anaglyph" / f"{view.stem}.png", pair.anaglyph())
                wiggle_path = directory / "wiggle" / f"{view.stem}.gif"
                wiggle_path.parent.mkdir(parents=True, exist_ok=True)
                pair.save_wiggle(wiggle_path)
                return np.full(2, np.nan) if disparity is None else rendering.compute_disparity_range(disparity)

            ranges = self._render_and_write("Rendering stereo", self._render_stereo, write_stereo)
            columns = ["disparity_far_arcmin", "disparity_near_arcmin"]
            pd.DataFrame(ranges, columns=columns).to_csv(directory / "disparity.csv", index=False)

        inputs = {"config": self.stereo_config, "metres_per_unit": self.scene.scale.metres_per_unit}
        return self.store.get_or_compute("stereo", 2, inputs | self._get_render_inputs(rendering), build)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The metrics, one row per test view. A missing value is NaN, and the column `not_computed` says why."""
        table = pd.DataFrame({"view": [view.stem for view in self.test_views]})
        names_by_reason = defaultdict(list)
        for name in [*METRICS, CVVDP, *STEREO_METRICS, *binocular.COLUMNS]:
            try:
                table[name] = self.compute_metric(name)
            except NotComputed as reason:
                table[name] = np.nan
                names_by_reason[str(reason)].append(name)
        notes = [f"{', '.join(names)} not computed: {reason}" for reason, names in names_by_reason.items()]
        table[VERSION_COLUMN] = BINOCULAR_VERSION
        table["not_computed"] = ["; ".join(notes + view_notes) for view_notes in binocular.list_view_notes(table)]
        return table

    @property
    def disparities(self) -> pd.DataFrame:
        """The disparity range of each test view in arcminutes, with the metric scale that it rests on."""
        table = pd.read_csv(self.stereo_directory / "disparity.csv")
        table.insert(0, "view", [view.stem for view in self.test_views])
        return table.assign(scale=str(self.scene.scale))

    def load_render(self, view: View) -> images.Uint8Image:
        return images.read_image(self.render_directory / "renders" / f"{view.stem}.png")

    def pair(self, view: View) -> StereoPair:
        """Load the stereo pair of a test view."""
        return StereoPair.from_side_by_side(images.read_image(self.stereo_directory / "stereo" / f"{view.stem}.png"))

    def render_disparity(self, view: View) -> FloatArray:
        """Return the disparity [H, W] in arcminutes, positive if crossed and NaN where the model is empty."""
        metres_per_unit = self.scene.scale.metres_per_unit
        return rendering.render_disparity(self.gaussians, view.camera, metres_per_unit, self.stereo_config)

    def compute_metric(self, name: str) -> list[float]:
        """Return the column `name` of `scores`, or raise NotComputed."""
        if not self.scene.test and name not in binocular.COLUMNS:
            raise NotComputed("no view is held out")
        if name in METRICS:
            return self._compute_image_metric(name)
        if name == CVVDP:
            return self._compute_cvvdp()
        if name in STEREO_METRICS:
            return self._compute_stereo_metric(name)
        return binocular.compute_binocular_column(
            name,
            self.ply_path,
            lambda: self.gaussians,
            [view.camera for view in self.test_views],
            self.scene,
            self.stereo_config,
            self.device,
            self.store,
            self.find_reference,
        )

    def _compute_image_metric(self, name: str) -> list[float]:
        def load_arguments(view: View) -> tuple[Any, ...]:
            return self.load_render(view), view.load_image(), view.load_mask()

        def compute_values() -> list[float]:
            metric = METRICS[name](self.device)
            return [
                metric(*each) for each in self._show_progress(name, map_in_threads(load_arguments, self.test_views))
            ]

        inputs = {"renders": self.render_directory / "renders", "views": self.test_views}
        return self.store.get_or_compute_values(name, 1, inputs | get_key_fields(blur, pixelwise), compute_values)

    def _compute_cvvdp(self) -> list[float]:
        cvvdp.check_installed()

        def compute_values() -> list[float]:
            metric = cvvdp.load_cvvdp(self.device)
            views = self._show_progress(CVVDP, iter(self.test_views))
            return [metric(self.load_render(view), view.load_image(), view.load_mask(), view.camera) for view in views]

        inputs = {
            "renders": self.render_directory / "renders",
            "views": self.test_views,
            "package": cvvdp.find_package_version(),
        }
        return self.store.get_or_compute_values(CVVDP, 1, inputs | get_key_fields(cvvdp), compute_values)

    def _compute_stereo_metric(self, name: str) -> list[float]:
        module = STEREO_METRICS[name]

        def compute_values() -> list[float]:
            metric = module.load_metric(self.device, (view.load_image() for view in self.test_views))
            pairs = map_in_threads(self.pair, self.test_views)
            return [metric(pair.left, pair.right) for pair in self._show_progress(name, pairs)]

        weights_path = module.get_weights_path()
        inputs = {"weights": weights_path, "pairs": self.stereo_directory / "stereo", "views": self.test_views}
        return self.store.get_or_compute_values(name, 1, inputs, compute_values)

    def _load_gaussians(self, path: Path) -> Gaussians:
        """Load a PLY onto the device, or onto the CPU where that is absent, as on a cluster's login node."""
        if self.device == "cuda" and torch.cuda.is_available():
            check_device(self.device)
            return Gaussians.load_ply(path).to(self.device)
        return Gaussians.load_ply(path)

    def _render_centre(self, view: View) -> images.Uint8Image:
        return render_pixels(self.gaussians, view.camera)

    def _render_stereo(self, view: View) -> tuple[StereoPair, FloatArray | None]:
        """Return the stereo pair, and the disparity map if there is a model."""
        pair = rendering.render_pair(self.gaussians, view.camera, self.scene.scale.metres_per_unit, self.stereo_config)
        return pair, self.render_disparity(view)

    def _get_render_inputs(self, *modules: Any) -> dict[str, Any]:
        cameras = [(view.stem, view.camera) for view in self.test_views]
        inputs = {"model": self.ply_path, "cameras": cameras, "device": self.device}
        return inputs | get_key_fields(image_formation, *modules)

    def _render_and_write[Rendered, Result](
        self, title: str, render: Callable[[View], Rendered], write: Callable[[View, Rendered], Result]
    ) -> list[Result]:
        """Render each test view on this thread, while worker threads encode the earlier ones."""
        rendered = ((view, render(view)) for view in self.test_views)
        return list(self._show_progress(title, map_in_threads(lambda item: write(*item), rendered)))

    def _show_progress[Item](self, title: str, items: Iterator[Item]) -> Iterable[Item]:
        return tqdm(items, title, len(self.test_views), unit="view", delay=2, mininterval=2)
