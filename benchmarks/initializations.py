"""Held-out metrics of each initialization on the CPU. Training the runs that the store lacks takes hours.

The suite `sparse` is garden and bonsai at strides 8 and 16. `others` is lund, which was not used for tuning, and garden
at stride 4. STEREOSPLAT_TEST_DATA is the directory of the captures.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from stereosplat.pipeline.run import Run
from stereosplat.pipeline.scenes import open_scene
from stereosplat.pipeline.settings import Settings
from stereosplat.store import Store

DOWNSCALES = {"garden": 16, "bonsai": 8}
# For each suite: (scene, stride) pairs, then (initialization, steps) pairs.
SUITES = {
    "sparse": (
        [("garden", 8), ("garden", 16), ("bonsai", 8), ("bonsai", 16)],
        [("sfm", 7000), ("sfm+mvs", 7000), ("fused", 7000)],
    ),
    "others": ([("lund", 1), ("garden", 4)], [("sfm", 1000), ("fused", 1000)]),
}


def measure_runs(suite, metric_names, store):
    scenes, methods = SUITES[suite]
    for scene_name, stride in scenes:
        capture = Path(os.environ["STEREOSPLAT_TEST_DATA"], scene_name)
        for initialization, steps in methods:
            downscale = DOWNSCALES.get(scene_name)
            settings = Settings(stride=stride, downscale=downscale, steps=steps, device="cpu")
            run = Run(open_scene(capture, settings, store), initialization, settings, store, capture)
            counts = {"points": len(run.start.points), "gaussians": run.history["gaussians"].iloc[-1]}
            metrics = {name: np.mean(run.compute_metric(name)) for name in metric_names}
            yield {"scene": scene_name, "stride": stride, "initialization": initialization, **counts, **metrics}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--metrics", nargs="+", default=["psnr", "ssim", "lpips_vgg"])
    parser.add_argument("--store", type=Path, default=Path("data/store"))
    arguments = parser.parse_args()
    table = pd.DataFrame(measure_runs(arguments.suite, arguments.metrics, Store(arguments.store)))
    print(table.round(3).to_string(index=False))
    means = table.groupby("initialization", sort=False)[arguments.metrics].mean()
    print("\nMean difference from sfm", (means - means.loc["sfm"]).round(3).to_string(), sep="\n")
