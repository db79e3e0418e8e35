"""The depths that the plane and sky priors give where stereo fails, checked against the other views."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from stereosplat.geometry import FloatArray
from stereosplat.initialization.fusion.filters import CameraClearance
from stereosplat.initialization.fusion.planes import PlaneFitConfig, fit_plane_depths
from stereosplat.initialization.fusion.sky import estimate_sky_depths
from stereosplat.initialization.fusion.textureless import TexturelessRegions
from stereosplat.initialization.fusion.view_graph import ViewGraph
from stereosplat.initialization.mvs.consistency import FREE_SPACE_MARGIN
from stereosplat.io.images import Mask, Uint8Image

_TEXTURELESS_FIT = PlaneFitConfig(occlusion_penalty=2.0)
_HOLE_FIT = PlaneFitConfig(occlusion_penalty=0.5, min_adjacent_inliers=4)
_HOLE_COLOR_WINDOW_PX = 7  # averages out the texture
_PLANE_TOLERANCE = 0.03  # relative


class PriorDepth(NamedTuple):
    """One view's maps [H, W]."""

    depth: FloatArray  # NaN where no prior applies, or a measured depth stands
    is_fattened: Mask  # the measured depth is that of a foreground edge, and `depth` replaces it


def apply_priors(
    graph: ViewGraph,
    rgb_images: list[Uint8Image],
    masks: list[Mask],
    depths: list[FloatArray],
    clearance: CameraClearance,
) -> list[PriorDepth]:
    """Return each view's prior for the holes and the fattened foreground of its measured `depths`.

    No textured hole is filled inside `clearance`.
    """
    regions = graph.map_views(lambda i: TexturelessRegions.from_image(rgb_images[i], masks[i]))
    plane_depths = graph.map_views(
        lambda i: fit_plane_depths(regions[i].colors, regions[i].labels, depths[i], masks[i], _TEXTURELESS_FIT)
    )
    sky_depths = estimate_sky_depths(graph.cameras, regions, depths, plane_depths)
    priors = [np.where(np.isnan(sky), plane, sky) for sky, plane in zip(sky_depths, plane_depths)]
    checker = _PriorChecker(graph, depths, priors)

    def complete_view(index: int) -> PriorDepth:
        prior, is_fattened = checker.verify_view(index, is_sky=np.isfinite(sky_depths[index]))
        measured = np.where(is_fattened, np.nan, depths[index])
        is_hole = np.isnan(measured) & np.isnan(prior)
        colors = uniform_filter(regions[index].colors, _HOLE_COLOR_WINDOW_PX, axes=(0, 1))
        plane = fit_plane_depths(colors, masks[index].astype(np.int32), measured, is_hole, _HOLE_FIT)
        plane[graph.check_view(index, plane, checker.undisputed).violations > 0] = np.nan
        plane[clearance.contains(graph.cameras[index].unproject_depth(plane))] = np.nan
        return PriorDepth(np.where(is_hole, plane, prior), is_fattened)

    return graph.map_views(complete_view)


class _PriorChecker:
    """Decides between each view's measured depths and its priors, by the votes of its neighbours.

    Attributes:
        undisputed: The measured depths, without those in front of their prior.
        corrected: `undisputed`, with the priors in its holes.
    """

    def __init__(self, graph: ViewGraph, depths: list[FloatArray], priors: list[FloatArray]) -> None:
        self.graph = graph
        self.depths = depths
        self.priors = priors
        self.is_disputed = [depth < (1 - FREE_SPACE_MARGIN) * prior for depth, prior in zip(depths, priors)]
        self.undisputed = [np.where(mask, np.nan, depth) for mask, depth in zip(self.is_disputed, depths)]
        self.corrected = [np.where(np.isnan(depth), prior, depth) for depth, prior in zip(self.undisputed, priors)]

    def verify_view(self, index: int, is_sky: Mask) -> PriorDepth:
        """Return the part of a view's prior that holds. Where `is_sky` [H, W], it needs no vote.

        A plane holds where a neighbour agrees, and they do not clearly see through it. It replaces a measured depth
        only if more of them see through that depth than measured it too. Otherwise a table would lose the parts that
        have the colour of the floor.
        """
        plane = np.where(np.isnan(self.undisputed[index]) & ~is_sky, self.priors[index], np.nan)
        agreements, violations = self.graph.check_view(index, plane, self.undisputed, _PLANE_TOLERANCE)
        is_shared = self.graph.check_view(index, plane, self.corrected, _PLANE_TOLERANCE).agreements > 0
        is_plane = is_shared & (violations <= agreements + 1)

        disputed = np.where(self.is_disputed[index] & is_plane, self.depths[index], np.nan)
        agreements = self.graph.check_view(index, disputed, self.undisputed).agreements
        is_refuted = self.graph.check_view(index, disputed, self.corrected).violations > agreements
        is_fattened = self.is_disputed[index] & (is_sky | is_refuted)
        is_used = (is_plane | is_sky) & (is_fattened | np.isnan(self.depths[index]))
        return PriorDepth(np.where(is_used, self.priors[index], np.nan), is_fattened)
