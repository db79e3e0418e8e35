"""The views of a fusion, and the neighbours against which each is checked."""

from collections.abc import Callable
from dataclasses import dataclass

from tqdm import tqdm

from stereosplat.geometry import Camera, FloatArray
from stereosplat.initialization.mvs.consistency import ConsistencyCounts, DepthConsistencyChecker
from stereosplat.initialization.mvs.patchmatch import DEPTH_TOLERANCE
from stereosplat.parallel import map_in_threads


@dataclass(frozen=True)
class ViewGraph:
    """Each view's camera, and the indices of its neighbours."""

    cameras: list[Camera]
    neighbors: list[list[int]]

    def map_views[Result](self, function: Callable[[int], Result]) -> list[Result]:
        """Call `function` with each view's index, in threads."""
        results = map_in_threads(function, range(len(self.cameras)))
        return list(tqdm(results, "Fusing", len(self.cameras), leave=False, unit="view", delay=2, mininterval=2))

    def check_view(
        self, index: int, depth: FloatArray, depth_maps: list[FloatArray], tolerance: float = DEPTH_TOLERANCE
    ) -> ConsistencyCounts:
        """Check `depth`, a map of the view `index`, against its neighbours' maps in `depth_maps`."""
        checker = DepthConsistencyChecker(self.cameras, depth_maps)
        return checker.check_depth_map(self.cameras[index], depth, self.neighbors[index], tolerance)
