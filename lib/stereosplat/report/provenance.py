"""The commit, package versions and hardware that built a report."""

import functools
import importlib.metadata
import json
import platform
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import stereosplat
from stereosplat.grid.profile import Profile
from stereosplat.kernels.hardware import describe_device
from stereosplat.pipeline.settings import Settings

# The distributions that can change a reported number.
_DISTRIBUTION_NAMES = (
    "torch torchvision gsplat numba numpy scipy pandas pycolmap pillow scikit-image lpips pymer4 vggt isqoe"
)


def describe_provenance(profile: Profile) -> dict[str, str]:
    """Return the terms and values of each page's footer."""
    device = Settings(device=profile.parameters.get("settings", {}).get("device")).resolve_defaults().device
    return {
        "Profile": profile.name,
        **({"Capture": profile.capture_name} if profile.capture_name else {}),
        "Commit": get_commit(),
        "Versions": _format_versions(),
        "Hardware": describe_device(str(device)),
    }


@functools.cache
def get_commit() -> str:
    """Return the commit of the checkout that contains the package, or the one that pip installed it from."""
    checkout = Path(stereosplat.__file__).parents[2]
    if (checkout / ".git").exists() and (checkout / "lib/stereosplat").is_dir() and shutil.which("git"):
        command = ["git", "describe", "--always", "--exclude=*", "--abbrev=12", "--dirty=, with uncommitted changes"]
        if description := subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip():
            return description
    distribution = next(iter(importlib.metadata.distributions(name="stereosplat")), None)
    origin = json.loads((distribution and distribution.read_text("direct_url.json")) or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "")[:12] or "not installed from git"


@functools.cache
def _format_versions() -> str:
    versions = {"Python": platform.python_version(), "stereosplat": stereosplat.__version__}  # its metadata can lag
    for name in _DISTRIBUTION_NAMES.split():
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return ", ".join(f"{name} {version}" for name, version in versions.items())
