"""What a run directory holds so that another method can be evaluated like the run, without the capture."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stereosplat.errors import wrap_read_errors
from stereosplat.io import images
from stereosplat.parallel import map_in_threads
from stereosplat.registration import sample_views
from stereosplat.scene import MAX_MANIFEST_BYTES, PointCloud, View, read_scene_points

_VIEWS_FILE = "views.json"
_POINTS_FILE = "points.npz"
_THUMBNAIL_SIDE_PX = 192


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """The views that a run was evaluated at, and the points and images that a model's frame is checked against.

    Attributes:
        views: At the size of the run's renders.
        has_images: False if no view was held out, so that the views are poses without images.
        points: Triangulated from the training views.
        training_views: A sample of these is saved as thumbnails. Empty for a run of release 0.8.0.
    """

    views: list[View]
    has_images: bool
    points: PointCloud
    training_views: list[View] = field(default_factory=list)

    def save(self, directory: Path) -> None:
        """Write the exact cameras, and the images and masks as lossless files at those cameras' size."""

        def save_view(view: View) -> View:
            saved = replace(view, path=directory / "images" / f"{view.stem}.png", mask_path=None)
            if not self.has_images:
                return saved
            images.write_image(saved.path, view.load_image())
            if (mask := view.load_mask()) is None:
                return saved
            mask_path = directory / "masks" / f"{view.stem}.png"
            images.write_image(mask_path, mask)
            return replace(saved, mask_path=mask_path)

        def save_thumbnail(view: View) -> View:
            path = directory / "thumbnails" / f"{view.stem}.png"
            thumbnail = view.resize(images.limit_longest_side(view.camera.size, _THUMBNAIL_SIDE_PX))
            images.write_image(path, thumbnail.load_image())
            return replace(view, path=path, mask_path=None)

        directory.mkdir(parents=True, exist_ok=True)
        thumbnails = map_in_threads(save_thumbnail, sample_views(self.training_views))
        manifest = {
            "has_images": self.has_images,
            "training_views": [view.to_dict(directory) for view in thumbnails],
            "views": [view.to_dict(directory) for view in map_in_threads(save_view, self.views)],
        }
        (directory / _VIEWS_FILE).write_text(json.dumps(manifest))
        self.points.save(directory / _POINTS_FILE)

    @classmethod
    def load(cls, directory: Path) -> EvaluationSet:
        """Read what `save` wrote. Raises InputError if a file is missing or corrupt, or an image has another size."""
        hint = "Copy the whole run directory again, or repeat the command that wrote it."
        with wrap_read_errors(directory / _VIEWS_FILE, hint):
            images.check_file_size(directory / _VIEWS_FILE, MAX_MANIFEST_BYTES)
            manifest = json.loads((directory / _VIEWS_FILE).read_bytes())
            views = [View.from_dict(view, directory) for view in manifest["views"]]
            training_views = [View.from_dict(view, directory) for view in manifest.get("training_views", [])]
            has_images = bool(manifest["has_images"])
            if not views:
                raise ValueError("it lists no views")
            for view in views + training_views:
                _validate_camera(view)
        for view in views if has_images else []:
            for path in filter(None, (view.path, view.mask_path)):
                with wrap_read_errors(path, hint):
                    path.stat()
                    with images.open_image(path) as image:
                        size = image.size
                    if size != view.camera.size:
                        raise ValueError("it is {} x {} pixels; expected {} x {}".format(*size, *view.camera.size))
        for view in training_views:
            with wrap_read_errors(view.path, hint):
                view.path.stat()
                images.read_image(view.path)
        return cls(views, has_images, read_scene_points(directory / _POINTS_FILE), training_views)


def _validate_camera(view: View) -> None:
    camera = view.camera
    values = np.array([*camera.intrinsics.flat, *camera.cam_from_world.reshape(16)], float)
    if not (np.isfinite(values).all() and all(type(side) is int and side > 0 for side in camera.size)):
        raise ValueError(f"the camera of {view.name} has a size that is no positive integer, or a non-finite value")
