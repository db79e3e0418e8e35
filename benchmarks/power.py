"""The run time of `stereosplat power`, and the power that its answers reach when lme4 analyses simulated studies.

With --quick, lme4 refits only the models whose built-in fit has a p-value close enough to a threshold to matter.
"""

import argparse
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import yaml

from stereosplat.stats import laplace, lme4
from stereosplat.stats.calibration import compute_power
from stereosplat.stats.design_settings import DesignSettings
from stereosplat.stats.hypotheses import list_hypotheses
from stereosplat.stats.intervals import SIGNIFICANCE_LEVEL
from stereosplat.stats.model import compute_corrected_interval

ONE_CONDITION = {"conditions": ["stereo"], "sd_scene": 0.5, "sd_participant": 0.8}
# Each has its settings, and the size that is taken from the answer.
DESIGNS = {
    "two": ({**ONE_CONDITION, "scenes": 10, "views_per_scene": 2, "logit": 0.75}, "participants"),
    "three": ({**ONE_CONDITION, "scenes": 10, "options": ["a", "b", "c"], "logit": 1.5}, "participants"),
    "scenes": ({"conditions": ["stereo"], "participants": 12, "logit": 0.8}, "scenes"),
    "conditions": ({"tests": ["stereo against mono"]}, "scenes"),
}
THRESHOLD_RATIO = 1.3  # with --quick, lme4 refits a model whose p-value is within this ratio of a threshold


def run_command(settings):
    """Return power.csv, and the command's CPU time in seconds."""
    with TemporaryDirectory() as directory:
        Path(directory, "design.yml").write_text(yaml.safe_dump(settings))
        command = [sys.executable, "-c", "from stereosplat.cli import main; main()", "power", "design.yml"]
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
        return pd.read_csv(Path(directory, "power/power.csv")), cpu_seconds


def check_design(name, study_count, seed, is_quick):
    settings, varied = DESIGNS[name]
    tests, cpu_seconds = run_command(settings)
    limiting = tests.loc[tests[varied].idxmax()]
    design = replace(DesignSettings.from_dict(settings).build_design(), **{varied: int(limiting[varied])})
    hypotheses = list_hypotheses(design)
    [family_index] = [hypothesis.family for hypothesis in hypotheses if hypothesis.name == limiting["test"]]
    family = [hypothesis for hypothesis in hypotheses if hypothesis.family == family_index]

    def fit_quickly(model):
        fit = laplace.fit_model(model)
        ratio = compute_corrected_interval(model, fit)["p"] / SIGNIFICANCE_LEVEL
        return lme4.fit_model(model) if 1 / len(family) / THRESHOLD_RATIO < ratio < THRESHOLD_RATIO else fit

    table = compute_power(design, study_count, seed, family, fit_quickly if is_quick else lme4.fit_model)
    power = table.set_index("test").loc[limiting["test"]]
    print(
        f"{name}: {design.participants} participants and {design.scenes} scenes in {cpu_seconds:.1f} s of CPU. "
        f"{limiting['test']}: power {power['share']:.1%} [{power['low']:.1%}, {power['high']:.1%}] of {study_count}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", choices=list(DESIGNS), help="default: all")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument(
        "--seed", type=int, default=2027, help="the command uses 0 to 7, and was developed on 1 and 2026"
    )
    arguments = parser.parse_args()
    for name in arguments.designs or DESIGNS:
        check_design(name, arguments.studies, arguments.seed, arguments.quick)


if __name__ == "__main__":
    main()
