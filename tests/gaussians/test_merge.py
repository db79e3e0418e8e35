from dataclasses import replace

import numpy as np
import synthetic
import torch
from scipy.spatial.transform import Rotation

from stereosplat.gaussians.merge import merge_into_neighbors
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.render import render_pixels


def compute_covariances(gaussians):
    rotations = Rotation.from_quat(gaussians.quaternions, scalar_first=True).as_matrix()
    return rotations * gaussians.log_scales.exp().numpy()[:, None] ** 2 @ rotations.mT


def test_gaussians_without_a_removed_neighbor_render_as_before():
    gaussians = synthetic.make_gaussians()
    merged = merge_into_neighbors(gaussians, torch.arange(60).flip(0), torch.zeros(60))
    camera = synthetic.make_camera()
    assert compute_psnr(render_pixels(merged, camera), render_pixels(gaussians, camera)) > 55


def test_each_cluster_has_the_moments_of_its_weighted_mixture():
    gaussians = synthetic.make_gaussians(10, spread=0.1)
    gaussians = replace(gaussians, means=gaussians.means + 5 * (torch.arange(10) % 2)[:, None])
    weights = torch.arange(1.0, 11)
    merged = merge_into_neighbors(gaussians, torch.tensor([4, 7]), weights)
    for index in (0, 1):
        members = gaussians[index::2]
        member_weights = weights[index::2].numpy()
        expected = np.cov(members.means.numpy().T, aweights=member_weights, bias=True)
        expected += np.average(compute_covariances(members), axis=0, weights=member_weights)
        np.testing.assert_allclose(compute_covariances(merged)[index], expected, atol=1e-5)
        for name in ("means", "sh_dc", "sh_rest"):
            expected = np.average(members.tensors[name], axis=0, weights=member_weights)
            np.testing.assert_allclose(merged.tensors[name][index], expected, atol=1e-5)


def test_coincident_gaussians_merge_to_their_composited_opacity():
    gaussians = replace(synthetic.make_gaussians()[[0, 0]], opacity_logits=torch.zeros(2))
    merged = merge_into_neighbors(gaussians, torch.tensor([0]), torch.ones(2))
    np.testing.assert_allclose(merged.opacity_logits.sigmoid(), 0.75, atol=1e-4)
