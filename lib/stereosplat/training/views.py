"""The training images on the training device, with the resampled copies that the vr recipe trains on."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stereosplat.geometry import Camera, FloatArray
from stereosplat.io import images
from stereosplat.io.images import Mask, Uint8Image
from stereosplat.scene import View
from stereosplat.training import exposure
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.loss import Target

_MIN_COARSE_SIDE = 400  # the longest side of a downscaled copy, in pixels
_COARSE_FACTORS = 2**1.5, 2.0, 2**0.5
_MIN_SUPERSAMPLING = 1.5  # of the file relative to the camera. With less, a shifted copy has no new samples
_SHIFTS = (1, 1), (1, 0), (0, 1)  # in half pixels


@dataclass(frozen=True, eq=False)
class TrainingView:
    """One training image with its camera.

    Attributes:
        camera: The camera at the image's size.
        image: uint8 [H, W, 3].
        mask: bool [H, W], true where valid.
        depth_supervision: Used by the vr recipe only.
        is_clipped: bool [H, W, 3], true where `image` is only a lower bound.
        downscaled: Copies at lower resolutions, from the coarsest.
        shifted: Copies whose pixel grids are shifted by half a pixel.
    """

    camera: Camera
    image: Tensor
    mask: Tensor | None = None
    depth_supervision: DepthSupervision | None = None
    is_clipped: Tensor | None = None
    downscaled: tuple[TrainingView, ...] = ()
    shifted: tuple[TrainingView, ...] = ()

    @classmethod
    def from_view(
        cls, view: View, device: str, depth_supervision: DepthSupervision | None, *, downscale: bool, shift: bool
    ) -> TrainingView:
        """Load `view` onto `device`.

        With `downscale`, a large image gets `downscaled` copies. With `shift`, one that is too small for those gets
        `shifted` copies, provided that its file has a higher resolution.
        """
        pixels = images.read_image(view.path)

        def upload(camera: Camera, image: Uint8Image, mask: Mask | None) -> TrainingView:
            mask_tensor = None if mask is None else torch.tensor(mask, device=device)
            return cls(camera, torch.from_numpy(image).to(device), mask_tensor, depth_supervision)

        def load_resized(resized: View) -> TrainingView:
            return upload(resized.camera, images.resize_image(pixels, resized.camera.size), resized.load_mask())

        size = view.camera.size
        coarse_sizes = [images.downscale_size(size, factor) for factor in _COARSE_FACTORS]
        coarse_sizes = [coarse_size for coarse_size in coarse_sizes if max(coarse_size) >= _MIN_COARSE_SIDE]
        result = load_resized(view)
        if downscale and coarse_sizes:
            return replace(result, downscaled=tuple(map(load_resized, map(view.resize, coarse_sizes))))
        if shift and not coarse_sizes and pixels.shape[1] >= _MIN_SUPERSAMPLING * size[0]:
            mask = view.load_mask()
            return replace(result, shifted=tuple(upload(*_shift_view(view.camera, pixels, mask, *s)) for s in _SHIFTS))
        return result

    def select_resolution(self, progress: float) -> TrainingView:
        """Return the copy for `progress`. Those in `downscaled` share the interval [0, 1), and this view follows."""
        return self.downscaled[int(progress * len(self.downscaled))] if self.downscaled and progress < 1 else self

    def select_shift(self, epoch: int) -> TrainingView:
        """Return this view or one of `shifted`, in turn."""
        return (self, *self.shifted)[epoch % (1 + len(self.shifted))]

    def remove_gains(self, gains: FloatArray) -> TrainingView:
        """Divide the image and its copies by the linear `gains` [3]."""
        return replace(
            self,
            image=exposure.remove_gains(self.image, gains),
            is_clipped=exposure.find_clipped_values(self.image, gains),
            downscaled=tuple(view.remove_gains(gains) for view in self.downscaled),
            shifted=tuple(view.remove_gains(gains) for view in self.shifted),
        )

    def get_target(self) -> Target:
        """Return the image in [0, 1]. Where it is clipped, a brighter render has no error."""
        image = self.image / 255
        if (is_clipped := self.is_clipped) is None:
            return image
        return lambda rendered: torch.where(is_clipped, rendered.clamp(max=1).maximum(image), image)


def _shift_view(
    camera: Camera, pixels: Uint8Image, mask: Mask | None, x: int, y: int
) -> tuple[Camera, Uint8Image, Mask | None]:
    """Resample the file's `pixels` on the grid of `camera`, shifted by (`x`, `y`) half pixels, each 0 or 1.

    A shifted axis loses one pixel. Each new pixel lies between old ones, and is valid only if they all are in `mask`.
    """
    width = camera.width - x
    height = camera.height - y
    x_scale = pixels.shape[1] / camera.width
    y_scale = pixels.shape[0] / camera.height
    margin_x = x / 2 * x_scale
    margin_y = y / 2 * y_scale
    box = margin_x, margin_y, pixels.shape[1] - margin_x, pixels.shape[0] - margin_y
    if mask is not None:
        mask = mask[:, :width] & mask[:, x:]
        mask = mask[:height] & mask[y:]
    shifted = replace(camera, width=width, height=height, cx=camera.cx - x / 2, cy=camera.cy - y / 2)
    return shifted, images.resize_image(pixels, shifted.size, box), mask
