"""Coverage of the confidence intervals, and type I error rates in balanced and unbalanced designs.

Every fit is lme4's, which takes hours. With --quick, and always for `options`, the package's own Laplace fit is used.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from stereosplat.stats import calibration, laplace, lme4
from stereosplat.stats.intervals import SIGNIFICANCE_LEVEL, compute_wilson_interval
from stereosplat.stats.model import compute_corrected_interval, compute_wald_interval
from stereosplat.stats.simulate import Design

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import scale_error_rates
from unbalanced_designs import BETWEEN, DESIGNS, UNCORRELATED, simulate_p_values


def measure_coverage(study_count, seed, estimator):
    methods = {
        **calibration.METHODS,
        "Wald": (estimator, compute_wald_interval),
        calibration.DEFAULT: (estimator, compute_corrected_interval),
    }
    table = calibration.coverage(Design(), 2 * study_count, seed, methods)
    print(table[["condition", "method", "studies", "share", "low", "high", "width"]].round(4).to_string(index=False))


def measure_balanced_error_rates(study_count, seed, estimator):
    designs = {
        "between participants": BETWEEN,
        "between participants, uncorrelated scene effects": UNCORRELATED,
        "within participants": replace(BETWEEN, within=True),
    }
    for name, design in designs.items():
        p_values = calibration.compute_p_values(design.simulate_models(study_count, seed), estimator)
        rate = (p_values < SIGNIFICANCE_LEVEL).mean()
        print(f"No true difference, {name}: rejected in {rate:.1%} of {study_count}", flush=True)


def measure_unbalanced_error_rates(study_count, seed, estimator):
    for name in DESIGNS:
        is_rejected = simulate_p_values(name, study_count, seed, estimator).dropna() < SIGNIFICANCE_LEVEL
        low, high = compute_wilson_interval(is_rejected.sum(), len(is_rejected))
        print(f"{name}: {is_rejected.mean():.1%} [{low:.1%}, {high:.1%}] of {len(is_rejected)} computed", flush=True)


def measure_three_option_rates(study_count, seed, _estimator):
    print("Coverage of scores in JOD, of their differences and of the GLMM's pairs; rejections of a null interaction")
    for name, design in scale_error_rates.DESIGNS.items():
        rates = [
            *scale_error_rates.measure_scale_coverage(design, study_count, seed),
            scale_error_rates.measure_pairwise_coverage(design, study_count, seed),
            scale_error_rates.measure_interaction_error_rate(design, study_count, seed),
        ]
        print(f"{name}: {', '.join(f'{rate:.1%}' for rate in rates)}", flush=True)


MEASUREMENTS = {
    "coverage": measure_coverage,
    "balanced": measure_balanced_error_rates,
    "unbalanced": measure_unbalanced_error_rates,
    "options": measure_three_option_rates,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="*", choices=list(MEASUREMENTS), help="default: all")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--studies", type=int, default=1000, help="for each test; coverage takes twice as many")
    parser.add_argument("--seed", type=int, default=2026, help="the method was chosen on seed 1")
    arguments = parser.parse_args()
    estimator = laplace.fit_model if arguments.quick else lme4.fit_model
    for name in arguments.measurements or MEASUREMENTS:
        MEASUREMENTS[name](arguments.studies, arguments.seed, estimator)


if __name__ == "__main__":
    main()
