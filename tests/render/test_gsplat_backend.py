"""The gsplat adapter. Without a GPU, gsplat's Python front end runs on PyTorch replacements of its CUDA operations."""

import os
import subprocess
import sys

import pytest
import synthetic
import torch
from backend_checks import CASES, assert_ray_sums_match_reference, assert_tensors_close, render_and_backpropagate
from gsplat.cuda import _torch_impl as gsplat_torch

from stereosplat.render import cpu, gsplat_backend, numba_cuda, reference


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("backend", "device"), [(reference, "cpu"), (cpu, "cpu"), (numba_cuda, "cuda")])
def test_image_and_gradients_match_other_backends(backend, device, case):
    gaussians, camera = CASES[case]
    expected = render_and_backpropagate(backend, gaussians.to(device), camera)
    assert_tensors_close(render_and_backpropagate(gsplat_backend, gaussians.to("cuda"), camera), expected, 5e-3)


@pytest.mark.parametrize("device", synthetic.DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_ray_sums_match_reference(monkeypatch, case, device):
    if device == "cpu":
        monkeypatch.setattr(gsplat_backend, "render", reference.render)
    assert_ray_sums_match_reference(gsplat_backend, *CASES[case], device)


def test_adapter_passes_correct_arguments_to_gsplat(monkeypatch):
    gaussians, camera = CASES["off-centre principal point"]

    def project_gaussians(means, _covariances, quaternions, scales, *view, eps2d, near_plane, **_):
        covariances, _ = gsplat_torch._quat_scale_to_covar_preci(quaternions, scales)
        return gsplat_torch._fully_fused_projection(means, covariances, *view, eps2d=eps2d, near_plane=near_plane)

    def sort_by_depth(_means_2d, radii, depths, *_, **__):
        order = depths[0].argsort()
        return None, None, order[radii[0, order, 0] > 0]

    def rasterize_splats(means_2d, conics, colors, opacities, _width, _height, _tile_size, _offsets, order, **_):
        covariances = conics[0, order][:, [0, 1, 1, 2]].reshape(-1, 2, 2).inverse()
        splats = (means_2d[0, order], covariances, opacities[0, order], colors[0, order])
        return reference.composite_splats(*splats, camera)[None], None

    operations = {
        "fully_fused_projection": project_gaussians,
        "spherical_harmonics": lambda *arguments, masks: gsplat_torch._spherical_harmonics(*arguments),
        "isect_tiles": sort_by_depth,
        "isect_offset_encode": lambda _, *shape: torch.zeros(shape),
        "rasterize_to_pixels": rasterize_splats,
    }
    for name, operation in operations.items():
        monkeypatch.setattr(f"gsplat.rendering.{name}", operation)
    monkeypatch.setattr(gsplat_backend, "load_extension", lambda: None)
    actual = render_and_backpropagate(gsplat_backend, gaussians, camera)
    expected = render_and_backpropagate(cpu, gaussians, camera)
    assert actual["visible"][expected.pop("visible")].all()  # gsplat's PyTorch bounds ignore opacity
    assert_tensors_close(actual, expected, 3e-4)
    recolored = gsplat_backend.render(gaussians, camera, gaussians.means).image
    torch.testing.assert_close(recolored, reference.render(gaussians, camera, gaussians.means).image, atol=1e-4, rtol=0)


# Runs gsplat's own loader, with a slow mock of the compiler, in processes that are forked after the slow imports.
LOADER_SCRIPT = """
import multiprocessing, os, pathlib, sys, time, torch
from torch.utils import cpp_extension
from stereosplat.render import gsplat_backend

def compile_extension(name, *arguments, **_):
    directory = pathlib.Path(arguments[5])
    if not (directory / f"{name}.so").exists():
        (directory / "object.o").write_text(os.environ["TORCH_CUDA_ARCH_LIST"])
        time.sleep(1)
        (directory / "object.o").rename(directory / f"{name}.so")
        print("compiled")
    return (directory / f"{name}.so").read_text()

cpp_extension._jit_compile = compile_extension
cpp_extension._find_cuda_home = lambda: sys.argv[1]
import gsplat

def load_extension(major):
    torch.cuda.get_device_capability = lambda: (major, 0)
    barrier.wait()
    environment = dict(os.environ)
    gsplat_backend.load_extension()
    assert dict(os.environ) == environment
    pathlib.Path(sys.argv[1], f"{os.getpid()}.txt").write_text(sys.modules["gsplat.cuda._backend"]._C)

context = multiprocessing.get_context("fork")
barrier = context.Barrier(3)
processes = [context.Process(target=load_extension, args=[major]) for major in (9, 9, 8)]
for process in processes:
    process.start()
for process in processes:
    process.join()
print(*(pathlib.Path(sys.argv[1], f"{process.pid}.txt").read_text() for process in processes))
"""


def test_concurrent_processes_build_extension_once_per_architecture(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch()
    environment = os.environ | {"TORCH_EXTENSIONS_DIR": str(tmp_path / "builds")}
    command = [sys.executable, "-c", LOADER_SCRIPT, tmp_path]
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert output.split()[-3:] == ["9.0", "9.0", "8.0"]
    assert output.count("compiled") == 2
