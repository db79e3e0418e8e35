"""Invalidation of numba's disk cache by edits outside the kernel's own file."""

import importlib
import subprocess
import sys

import stereosplat
from stereosplat.kernels.jit import compute_source_checksum
from stereosplat.kernels.vec3 import dot

SCRIPT = """
import pathlib, stereosplat
stereosplat.__path__.append(str(pathlib.Path(__file__).parent))
from stereosplat.kernels.jit import kernel
from stereosplat.helper_dependency import get_weight
from stereosplat.constant_dependency import WEIGHT

@kernel
def get_result():
    return get_weight(), WEIGHT

print(*get_result(), sum(get_result.stats.cache_hits.values()))
"""
HELPER_SOURCE = "from stereosplat.kernels.jit import helper\n@helper\ndef get_weight():\n    return {}\n"


def test_cached_kernel_is_reused_until_an_imported_helper_or_constant_changes(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(SCRIPT)

    def run_script(helper_weight, constant_weight):
        (tmp_path / "helper_dependency.py").write_text(HELPER_SOURCE.format(helper_weight))
        (tmp_path / "constant_dependency.py").write_text(f"WEIGHT = {constant_weight}")
        return subprocess.check_output([sys.executable, "-B", script_path], text=True).strip()

    assert run_script(0.2, 0.2) == "0.2 0.2 0"
    assert run_script(0.2, 0.2) == "0.2 0.2 1"
    assert run_script(0.2000001, 0.2) == "0.2000001 0.2 0"
    assert run_script(0.2000001, 0.2000001) == "0.2000001 0.2000001 0"


def test_checksum_covers_only_the_submodules_that_a_package_imports(tmp_path, monkeypatch):
    directory = tmp_path / "checksum_example"
    directory.mkdir()
    (directory / "__init__.py").write_text("from stereosplat.checksum_example import used")
    for name in ("used", "unused"):
        (directory / f"{name}.py").write_text("WEIGHT = 1")
    monkeypatch.setattr(stereosplat, "__path__", [*stereosplat.__path__, str(tmp_path)])
    package = importlib.import_module("stereosplat.checksum_example")
    compute_uncached_checksum = compute_source_checksum.__wrapped__

    expected = compute_uncached_checksum(package.__name__)
    importlib.import_module("stereosplat.checksum_example.unused")
    assert compute_uncached_checksum(package.__name__) == expected
    package.used.WEIGHT = 2
    assert compute_uncached_checksum(package.__name__) != expected


def test_helper_can_be_called_from_python():
    assert dot((1.0, 2.0, 3.0), (4.0, 5.0, 6.0)) == 32
