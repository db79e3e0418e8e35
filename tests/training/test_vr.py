"""The vr recipe's initial Gaussians and opacity decay."""

import numpy as np
import pytest
import synthetic
import torch
from scipy.spatial.transform import Rotation

from stereosplat.gaussians import Gaussians
from stereosplat.scene import PointCloud
from stereosplat.training.vr import VrConfig, create_surfels, decay_opacities


def make_points(positions):
    return PointCloud(positions, np.zeros(positions.shape, np.uint8))


@pytest.mark.parametrize("seed", range(5))
def test_surfels_lie_in_the_plane_of_their_points(seed):
    rng = np.random.default_rng(seed)
    plane = Rotation.random(rng=rng)
    points = make_points(plane.apply(rng.random((200, 3)) * (1, 1, 0)) + 5)
    surfels = create_surfels(
        points, np.ones(200, bool), VrConfig(initial_opacity=0.5, initial_scale_factor=0.5, initial_thickness=0.2)
    )
    thin_axes = Rotation.from_quat(surfels.quaternions.numpy(), scalar_first=True).apply([1, 0, 0])
    np.testing.assert_allclose(np.abs(thin_axes @ plane.apply([0, 0, 1])), 1, atol=1e-4)
    radii = Gaussians.from_points(points).log_scales.exp()
    torch.testing.assert_close(surfels.log_scales.exp(), radii * torch.tensor([0.1, 0.5, 0.5]))
    assert (surfels.opacity_logits.sigmoid() == 0.5).all()


def test_few_coincident_points_give_finite_surfels():
    surfels = create_surfels(make_points(np.ones((5, 3))), np.ones(5, bool), VrConfig())
    assert all(tensor.isfinite().all() for tensor in surfels.tensors.values())


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_opacity_decays_by_the_fraction_where_visible(device):
    gaussians = synthetic.make_gaussians(500).to(device)
    before = gaussians.opacity_logits.sigmoid()
    is_visible = torch.arange(500, device=device) % 2 == 0
    decay_opacities(gaussians, is_visible, 0.002)
    lost_fractions = 1 - gaussians.opacity_logits.sigmoid() / before
    assert not lost_fractions[~is_visible].any()
    assert (lost_fractions[is_visible & (before < 0.95)] - 0.002).abs().max() < 1e-4
    assert lost_fractions.max() < 0.0021


def test_total_opacity_decay_does_not_grow_with_the_steps():
    short, long = (sum(map(VrConfig(steps).get_opacity_decay, range(1, steps + 1))) for steps in (3000, 30_000))
    assert long == pytest.approx(short, rel=0.01)
    assert VrConfig(3000).get_opacity_decay(3000) == 0
