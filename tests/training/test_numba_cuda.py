"""The CUDA training step against the CPU's: in the simulator, as interpreted PTX, and on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import synthetic
import torch
from backend_checks import (
    COMPILED_RUNTIMES,
    CUDA_RUNTIMES,
    SM_90_INTERPRETER,
    assert_tensors_close,
    select_cuda_runtime,
)
from ptx_interpreter import PtxInterpreter

from stereosplat.kernels import launch
from stereosplat.render import backend, reference
from stereosplat.training.checkpoint import TrainingState
from stereosplat.training.completion import color_unseen_gaussians
from stereosplat.training.config import TrainConfig
from stereosplat.training.depth_loss import DepthSupervision
from stereosplat.training.numba_cuda import step as cuda_step
from stereosplat.training.optimizer import Adam
from stereosplat.training.trainer import Trainer, run_optimizer_step
from stereosplat.training.views import TrainingView
from stereosplat.training.vr import VrConfig


@pytest.fixture(params=CUDA_RUNTIMES)
def device(request, monkeypatch):
    return select_cuda_runtime(request.param, monkeypatch)


def make_two_warp_scene(degree):
    """Return a full and a partial warp of Gaussians, and cameras that see both, only the second, and only the first."""
    gaussians = synthetic.make_gaussians(44, degree, log_scale=-3.5)  # the vr recipe would clamp larger ones to spheres
    gaussians.means[:32] += torch.tensor([0, -12, 0])
    far = synthetic.make_camera(12, 9, (0.4, -19, 0.5))
    near = synthetic.make_camera(12, 9, (0.4, -5, 0.5))
    cameras = [far, near, replace(near, cam_from_world=np.diag([-1, 1, -1, 1]) @ near.cam_from_world)]
    visibility = [reference.render(gaussians, camera).visible.split(32) for camera in cameras]
    assert [[bool(warp.any()) for warp in warps] for warps in visibility] == [
        [True, True],
        [False, True],
        [True, False],
    ]
    return gaussians, cameras


@pytest.mark.parametrize(
    ("degree", "has_depth_loss", "is_masked"), [(0, False, False), (1, True, True), (2, True, False), (3, False, False)]
)
def test_steps_match_cpu_for_visible_and_culled_warps(device, monkeypatch, degree, has_depth_loss, is_masked):
    generator = torch.Generator().manual_seed(0)
    target = torch.rand(9, 12, 3, generator=generator)
    mask = torch.rand(9, 12, generator=generator) > 0.3
    if is_masked:
        target[~mask] = torch.nan
    initial, cameras = make_two_warp_scene(degree)
    config = TrainConfig(ssim_weight=0.5, adam_betas=(0.7, 0.99)) if degree == 3 else TrainConfig()
    supervision = DepthSupervision(np.full((3, 4), 2.0), np.ones((3, 4)))
    monkeypatch.setattr(cuda_step, "MAX_DEFERRED_STEPS", 5)

    def run_steps(device):
        optimizer = Adam.from_gaussians(initial.map(torch.clone).to(device))
        device_mask = mask.to(device) if is_masked else None
        for step, index in enumerate([0, 1, 1, 1, 2, 0, 2], 1):
            if has_depth_loss:
                supervision.accumulate_gradients(optimizer.gaussians, cameras[index], VrConfig(), device_mask)
            learning_rates = TrainConfig().get_learning_rates(step, 100) | {"sh_rest": 0.1 / step}  # exposes stale SH
            run_optimizer_step(optimizer, cameras[index], target.to(device), step, learning_rates, config, device_mask)
        optimizer.flush_deferred_updates()
        results = {}
        for name, tensor in initial.tensors.items():
            if tensor.numel():
                results[name, "change"] = optimizer.gaussians.tensors[name].cpu() - tensor
                results[name, "exp_avg"] = optimizer.exp_avg.tensors[name]
                results[name, "exp_avg_sq"] = optimizer.exp_avg_sq.tensors[name]
        return results

    expected = run_steps("cpu")
    monkeypatch.setattr(backend, "uses_numba_cuda", lambda _: True)
    assert_tensors_close(run_steps(device), expected, 3e-3)


@pytest.mark.parametrize("device", COMPILED_RUNTIMES, indirect=True)
def test_new_sh_band_densification_and_checkpoint_flush_deferred_updates(device, monkeypatch, tmp_path):
    image = torch.full((9, 12, 3), 100, dtype=torch.uint8)
    initial, cameras = make_two_warp_scene(1)
    monkeypatch.setattr(TrainConfig, "get_sh_degree", lambda _, step: 1 + step // 4)
    monkeypatch.setattr(TrainConfig, "should_densify", lambda _, step: step == 6)

    def run_steps(device):
        trainer = Trainer([TrainingView(camera, image.to(device)) for camera in cameras], 100.0, TrainConfig())
        state = TrainingState.from_gaussians(initial.to(device))
        for _ in range(9):
            trainer.run_training_step(state)
        state.save(tmp_path / "checkpoint.pt")
        state = TrainingState.load(tmp_path / "checkpoint.pt", "cpu")
        assert len(state.gaussians) > len(initial)
        return {
            "exp_avg": state.optimizer.exp_avg.sh_rest,
            "sh_rest": state.gaussians.sh_rest[:, 3:],
            "means": state.gaussians.means,
        }

    expected = run_steps("cpu")
    monkeypatch.setattr(backend, "uses_numba_cuda", lambda _: True)
    assert_tensors_close(run_steps(device), expected, 3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("interpreter", [SM_90_INTERPRETER, PtxInterpreter((7, 5))], ids=["sm_90", "sm_75"])
def test_kernels_compile_without_float64_or_local_memory(monkeypatch, interpreter):
    pytest.importorskip("numba_cuda")
    monkeypatch.setattr(launch, "runtime", interpreter)
    config = TrainConfig()
    inputs = (synthetic.make_camera(21, 18), torch.zeros(18, 21, 3), 1, config.get_learning_rates(1, 1), config)
    cuda_step.run_cuda_step(Adam.from_gaussians(synthetic.make_gaussians()), *inputs)
    assert len(interpreter.ptx_sources) >= 8
    assert not any(".f64" in ptx or ".local" in ptx for ptx in interpreter.ptx_sources)


def test_vr_steps_and_unseen_colours_match_cpu(device, monkeypatch):
    image = torch.full((9, 12, 3), 100, dtype=torch.uint8)
    initial, cameras = make_two_warp_scene(1)
    supervision = DepthSupervision(np.full((3, 4), 2.0), np.ones((3, 4)))
    config = VrConfig(steps=4, depth_interval=2, opacity_decay=0.2, max_opacity_decay_per_step=1, max_sh_degree=1)

    def run_steps(device):
        trainer = Trainer([TrainingView(cameras[1], image.to(device), None, supervision)], 100.0, config)
        state = TrainingState.from_gaussians(initial.to(device))
        for _ in range(config.steps):
            trainer.run_training_step(state)
        color_unseen_gaussians(state.gaussians, trainer.views, np.random.default_rng(0))
        return {name: tensor.cpu() - initial.tensors[name] for name, tensor in state.gaussians.tensors.items()}

    expected = run_steps("cpu")
    assert expected["sh_dc"].abs().max() > 0.5  # far more than four steps change a colour
    monkeypatch.setattr(backend, "uses_numba_cuda", lambda _: True)
    assert_tensors_close(run_steps(device), expected, 3e-3)
