"""Masks and missing depths in the vr recipe's depth loss."""

import numpy as np
import pytest
import synthetic
import torch

from stereosplat.render import reference
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.vr import VrConfig

CAMERA = synthetic.make_camera(48, 24)
DEPTH = np.random.default_rng(0).uniform(2, 4, (24, 48))
MASK = (torch.arange(48) < 20).expand(24, 48)


def compute_gradients(depth, mask, device="cpu"):
    gaussians = synthetic.make_gaussians(200, log_scale=-3).to(device).map(torch.Tensor.requires_grad_)
    supervision = DepthSupervision(depth, np.ones(depth.shape, bool))
    supervision.accumulate_gradients(gaussians, CAMERA, VrConfig(), None if mask is None else mask.to(device))
    return torch.column_stack([gaussians.means.grad, gaussians.log_scales.grad, gaussians.opacity_logits.grad]).cpu()


@pytest.mark.parametrize("masked_depth", [0.3, np.nan])
def test_masked_depths_have_no_influence(masked_depth):
    depth = np.where(MASK, DEPTH, masked_depth)
    assert torch.equal(compute_gradients(depth, MASK), compute_gradients(DEPTH, MASK))


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_gaussians_in_masked_region_have_zero_gradient(device):
    gaussians = synthetic.make_gaussians(200, log_scale=-3)
    means_2d, covariances, _ = reference.project_gaussians(gaussians, CAMERA)
    is_masked = means_2d[:, 0] - 4 * covariances[:, 0, 0].sqrt() > 20
    gradients = compute_gradients(DEPTH, MASK, device)
    assert gradients[~is_masked].any()
    assert not gradients[is_masked].any()
    assert compute_gradients(DEPTH, None, device)[is_masked].any()


def test_nan_depths_are_equivalent_to_masked_pixels():
    assert torch.equal(compute_gradients(np.where(MASK, DEPTH, np.nan), None), compute_gradients(DEPTH, MASK))


def test_all_valid_mask_matches_no_mask():
    torch.testing.assert_close(compute_gradients(DEPTH, torch.ones_like(MASK)), compute_gradients(DEPTH, None))


def test_fully_masked_view_has_zero_gradient():
    assert not compute_gradients(DEPTH, torch.zeros_like(MASK)).any()
