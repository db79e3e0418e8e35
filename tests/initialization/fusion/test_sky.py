import numpy as np
import pytest

from stereosplat.geometry import Camera
from stereosplat.initialization.fusion.sky import estimate_sky_depths
from stereosplat.initialization.fusion.textureless import TexturelessRegions

CAMERA = Camera.from_look_at(np.zeros(3), np.array([0, 1, 0]), (160, 120), 60)
RAYS = CAMERA.unproject_depth(np.ones((120, 160)))
IS_BLUE = RAYS[..., 2] > 0.05


def estimate_sky(blue_depth):
    """The upper part of the image is plain blue at `blue_depth`, and the rest is textured at depth 2."""
    noise = np.random.default_rng(0).integers(0, 120, (120, 160, 3))
    image = np.where(IS_BLUE[..., None], (170, 190, 230), noise).astype(np.uint8)
    regions = TexturelessRegions.from_image(image, np.ones((120, 160), bool))
    depth = np.where(IS_BLUE, blue_depth, 2)
    return estimate_sky_depths([CAMERA], [regions], [depth], [np.where(IS_BLUE, depth, np.nan)])[0]


def test_distant_blue_region_is_put_on_a_sphere_of_30_median_depths():
    sky = estimate_sky(20)
    is_sky = np.isfinite(sky)
    assert is_sky[IS_BLUE].mean() > 0.9
    assert not is_sky[~IS_BLUE].any()
    np.testing.assert_allclose(np.linalg.norm(CAMERA.unproject_depth(sky)[is_sky], axis=1), 60, rtol=1e-5)


@pytest.mark.parametrize("depth", [3, 1.5 / RAYS[..., 2]], ids=["near wall", "ceiling of a long corridor"])
def test_blue_surface_is_not_sky(depth):
    assert np.isnan(estimate_sky(depth)).all()
