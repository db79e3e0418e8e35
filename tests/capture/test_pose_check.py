"""Supplied cameras are checked against unguided feature matches."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from colmap_files import flip_axes, move_camera

from stereosplat.capture import features, pose_check
from stereosplat.capture.pose_check import PairEvidence, PoseCheckResult
from stereosplat.geometry import make_rigid_transform


def scale_intrinsics(camera, factor):
    return replace(camera, fx=camera.fx * factor, fy=camera.fy * factor, cx=camera.cx * factor, cy=camera.cy * factor)


def tilt_camera(camera, angle_deg):
    cos = np.cos(np.radians(angle_deg))
    sin = np.sin(np.radians(angle_deg))
    rotation = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return replace(camera, cam_from_world=make_rigid_transform(rotation, np.zeros(3)) @ camera.cam_from_world)


CORRUPTIONS = {
    "another image resolution": lambda camera: scale_intrinsics(camera, 0.5),
    "times the true focal length": lambda camera: replace(camera, fx=camera.fx / 2, fy=camera.fy / 2),
    "180 degrees": lambda camera: flip_axes(camera, (-1, -1, 1)),
    "face backwards": lambda camera: flip_axes(camera, (-1, 1, -1)),
    "OpenGL": lambda camera: flip_axes(camera, (1, -1, -1)),
    "inverted": lambda camera: replace(camera, cam_from_world=np.linalg.inv(camera.cam_from_world)),
}


@pytest.fixture(scope="module")
def views(scene, store):
    """The features of the training views and of the held-out views, by name."""
    paths = features.get_feature_files(scene.train, store)
    train = {view.name: features.load_features(view, path) for view, path in zip(scene.train, paths)}
    test = {view.name: features.extract_coarse_features(view, pose_check.HELD_OUT_IMAGE_SIZE) for view in scene.test}
    return train, test


def check_views(train, test):
    """Check views whose features are all there are."""
    return pose_check.check_poses(train, test, (train | test).__getitem__)


def check_corrupted(views, corrupt, names=None):
    """Check the views after applying `corrupt` to the cameras of `names`, by default all."""
    return check_views(
        *(
            {
                name: replace(view, camera=corrupt(view.camera)) if names is None or name in names else view
                for name, view in part.items()
            }
            for part in views
        )
    )


def test_true_and_slightly_noisy_cameras_are_accepted(views):
    random = np.random.default_rng(0)
    assert check_views(*views) == PoseCheckResult([])
    assert check_corrupted(views, lambda camera: tilt_camera(camera, random.normal(0, 0.15))) == PoseCheckResult([])


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_wrong_model_is_rejected_with_its_cause(views, cause):
    assert cause in check_corrupted(views, CORRUPTIONS[cause]).error


def test_shuffled_names_are_rejected(views):
    cameras = iter(np.random.default_rng(0).permutation([view.camera for part in views for view in part.values()]))
    assert "wrong image names" in check_corrupted(views, lambda _: next(cameras)).error


@pytest.mark.parametrize(
    "corrupt",
    [*CORRUPTIONS.values(), lambda camera: tilt_camera(camera, 5), lambda camera: move_camera(camera, (0, 0, 1))],
    ids=[*CORRUPTIONS, "tilted", "moved"],
)
def test_one_wrong_training_camera_and_one_wrong_test_camera_are_excluded(views, corrupt):
    assert check_corrupted(views, corrupt, ["05.png", "08.png"]) == PoseCheckResult(["05.png", "08.png"])


@pytest.mark.parametrize("name", ["05.png", "08.png"], ids=["training", "held out"])
def test_view_with_too_few_coarse_matches_is_judged_by_its_dense_features(views, name):
    dense = views[0] | views[1]
    dense[name] = replace(dense[name], camera=flip_axes(dense[name].camera, (-1, -1, 1)))
    train, test = (part | {name: dense[name][-15:]} if name in part else part for part in views)
    assert check_views(train, test) == PoseCheckResult([])
    assert pose_check.check_poses(train, test, dense.__getitem__) == PoseCheckResult([name])


@pytest.mark.parametrize(("partners", "expected"), [([1, 2], {0}), ([1], set())], ids=["two each", "one each"])
def test_tie_excludes_a_view_only_if_several_pairs_contradict_it(partners, expected):
    pixels = np.zeros((50, 2))
    supporting = [*combinations(range(1, 5), 2), *((0, partner + 2) for partner in partners)]
    evidence = [PairEvidence(*pair, pixels, pixels, is_supporting=True) for pair in supporting]
    evidence += [PairEvidence(0, partner, pixels, pixels, is_supporting=False) for partner in partners]
    assert pose_check._find_contradicted(evidence, range(5)) == expected


def test_only_partner_of_a_contradicted_view_is_kept():
    pixels = np.zeros((50, 2))
    pairs = {(0, 1): True, (1, 2): False, (2, 3): True, (3, 4): True}
    evidence = [PairEvidence(*pair, pixels, pixels, is_supporting) for pair, is_supporting in pairs.items()]
    assert pose_check._find_contradicted(evidence, range(5)) == {1}


def test_cameras_that_agree_only_with_each_other_are_excluded_if_few(views):
    def corrupt(camera):
        return move_camera(camera, (0, 0, 1))

    assert check_corrupted(views, corrupt, ["02.png", "03.png"]) == PoseCheckResult(["02.png", "03.png"])
    assert check_corrupted(views, corrupt, ["01.png", "02.png", "03.png", "04.png"]).error


def test_views_without_features_or_overlap_are_accepted(views):
    train, test = views
    assert check_views(train | {"05.png": train["05.png"][:0]}, test) == PoseCheckResult([])
    assert check_views({name: view[:0] for name, view in train.items()}, test) == PoseCheckResult([])


def test_static_overlay_does_not_contradict_the_poses(views):
    """All features but a few are at the same pixels in each view."""
    overlay = views[0]["01.png"][-500:]
    train, test = (
        {
            name: replace(
                view,
                keypoints=np.vstack([view.keypoints[:20], overlay.keypoints]),
                descriptors=np.vstack([view.descriptors[:20], overlay.descriptors]),
            )
            for name, view in part.items()
        }
        for part in views
    )
    assert check_views(train, test) == PoseCheckResult([])
