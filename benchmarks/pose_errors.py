"""Corrupt one training and one held-out camera of a prepared scene at a time, and count those that are excluded.

Every third view gets each corruption. Each case is also checked without the second, denser matching.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from stereosplat.capture import features, matching, pose_check
from stereosplat.geometry import make_rigid_transform
from stereosplat.scene import Scene
from stereosplat.store import Store


def move_camera(camera, rotation_vector=(0, 0, 0), translation=(0, 0, 0)):
    motion = make_rigid_transform(Rotation.from_rotvec(rotation_vector).as_matrix(), np.array(translation))
    return replace(camera, cam_from_world=motion @ camera.cam_from_world)


CORRUPTIONS = {
    "half turn": lambda camera: move_camera(camera, (0, 0, np.pi)),
    "backwards": lambda camera: move_camera(camera, (0, np.pi, 0)),
    "halved": lambda camera: replace(camera, fx=camera.fx / 2, fy=camera.fy / 2, cx=camera.cx / 2, cy=camera.cy / 2),
    "5 degrees": lambda camera: move_camera(camera, (0.06, 0.06, 0)),
    "shifted": lambda camera: move_camera(camera, translation=(1, 1, 1)),
}


def check_corruptions(scene, store):
    views = {view.name: view for view in scene.train + scene.test}
    feature_files = dict(zip(views, features.get_feature_files(scene.train, store)))
    matches = {}

    @cache
    def load_features(name, is_dense):
        if name in feature_files:
            loaded = features.load_features(views[name], feature_files[name])
        else:
            size = pose_check.DENSE_HELD_OUT_IMAGE_SIZE if is_dense else pose_check.HELD_OUT_IMAGE_SIZE
            loaded = features.extract_coarse_features(views[name], size)
        return loaded if is_dense else loaded[-pose_check.FEATURE_COUNT :]

    def match_once(first, second):
        if (key := (hash(first.keypoints.tobytes()), hash(second.keypoints.tobytes()))) not in matches:
            matches[key] = matching.match_exhaustively(first, second)
        return matches[key]

    def find_excluded(cameras, is_dense):
        def get_features(name, is_dense=is_dense):
            return replace(load_features(name, is_dense), camera=cameras.get(name, views[name].camera))

        parts = [{view.name: get_features(view.name, False) for view in part} for part in (scene.train, scene.test)]
        with mock.patch.object(pose_check, "match_exhaustively", match_once):
            result = pose_check.check_poses(*parts, get_features)
        return set(views if result.error else result.contradicted)

    print("Excluded as published:", sorted(find_excluded({}, is_dense=True)))
    for train, test in zip(scene.train[::3], scene.test[::3]):
        for corruption, corrupt in CORRUPTIONS.items():
            cameras = {view.name: corrupt(view.camera) for view in (train, test)}
            for is_dense in (False, True):
                excluded = find_excluded(cameras, is_dense)
                row = {"dense": is_dense, "corruption": corruption, "cases": 1, "name": train.name}
                counts = {"training": train.name in excluded, "held_out": test.name in excluded}
                yield row | counts | {"sound": len(excluded - cameras.keys())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", metavar="SCENE", type=Path)
    parser.add_argument("store", metavar="STORE", type=Store)
    arguments = parser.parse_args()
    table = pd.DataFrame(check_corruptions(Scene.load(arguments.scene), arguments.store))
    print(table.groupby(["dense", "corruption"]).sum(numeric_only=True))
    print(table[table["dense"] & ~(table["training"] & table["held_out"] & (table["sound"] == 0))].to_string())


if __name__ == "__main__":
    main()
