from dataclasses import replace
from pathlib import Path

import synthetic
from export_materials import TEST_CAMERAS, TRAINING_CAMERAS

from stereosplat.export.source import ModelSource
from stereosplat.scene import MetricScale
from stereosplat.viewer.captures import list_distinct_names, unify_captures

SOURCE = ModelSource("hall, sfm", Path("/runs/a/point_cloud.ply"), MetricScale(2, "assumed", True), TEST_CAMERAS)


def test_capture_is_identified_by_its_poses_and_not_by_its_scale_or_name():
    other_split = replace(
        SOURCE, name="other", scale=MetricScale(1, "GPS"), cameras=TRAINING_CAMERAS, training_cameras=TEST_CAMERAS
    )
    other_poses = replace(SOURCE, cameras=TEST_CAMERAS | {"img10": synthetic.make_camera()})
    one_common_image = replace(SOURCE, cameras={"img8": TEST_CAMERAS["img8"], "other": synthetic.make_camera()})
    no_cameras = replace(SOURCE, cameras={})
    unified = unify_captures([SOURCE, other_poses, other_split, one_common_image, no_cameras, no_cameras])
    assert [index for index, _ in unified] == [0, 1, 0, 2, 3, 4]
    assert [source.scale.metres_per_unit for _, source in unified] == [1, 2, 1, 2, 2, 2]
    assert list(unified[0][1].cameras) == list(unified[2][1].cameras) == [*TEST_CAMERAS, *TRAINING_CAMERAS]


def test_equal_names_are_qualified_by_the_differing_part_of_their_paths():
    paths = "/runs/a/point_cloud.ply", "/runs/b/c/point_cloud.ply", "/runs/a/light.spz"
    sources = [*(replace(SOURCE, path=Path(path)) for path in paths), replace(SOURCE, is_external=True)]
    expected = ["hall, sfm [a]", "hall, sfm [b/c]", "hall, sfm [a/light.spz]", "hall, sfm (external)"]
    assert list_distinct_names(sources) == expected
