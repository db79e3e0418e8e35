import numpy as np
import pytest
from media_files import decode_srgb, encode_srgb

from stereosplat.capture.exposure import equalize_exposures, estimate_exposures
from stereosplat.io.images import convert_to_grayscale, quantize_image


def estimate_with_gains(scene, gains, masks=None):
    cameras = [view.camera for view in scene.train]
    linear_images = [decode_srgb(convert_to_grayscale(view.load_image())) for view in scene.train]
    grayscales = [quantize_image(encode_srgb(linear * gain)) for linear, gain in zip(linear_images, gains)]
    return estimate_exposures(cameras, grayscales, masks or [None] * len(cameras), scene.points.positions)


@pytest.mark.parametrize(
    "stops",
    [np.zeros(9), 0.7 * (-1) ** np.arange(9), np.linspace(-0.7, 0.7, 9), -np.eye(9)[4]],
    ids=["constant", "alternating", "ramp", "one dark view"],
)
def test_exposures_are_recovered(scene, stops):
    np.testing.assert_allclose(estimate_with_gains(scene, 2**stops), stops - stops.mean(), atol=0.15)


def test_masked_pixels_are_not_measured(scene):
    mask = np.ones((280, 420), bool)
    mask[:, 60:360] = False
    gains = [np.where(mask, 1, 0.4), *[1] * 8]
    assert estimate_with_gains(scene, gains)[0] < -0.5
    assert abs(estimate_with_gains(scene, gains, [mask, *[None] * 8])[0]) < 0.1


def test_view_without_shared_points_has_no_exposure(scene):
    assert np.isnan(estimate_with_gains(scene, [1] * 8 + [0])).tolist() == [False] * 8 + [True]
    assert np.isnan(estimate_with_gains(scene, [0] * 9)).all()


def test_equalization_removes_a_large_drift_and_ignores_a_small_one(scene):
    cameras = [view.camera for view in scene.train]
    originals = [view.load_image() for view in scene.train]
    masks = [np.ones(image.shape[:2], bool) for image in originals]

    def add_drift(stops):
        gains = 2 ** (stops * np.array([1, -1, 1, -1, 0, 1, -1, 1, -1]))
        return [quantize_image(encode_srgb(decode_srgb(image) * gain)) for image, gain in zip(originals, gains)]

    drifted = add_drift(0.7)
    equalized = equalize_exposures(cameras, drifted, masks, scene.points.positions)
    equalized_error, drifted_error = (np.abs(np.subtract(x, originals, dtype=int)).mean() for x in (equalized, drifted))
    assert equalized_error < 0.2 * drifted_error
    drifted = add_drift(0.2)
    assert equalize_exposures(cameras, drifted, masks, scene.points.positions) is drifted
