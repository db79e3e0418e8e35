"""Check supplied poses and intrinsics against feature matches that were found without them.

A pair of views supports its cameras if their epipolar geometry explains its matches. It contradicts them if another
fundamental matrix explains at least twice as many. Training views are judged by pairs of training views alone, so
held-out images have no influence on training.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from stereosplat.capture import colmap
from stereosplat.capture.matching import ViewFeatures, match_exhaustively
from stereosplat.geometry import Camera, FloatArray
from stereosplat.parallel import map_in_threads

FEATURE_COUNT = 600  # per view, the coarsest
HELD_OUT_IMAGE_SIZE = 480  # longest side, in pixels, at which held-out features are extracted
NEIGHBOR_RANKS = 0, 2, 7  # by distance; wide baselines expose wrong intrinsics
EXTRA_PAIRS_PER_VIEW = 12  # budget per training view, spent on the views that are still in doubt
DENSE_FEATURE_COUNT = 2500  # for the views that those pairs leave in doubt
DENSE_HELD_OUT_IMAGE_SIZE = 960
DENSE_PAIRS_PER_VIEW = 3
POSE_TOLERANCE = 0.008  # Sampson distance, as a fraction of the image's longest side
RANSAC_TOLERANCE = 0.002
MIN_SUPPORTING_MATCHES = 12
MIN_CONTRADICTING_MATCHES = 20  # in one pair
MIN_EXCLUDING_MATCHES = 40  # in all pairs that contradict a view
MAX_EXCLUDED_FRACTION = 0.25  # of the views
MAX_CONTRADICTING_FRACTION = 0.15  # of the pairs among the remaining views
MIN_CONTRADICTING_PAIRS = 3

_MAX_CACHED_VIEWS = 200
_MAX_DIAGNOSIS_PAIRS = 40
_MIN_REPAIRED_FRACTION = 0.8

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class PairEvidence:
    """The geometrically verified matches of views `first` < `second`, as pixels [M, 2] in each."""

    first: int
    second: int
    first_pixels: FloatArray
    second_pixels: FloatArray
    is_supporting: bool


@dataclass(frozen=True)
class PoseCheckResult:
    """The names of the views to exclude, or the reason why the model as a whole is unusable."""

    contradicted: list[str]
    error: str | None = None


def check_poses(
    train: dict[str, ViewFeatures], test: dict[str, ViewFeatures], load_dense_features: Callable[[str], ViewFeatures]
) -> PoseCheckResult:
    """Find the views whose cameras contradict their images. A view that overlaps no training view is accepted.

    Args:
        train: The features of each training view by name, ordered from the finest scale to the coarsest.
        test: The same for the held-out views.
        load_dense_features: Returns more features of the named view, in the same order.
    """

    @lru_cache(_MAX_CACHED_VIEWS)
    def get_dense_view(index: int) -> ViewFeatures:
        return load_dense_features(names[index])[-DENSE_FEATURE_COUNT:]

    names = [*train, *test]
    views = [features[-FEATURE_COUNT:] for features in (*train.values(), *test.values())]
    evidence = _collect_evidence(names, views, len(train), get_dense_view)
    excluded = _find_contradicted([pair for pair in evidence if pair.second < len(train)], range(len(train)))
    remaining = [pair for pair in evidence if excluded.isdisjoint((pair.first, pair.second))]
    excluded |= _find_contradicted(remaining, range(len(train), len(names)))

    supporting = [pair.is_supporting for pair in evidence if excluded.isdisjoint((pair.first, pair.second))]
    is_inconsistent = supporting.count(False) >= max(
        MIN_CONTRADICTING_PAIRS, MAX_CONTRADICTING_FRACTION * len(supporting)
    )
    if is_inconsistent or len(excluded) > MAX_EXCLUDED_FRACTION * len(names):
        return PoseCheckResult([], _describe_failure(evidence, [view.camera for view in views]))
    return PoseCheckResult(sorted(names[index] for index in excluded))


def _collect_evidence(
    names: list[str], views: list[ViewFeatures], train_count: int, get_dense_view: Callable[[int], ViewFeatures]
) -> list[PairEvidence]:
    """Pair each view with a few training views. Views in doubt get more partners, and then more features."""
    centres = np.array([view.camera.centre for view in views])
    positions = np.argsort(np.argsort(names))  # neighbours by name overlap even if the poses are wrong
    training = np.arange(train_count)
    evidence: dict[Pair, PairEvidence | None] = {}
    match_counts: list[Counter[int]] = [Counter() for _ in views]  # by training partner

    def rank_partners(index: int, count: int) -> tuple[list[int], list[int]]:
        others = training[training != index]
        by_distance = np.argsort(np.linalg.norm(centres[others] - centres[index], axis=1), stable=True)
        by_name = np.argsort(np.abs(positions[others] - positions[index]), stable=True)
        return others[by_distance[:count]].tolist(), others[by_name[:count]].tolist()

    def evaluate_pairs(pairs: set[Pair], get_view: Callable[[int], ViewFeatures]) -> None:
        ordered = sorted(pairs)
        results = map_in_threads(lambda pair: _evaluate_pair(pair, *map(get_view, pair)), ordered)
        for (first, second), (match_count, result) in zip(ordered, results):
            evidence[first, second] = result or evidence.get((first, second))
            match_counts[second][first] = match_count
            if second < train_count:
                match_counts[first][second] = match_count

    def find_doubtful(indices: range) -> list[int]:
        # Only pairs of training views count for a training view, so that the held-out images have no influence on it.
        relevant = [pair for pair in evidence.values() if pair and pair.second in indices]
        supported = {index for pair in relevant if pair.is_supporting for index in (pair.first, pair.second)}
        contradicted = {index for pair in relevant if not pair.is_supporting for index in (pair.first, pair.second)}
        return [index for index in indices if index in contradicted or index not in supported]

    for indices in (range(train_count), range(train_count, len(views))):
        pairs = set()
        for index in indices:
            by_distance, by_name = rank_partners(index, max(NEIGHBOR_RANKS) + 1)
            partners = [other for rank, other in enumerate(by_distance) if rank in NEIGHBOR_RANKS] + by_name[:1]
            pairs |= _make_pairs(index, partners)
        evaluate_pairs(pairs, views.__getitem__)

        for index in (doubtful := find_doubtful(indices)):
            by_distance, by_name = rank_partners(index, EXTRA_PAIRS_PER_VIEW * train_count // len(doubtful))
            pairs |= _make_pairs(index, by_distance + by_name[: max(NEIGHBOR_RANKS)])
        evaluate_pairs(pairs - evidence.keys(), views.__getitem__)

        pairs = set()
        for index in find_doubtful(indices):
            pairs |= _make_pairs(index, dict(match_counts[index].most_common(DENSE_PAIRS_PER_VIEW)))
        evaluate_pairs(pairs, get_dense_view)
    return list(filter(None, evidence.values()))


def _make_pairs(index: int, partners: Iterable[int]) -> set[Pair]:
    return {(min(index, other), max(index, other)) for other in partners}


def _evaluate_pair(pair: Pair, first: ViewFeatures, second: ViewFeatures) -> tuple[int, PairEvidence | None]:
    """Return the number of matches and the evidence, which is None if the matches cannot judge the cameras."""
    matches = match_exhaustively(first, second)
    first_pixels = first.keypoints[matches[:, 0]].astype(float)
    second_pixels = second.keypoints[matches[:, 1]].astype(float)
    image_size = max(*first.camera.size, *second.camera.size)
    # A watermark or a turntable's background stays at the same pixels whatever the poses.
    is_moving = np.linalg.norm(first_pixels - second_pixels, axis=1) > POSE_TOLERANCE * image_size
    first_pixels = first_pixels[is_moving]
    second_pixels = second_pixels[is_moving]
    match_count = len(first_pixels)

    explained = _find_explained(first.camera, second.camera, first_pixels, second_pixels)
    if match_count >= MIN_CONTRADICTING_MATCHES and explained.mean() < 0.5:
        inliers = colmap.features.find_epipolar_inliers(first_pixels, second_pixels, RANSAC_TOLERANCE * image_size)
        if inliers.sum() >= max(MIN_CONTRADICTING_MATCHES, 2 * int(explained.sum()) + 1):
            return match_count, PairEvidence(*pair, first_pixels[inliers], second_pixels[inliers], is_supporting=False)
    if explained.sum() >= max(MIN_SUPPORTING_MATCHES, match_count / 3):
        return match_count, PairEvidence(*pair, first_pixels[explained], second_pixels[explained], is_supporting=True)
    return match_count, None


def _find_explained(
    first: Camera, second: Camera, first_pixels: FloatArray, second_pixels: FloatArray
) -> NDArray[np.bool_]:
    """Return which matches [M] lie on their epipolar lines and in front of both cameras, or at infinity.

    The distance is Sampson's (Hartley and Zisserman, Multiple View Geometry, equation 11.9), in world axes.
    """
    tolerance = POSE_TOLERANCE * max(max(camera.size) / camera.fx for camera in (first, second))
    first_rays = first.compute_rays(first_pixels) @ first.rotation
    second_rays = second.compute_rays(second_pixels) @ second.rotation
    baseline = second.centre - first.centre
    first_normals = np.cross(baseline, first_rays)
    second_normals = np.cross(baseline, second_rays)
    gradients = np.hstack([first_normals @ second.rotation[:2].T, second_normals @ first.rotation[:2].T])
    is_on_line = np.abs(np.vecdot(first_normals, second_rays)) < tolerance * np.linalg.norm(gradients, axis=1)

    ray_normals = np.cross(first_rays, second_rays)
    is_in_front = (np.vecdot(first_normals, ray_normals) > 0) & (np.vecdot(second_normals, ray_normals) > 0)
    is_parallel = np.linalg.norm(ray_normals, axis=1) < tolerance * np.vecdot(first_rays, second_rays)
    return (is_on_line & is_in_front) | is_parallel


def _find_contradicted(evidence: list[PairEvidence], candidates: range) -> set[int]:
    """Exclude, one at a time, the view or group among `candidates` that the other views contradict most."""
    rows = [(pair.first, pair.second, pair.is_supporting, len(pair.first_pixels)) for pair in evidence]
    edges = np.array(rows, int).reshape(-1, 4)
    excluded: set[int] = set()
    while group := _find_worst_group(edges, candidates):
        excluded |= group
        edges = edges[~np.isin(edges[:, :2], list(group)).any(axis=1)]
    return excluded


def _find_worst_group(edges: NDArray[np.int_], candidates: range) -> set[int]:
    """Return the most contradicted view or, failing that, connected component of the supporting pairs.

    Only views of a larger component count against a component, so a view that nothing supports excludes no other.
    Last comes a view that two or more pairs contradict and as many support: a wrong camera is supported by every
    pair whose epipolar lines its error follows.

    Args:
        edges: [P, 4]: the two view indices of each pair, whether it is supporting, and its match count.
        candidates: The view indices that may be returned.
    """
    view_count = candidates.stop
    endpoints = np.concatenate([edges, edges[:, [1, 0, 2, 3]]])
    view, partner, is_supporting, match_count = endpoints.T
    graph = coo_array((is_supporting, (view, partner)), shape=(view_count, view_count))
    graph.eliminate_zeros()
    _, components = connected_components(graph)
    sizes = np.bincount(components)[components]

    is_candidate = view >= candidates.start
    singles = np.arange(view_count)
    for groups, min_partner_size, tie_margin in ((singles, 2, 0), (components, sizes[view] + 1, 0), (singles, 2, 1)):
        is_external = is_candidate & (groups[view] != groups[partner])
        is_against = is_external & (is_supporting == 0) & (sizes[partner] >= min_partner_size)
        against = np.bincount(groups[view], is_against, view_count)
        in_favour = np.bincount(groups[view], is_external * is_supporting, view_count)
        matches_against = np.bincount(groups[view], is_against * match_count, view_count)
        margins = (against - in_favour + tie_margin * (against > 1)) * (matches_against >= MIN_EXCLUDING_MATCHES)
        if margins.max(initial=0) > 0:
            group = {index for index in candidates if groups[index] == margins.argmax()}
            # A single supporting pair is too little to implicate a partner that nothing contradicts.
            return group if len(group) > 2 else group.intersection(view[is_against].tolist())
    return set()


def _describe_failure(evidence: list[PairEvidence], cameras: list[Camera]) -> str:
    """Name the common mistake whose correction explains the matches, if there is one."""
    contradicting_count = sum(not pair.is_supporting for pair in evidence)
    summary = f"{contradicting_count} of {len(evidence)} overlapping image pairs do not fit their cameras"
    sample = evidence[:: len(evidence) // _MAX_DIAGNOSIS_PAIRS + 1]

    def compute_explained_fraction(correct: Callable[[Camera], Camera]) -> float:
        explained = [
            _find_explained(
                correct(cameras[pair.first]), correct(cameras[pair.second]), pair.first_pixels, pair.second_pixels
            ).mean()
            for pair in sample
        ]
        return float(np.mean(explained))

    fractions = {cause: compute_explained_fraction(correct) for cause, correct in _list_corrections()}
    cause = max(fractions, key=fractions.__getitem__)
    if fractions[cause] < max(_MIN_REPAIRED_FRACTION, compute_explained_fraction(lambda camera: camera) + 0.1):
        cause = "The poses or intrinsics are wrong, or are assigned to the wrong image names"
    return f"{summary}. {cause}"


def _list_corrections() -> Iterable[tuple[str, Callable[[Camera], Camera]]]:
    """Yield the description of each common mistake, and the function that undoes it."""

    def correct_pose(signs: tuple[int, int, int], invert: bool) -> Callable[[Camera], Camera]:
        def correct(camera: Camera) -> Camera:
            pose = np.linalg.inv(camera.cam_from_world) if invert else camera.cam_from_world
            return replace(camera, cam_from_world=np.diag([*signs, 1]) @ pose)

        return correct

    def correct_resolution(camera: Camera) -> Camera:
        factor = camera.width / 2 / max(camera.cx, 1)
        return replace(camera, fx=camera.fx * factor, fy=camera.fy * factor, cx=camera.width / 2, cy=camera.cy * factor)

    def correct_focal_length(factor: float) -> Callable[[Camera], Camera]:
        return lambda camera: replace(camera, fx=camera.fx * factor, fy=camera.fy * factor)

    yield "The intrinsics appear to be for another image resolution", correct_resolution
    yield "The poses appear to be inverted (camera-to-world and world-to-camera)", correct_pose((1, 1, 1), True)
    yield "The poses appear to mix up OpenGL and OpenCV camera axes", correct_pose((1, -1, -1), False)
    yield "The poses appear to be inverted, and in OpenGL camera axes", correct_pose((1, -1, -1), True)
    yield "The poses appear to be rotated by 180 degrees about the optical axis", correct_pose((-1, -1, 1), False)
    yield "The poses appear to face backwards", correct_pose((-1, 1, -1), False)
    for factor in np.geomspace(1 / 8, 8, 49):
        cause = f"The intrinsics appear to have about {1 / factor:.2g} times the true focal length"
        yield cause, correct_focal_length(factor)
