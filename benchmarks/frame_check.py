"""Print which correctly placed and displaced copies of models and point clouds the frame checks refuse.

The scene's untrained SfM initialization is always included. A model's cell names the evidence with which it is refused:
b for both points and images, i for images alone, p for points alone. A cloud's cell is x if `--init` refuses it.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from plyfile import PlyData, PlyElement
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from stereosplat import Settings, initialize_points
from stereosplat.capture.scale import estimate_up_direction
from stereosplat.errors import InputError
from stereosplat.gaussians import Gaussians
from stereosplat.gaussians.transform import transform_fields
from stereosplat.geometry import SimilarityTransform
from stereosplat.initialization.point_cloud_file import read_point_cloud
from stereosplat.registration import FitEvidence
from stereosplat.scene import Scene


def list_transforms(scene):
    """Return nerfstudio's default frame, and changes about the median point. Rotations are about the vertical."""
    cameras = [view.camera for view in scene.train]
    centres = np.array([camera.centre for camera in cameras])
    up = estimate_up_direction(cameras)
    orientation = Rotation.align_vectors([0, 0, 1], up)[0].as_matrix()
    factor = 1 / np.abs((centres - centres.mean(axis=0)) @ orientation.T).max()
    pivot = np.median(scene.points.positions, axis=0)
    distance = np.median(KDTree(centres).query(scene.points.positions)[0])

    def build_transform(angle_deg=0, shift=0):
        rotation = Rotation.from_rotvec(angle_deg * up, degrees=True).as_matrix()
        return SimilarityTransform(1, rotation, pivot - rotation @ pivot + shift * distance / np.sqrt(3))

    return {
        "correct": build_transform(),
        "nerfstudio": SimilarityTransform(factor, orientation, -factor * orientation @ centres.mean(axis=0)),
        **{f"yaw {angle}": build_transform(angle) for angle in (90, 15, 5, 1)},
        "shift 10%": build_transform(shift=0.1),
        "centred": SimilarityTransform(1, np.eye(3), -pivot),
    }


def check_models(scene, models):
    images = [(view.camera, view.path) for view in scene.train]
    both = FitEvidence.from_files([view.camera for view in scene.test], scene.points.positions, images)
    for name, gaussians in models.items():
        fields = {key: tensor.numpy() for key, tensor in gaussians.with_sh_degree(0).tensors.items()}
        row = {"model": name}
        for frame, transform in list_transforms(scene).items():
            moved = Gaussians.from_arrays(transform_fields(fields, transform))
            kinds = {"b": both, "i": replace(both, points=both.points[:0]), "p": replace(both, views=[])}
            row[frame] = "".join(kind if evidence.find_mismatch(moved) else "-" for kind, evidence in kinds.items())
        yield row


def check_clouds(scene, clouds, directory):
    """Check each cloud, and a random half of the SfM points, against the other half."""
    shuffled = scene.points[np.random.default_rng(0).permutation(len(scene.points))]
    for name, points in ({"sfm": shuffled[1::2]} | clouds).items():
        row = {"cloud": name}
        for frame, transform in list_transforms(scene).items():
            columns = [*transform(points.positions).T, *points.colors.T]
            vertices = np.rec.fromarrays(columns, names="x,y,z,red,green,blue")
            PlyData([PlyElement.describe(vertices, "vertex")]).write(path := directory / "cloud.ply")
            try:
                initialize_points(replace(scene, points=shuffled[::2]), str(path), Settings(device="cpu"), directory)
                row[frame] = "-"
            except InputError:
                row[frame] = "x"
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", metavar="SCENE", type=Path)
    parser.add_argument("paths", metavar="PLY", type=Path, nargs="*")
    parser.add_argument("--clouds", action="store_true", help="check the files as initializations, not as models")
    arguments = parser.parse_args()
    scene = Scene.load(arguments.scene)
    if arguments.clouds:
        clouds = {path.parent.name: read_point_cloud(path) for path in arguments.paths}
        with TemporaryDirectory() as directory:
            rows = list(check_clouds(scene, clouds, Path(directory)))
    else:
        models = {path.parent.name: Gaussians.load_ply(path) for path in arguments.paths}
        rows = check_models(scene, {"untrained": Gaussians.from_points(scene.points)} | models)
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
