"""Measure `stereosplat export` on a run directory: size and loss of PSNR by budget, and time for a large model.

The large model is jittered copies of the run's. Its time is that of the whole command in a new process, after a
warm-up that compiles the kernels.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from stereosplat import run_directory
from stereosplat.export.model_file import QUEST_BUDGET, ExportConfig, ExportedModel
from stereosplat.export.source import LoadedModel, ModelSource

PAPER_GARDEN_COUNT = 1_700_000  # after 30,000 steps


def print_quality_table(model):
    proportional_budget = round(len(model.gaussians) * QUEST_BUDGET / PAPER_GARDEN_COUNT)
    cases = [(".spz", budget, 3) for budget in (None, QUEST_BUDGET, proportional_budget)]
    cases += [(".spz", QUEST_BUDGET, 1), (".spz", QUEST_BUDGET, 0), (".ply", QUEST_BUDGET, 3)]
    print("| Format | Gaussians | SH degree | MB | PSNR, dB | Lost, dB | Against the original, dB |")
    print("|---" * 7 + "|")
    for suffix, budget, sh_degree in cases:
        exported = ExportedModel.from_model(model, suffix, ExportConfig(budget, sh_degree))
        quality = exported.measure_quality()
        cells = [suffix, f"{exported.gaussian_count:,}", exported.sh_degree, f"{len(exported.data) / 1e6:.1f}"]
        if quality.decoded_db is None:
            cells += ["", ""]
        else:
            cells += [f"{quality.decoded_db:.2f}", f"{quality.original_db - quality.decoded_db:z.2f}"]
        print("|", " | ".join(map(str, [*cells, f"{quality.fidelity_db:.1f}"])), "|", flush=True)


def write_large_run(model, count, directory):
    base = model.gaussians.to("cpu")
    copies = base[torch.arange(count) * len(base) // count]
    jitter = torch.randn(count, 3, generator=torch.manual_seed(0)) * copies.log_scales.exp().amin(dim=1, keepdim=True)
    log_scales = copies.log_scales + min(0, np.log(len(base) / count) / 2)  # keeps the total area
    ignore = shutil.ignore_patterns("store", run_directory.MODEL_FILE, *run_directory.VIEW_SUFFIXES)
    shutil.copytree(model.source.run_directory, directory, ignore=ignore)
    replace(copies, means=copies.means + jitter, log_scales=log_scales).save_ply(directory / run_directory.MODEL_FILE)


def print_export_time(directory, device):
    script = "import sys; from stereosplat.cli import main; sys.exit(main())"
    arguments = ["export", directory, "--out", directory / "model.spz", "--device", device]
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    wall_s = time.perf_counter() - start_time
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{wall_s:.1f} s of wall time, and {usage.ru_utime + usage.ru_stime:.1f} s of CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--large-count", type=int, default=2_000_000)
    parser.add_argument("--only", choices=["quality", "time"])
    arguments = parser.parse_args()
    model = LoadedModel.from_source(ModelSource.from_path(arguments.run_directory), arguments.device)
    if arguments.only != "time":
        print_quality_table(model)
    if arguments.only != "quality":
        small_model = replace(model, gaussians=model.gaussians[:1000])
        ExportedModel.from_model(small_model, ".spz", ExportConfig(500)).measure_quality()  # the warm-up
        with tempfile.TemporaryDirectory() as directory:
            write_large_run(model, arguments.large_count, Path(directory, "run"))
            print_export_time(Path(directory, "run"), arguments.device)


if __name__ == "__main__":
    main()
