"""Identify the models that are of one capture, and give every model a distinct name."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from stereosplat.export.source import ModelSource
from stereosplat.geometry import Camera
from stereosplat.io.method_origins import EXTERNAL, format_method_label
from stereosplat.run_directory import MODEL_FILE

_POSE_TOLERANCE = 1e-4  # of a rotation matrix's entries, and of a centre relative to the cameras' extent


def unify_captures(sources: list[ModelSource]) -> list[tuple[int, ModelSource]]:
    """Return the index of each source's capture, and the source with that capture's scale and viewpoints.

    A capture's scale is the first that is not assumed, or else the first. Its viewpoints are those of all its models.
    """
    groups: list[list[ModelSource]] = []
    indices = []
    for source in sources:
        matches = (index for index, group in enumerate(groups) if any(is_same_capture(source, each) for each in group))
        indices.append(next(matches, len(groups)))
        if indices[-1] == len(groups):
            groups.append([])
        groups[indices[-1]].append(source)

    def unify_source(source: ModelSource, group: list[ModelSource]) -> ModelSource:
        scale = min((each.scale for each in group), key=lambda scale: scale.is_assumed)
        cameras: dict[str, Camera] = {}
        for each in group:
            cameras |= {name: camera for name, camera in each.cameras.items() if name not in cameras}
        return replace(source, scale=scale, cameras=cameras)

    return [(index, unify_source(source, groups[index])) for index, source in zip(indices, sources)]


def is_same_capture(first: ModelSource, second: ModelSource) -> bool:
    """Return whether the models have images in common by name, and give each of them the same pose.

    One such image is not enough where both have more, since many captures put their first camera at the origin.
    """
    first_cameras = first.all_cameras
    second_cameras = second.all_cameras
    names = [name for name in first_cameras if name in second_cameras]
    if not names or len(names) < min(2, len(first_cameras), len(second_cameras)):
        return False
    extent = np.ptp([camera.centre for camera in first_cameras.values()], axis=0).max()
    return all(
        np.allclose(first_cameras[name].rotation, second_cameras[name].rotation, rtol=0, atol=_POSE_TOLERANCE)
        and np.allclose(first_cameras[name].centre, second_cameras[name].centre, 1e-9, _POSE_TOLERANCE * extent)
        for name in names
    )


def list_distinct_names(sources: list[ModelSource]) -> list[str]:
    """Return each source's name. Where several have one name, the part of the path in which they differ is appended."""
    names = [format_method_label(source.name, EXTERNAL) if source.is_external else source.name for source in sources]
    counts = Counter(names)
    paths = [source.path.absolute() for source in sources]
    paths = [path.parent if path.name == MODEL_FILE else path for path in paths]

    def qualify_name(name: str, path: Path) -> str:
        parent = os.path.commonpath([other.parent for other, other_name in zip(paths, names) if other_name == name])
        return f"{name} [{path.relative_to(parent).as_posix()}]"

    return [qualify_name(name, path) if counts[name] > 1 else name for name, path in zip(names, paths)]
