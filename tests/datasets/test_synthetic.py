import numpy as np
import pytest

from stereosplat.datasets.synthetic import RayTracer
from stereosplat.datasets.synthetic.world import SPHERE, Material, World
from stereosplat.geometry import Camera


@pytest.mark.parametrize("count", [1, 16, 17, 400])
def test_depth_equals_brute_force_intersection_with_all_spheres(count):
    random = np.random.default_rng(count)
    centres = random.normal(size=(count, 3))
    radii = random.uniform(0.1, 0.3, count)
    world = World((0, 0, 1), (1.0, 1.0, 1.0), (1.0, 1.0, 1.0), (1.0, 1.0, 1.0))
    for centre, radius in zip(centres, radii):
        world.add_primitive(SPHERE, centre, 2 * radius, Material(np.ones((1, 1, 3))))
    camera = Camera.from_look_at(np.array([0.5, -7, 1]), centres.mean(0), (60, 40), 40)

    directions = camera.unproject_depth(np.ones((40, 60))) - camera.centre
    offsets = centres - camera.centre
    a = np.square(directions).sum(2, keepdims=True)
    b = directions @ offsets.T
    discriminants = b**2 - a * (np.square(offsets).sum(1) - radii**2)
    expected = np.where(discriminants > 0, (b - np.sqrt(np.abs(discriminants))) / a, np.inf).min(2)

    assert np.isfinite(expected).any()
    np.testing.assert_allclose(RayTracer.from_world(world, np.zeros(())).render_depth(camera), expected, rtol=1e-9)
