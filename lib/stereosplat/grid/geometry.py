"""Geometric analysis of an experiment's initial point clouds, which needs no training."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stereosplat.grid.experiment import Experiment
from stereosplat.initialization.accuracy import measure_accuracy
from stereosplat.initialization.fused import MAX_IMAGE_SIDE, select_fusion_views
from stereosplat.initialization.fusion.result import FusionResult
from stereosplat.initialization.fusion.status import DepthStatus
from stereosplat.initialization.interface import Initialization
from stereosplat.io.method_origins import ORIGIN_COLUMN
from stereosplat.pipeline.run import Run
from stereosplat.pipeline.settings import FUSED_INITIALIZATIONS
from stereosplat.scene import PointCloud, View


@dataclass
class Geometry:
    """Analyses the experiment's initializations, and a fused one even if the experiment trains none."""

    experiment: Experiment

    @property
    def fused_initialization(self) -> str:
        """The experiment's fused initialization with the most sources, or else "fused"."""
        candidates = [name for name in FUSED_INITIALIZATIONS if name in self.experiment.starts]
        return candidates[-1] if candidates else FUSED_INITIALIZATIONS[0]

    def fusion(self, scene: str) -> FusionResult:
        """Return the fused initialization's depth maps, status maps and points."""
        fusion = self._build_initialization(scene, self.fused_initialization).fusion
        assert fusion
        return fusion

    def views(self, scene: str) -> list[View]:
        """Return the views that the maps of `fusion(scene)` belong to."""
        views = select_fusion_views(self.experiment.scenes[scene], math.inf)
        return [view.resize(depth.shape[::-1]) for view, depth in zip(views, self.fusion(scene).depths)]

    def verdicts(self) -> pd.DataFrame:
        """Return the percentage of each source's depths, or of the SfM points, that has each DepthStatus."""
        rows = {}
        for scene in self.experiment.scenes:
            for source, status_maps in self.fusion(scene).verdicts.items():
                statuses = np.concatenate([status_map.ravel() for status_map in status_maps])
                counts = np.bincount(statuses, minlength=len(DepthStatus))[1:]  # without NO_DEPTH
                rows[scene, source] = 100 * counts / max(int(counts.sum()), 1)
        table = pd.DataFrame(rows, [status.label for status in DepthStatus][1:]).T.rename_axis(["scene", "source"])
        return table.loc[:, table.any()].drop("guess", level="source")

    def errors(self) -> pd.DataFrame:
        """Return `measure_accuracy` in percent, against the ground-truth depth of all views of each generated scene.

        A fused initialization also has a row per source. The table is empty if no scene is generated.
        """
        rows = []
        for name, tracer in self.experiment.tracers.items():
            scene = self.experiment.scenes[name]
            cameras = [view.limit_width(MAX_IMAGE_SIDE).camera for view in scene.train + scene.test]
            depths = [tracer.render_depth(camera) for camera in cameras]
            for initialization in dict.fromkeys([*self.experiment.labels, self.fused_initialization]):
                method = self.experiment.get_method(name, initialization)
                if method.is_external or not self.experiment.is_usable(name, initialization):
                    continue
                points_by_source = self._build_initialization(name, initialization).points_by_source
                point_clouds = {"all": PointCloud.concatenate(list(points_by_source.values()))}
                if initialization in FUSED_INITIALIZATIONS:
                    point_clouds |= points_by_source
                for source, points in point_clouds.items():
                    fractions = measure_accuracy(points.positions, cameras, depths)
                    labels = {"scene": name, "start": initialization, "source": source, "points": len(points)}
                    percentages = {key: 100 * fraction for key, fraction in fractions.items()}
                    rows.append(labels | percentages | {ORIGIN_COLUMN: method.origin})
        return pd.DataFrame(rows)

    def _build_initialization(self, scene: str, name: str) -> Initialization:
        run = self.experiment.run(scene, name)
        assert isinstance(run, Run)
        return run.start
