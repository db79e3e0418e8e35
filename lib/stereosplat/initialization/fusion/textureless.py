"""The textureless regions of a view. Stereo leaves them empty, or gives them the depth of a nearby edge."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from stereosplat.geometry import FloatArray
from stereosplat.io.images import Mask, Uint8Image

_BLUR_SIGMA_PX = 0.6
_MAX_GRADIENT = 0.3  # the norm over both axes and all channels of `TexturelessRegions.colors`, per pixel


@dataclass(frozen=True, eq=False)
class TexturelessRegions:
    """The connected components of the pixels with a small gradient.

    Attributes:
        colors: The square roots [H, W, 3] of the blurred 8-bit colours, whose noise varies little with brightness.
        labels: Each pixel's region [H, W], from 1. It is 0 where textured or masked.
    """

    colors: FloatArray
    labels: np.ndarray

    @classmethod
    def from_image(cls, image: Uint8Image, mask: Mask) -> TexturelessRegions:
        colors = np.sqrt(ndimage.gaussian_filter(image, _BLUR_SIGMA_PX, output=np.float32, axes=(0, 1)))
        squared_gradients = sum(np.einsum("hwc,hwc->hw", delta, delta) for delta in np.gradient(colors, axis=(0, 1)))
        return cls(colors, ndimage.label(mask & (squared_gradients < _MAX_GRADIENT**2))[0])

    def compute_fractions(self, is_counted: Mask) -> FloatArray:
        """Return for each pixel [H, W] the fraction of its region where `is_counted` [H, W], or 0 if it has none."""
        labels = self.labels.ravel()
        fractions = np.bincount(labels, is_counted.ravel()) / np.bincount(labels).clip(min=1)
        fractions[0] = 0
        return fractions[self.labels]
