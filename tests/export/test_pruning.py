from dataclasses import replace

import numpy as np
import pytest
import synthetic
import torch
from export_materials import GAUSSIANS, TEST_CAMERAS, TRAINING_CAMERAS

from stereosplat.export.pruning import compute_contributions, prune_to_budget
from stereosplat.metrics.pixelwise import compute_psnr
from stereosplat.render import reference, render_pixels

CAMERAS = list(TRAINING_CAMERAS.values())


def test_contributions_match_removing_each_gaussian_from_the_reference_renderer():
    gaussians = synthetic.make_gaussians(12, degree=0, spread=0.3, log_scale=-1.5)
    camera = synthetic.make_camera(24, 20)
    image = reference.render(gaussians, camera).image
    removal_errors = []
    weights = []
    for is_selected in torch.eye(12, dtype=torch.bool):
        removal_errors.append((reference.render(gaussians[~is_selected], camera).image - image).square().sum())
        colors = is_selected[:, None].float().expand(-1, 3)
        weights.append(reference.render(gaussians, camera, colors).image[..., 0].square().sum())
    contributions = compute_contributions(gaussians, [camera] * 300)
    np.testing.assert_allclose(contributions.weights / 300, weights, rtol=0.15)
    np.testing.assert_allclose(contributions.removal_errors / 300, removal_errors, rtol=0.25)


def test_large_opaque_gaussians_out_of_view_are_pruned_and_the_rest_is_unchanged():
    visible = synthetic.make_gaussians(30, spread=0.6, log_scale=-2.5)
    hidden = synthetic.make_gaussians(30, seed=1, log_scale=-1, opacity_logit=5)
    hidden = replace(hidden, means=hidden.means + torch.tensor([0, -30, 0]))
    pruned = prune_to_budget(hidden.concatenate(visible), CAMERAS, 30, refit_steps=8)
    torch.testing.assert_close(pruned.tensors, visible.tensors, rtol=0, atol=0)


@pytest.mark.parametrize("device", synthetic.DEVICES)
def test_refitting_recovers_quality_at_held_out_cameras(device):
    gaussians = GAUSSIANS.with_sh_degree(0).to(device)
    camera = TEST_CAMERAS["img8"]
    psnr_by_steps = {}
    for refit_steps in (0, 64):
        pruned = prune_to_budget(gaussians, CAMERAS, 75, refit_steps)
        assert len(pruned) == 75
        psnr_by_steps[refit_steps] = compute_psnr(render_pixels(pruned, camera), render_pixels(gaussians, camera))
    assert psnr_by_steps[64] > psnr_by_steps[0] + 1.5
