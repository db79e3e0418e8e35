"""Held-out metrics of the vr recipe, its ablations and the paper's recipe. docs/recipe.md lists the commands.

Each CAPTURE is a capture, a prepared scene or a demo. The disparity error is measured against the capture's reference
geometry; for a prepared scene, against that of the capture of the same name in STEREOSPLAT_TEST_DATA, if any.
"""

import argparse
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stereosplat.binocular.disparity_error import compute_disparity_error
from stereosplat.errors import NotComputed
from stereosplat.pipeline.reference import find_reference_source, read_scene_reference
from stereosplat.pipeline.run import Run
from stereosplat.pipeline.scenes import open_scene
from stereosplat.pipeline.settings import RECIPES, VR_RECIPE, Settings
from stereosplat.store import Store

PAPER_POINTS = "vr with the paper's fusion"
ABLATIONS = {  # the fields of `VrConfig` that each replaces
    PAPER_POINTS: {},
    "vr without surfels": {"initial_opacity": 0.1, "initial_scale_factor": 1.0, "initial_thickness": 1.0},
    "vr with surfels at unmeasured points": {"unmeasured_as_spheres": False},
    "vr without shifted images": {"max_shifted_views": 0},
    "vr without opacity decay": {"opacity_decay": 0.0},
    "vr without the depth loss": {"depth_weight": 0.0},
    "vr without densification": {"densify_until_fraction": 0.0},
    "vr without colours for unseen Gaussians": {"color_unseen": False},
    "vr with SSIM weight 0.2": {"ssim_weight": 0.2},
}


def create_run(capture, variant, settings, store):
    scene = open_scene(capture, settings, store)
    run = Run(scene, "fused", replace(settings, recipe=variant if variant in RECIPES else VR_RECIPE), store)
    run.train_config = replace(run.train_config, **ABLATIONS.get(variant, {}))
    if variant == PAPER_POINTS:
        run.start = Run(scene, "fused", settings, store).start
    return run


def measure_disparity_error(run, capture):
    """Return the mean over the test views in arcminutes, or NaN without reference geometry."""
    original = Path(os.environ.get("STEREOSPLAT_TEST_DATA", ""), Path(capture).name)
    with suppress(NotComputed):
        source = find_reference_source(original if original.is_dir() else capture, run.store)
        reference = read_scene_reference(source, run.scene, run.device)
        scale = run.scene.scale.metres_per_unit, run.settings.ipd_m
        errors = [
            compute_disparity_error(run.gaussians, view.camera, *scale, reference.get_depth(view.name, view.camera))
            for view in run.test_views
        ]
        return pd.Series(errors).mean()
    return np.nan


def measure_run(capture, variant, settings, store):
    run = create_run(capture, variant, settings, store)
    width, height = run.test_views[0].camera.size
    return {
        "scene": Path(capture).name,
        "training_views": len(run.train_views),
        "width": width,
        "height": height,
        "steps": run.settings.steps,
        "max_gaussians": run.train_config.max_gaussians,
        "device": run.device,
        "variant": variant,
        "gaussians": run.gaussian_count,
        **{name: np.mean(run.compute_metric(name)) for name in ("psnr", "ssim", "lpips_vgg")},
        "disparity_error_arcmin": measure_disparity_error(run, capture),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captures", nargs="+", metavar="CAPTURE")
    parser.add_argument("--out", type=Path, required=True, help="the CSV file, which is rewritten after each run")
    parser.add_argument("--variants", nargs="+", choices=[*RECIPES, *ABLATIONS], default=[*RECIPES, *ABLATIONS])
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--split", default="stride")
    parser.add_argument("--downscale", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--store", type=Path, default=Path("data/store"))
    arguments = parser.parse_args()
    settings = Settings(arguments.stride, arguments.downscale, arguments.steps, split=arguments.split)
    rows = []
    for capture in arguments.captures:
        for variant in arguments.variants:
            rows.append(measure_run(capture, variant, settings, Store(arguments.store)))
            table = pd.DataFrame(rows).round(4)
            table.to_csv(arguments.out, index=False)
            print(*table.iloc[-1], flush=True)


if __name__ == "__main__":
    main()
