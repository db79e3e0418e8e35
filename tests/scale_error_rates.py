"""Coverage and type I error rates in three-option studies, shared by the tests and benchmarks/intervals.py."""

from dataclasses import replace

import numpy as np
from scipy import optimize, stats
from scipy.special import expit

from stereosplat.stats.calibration import simulate_tests
from stereosplat.stats.hypotheses import list_hypotheses
from stereosplat.stats.intervals import SIGNIFICANCE_LEVEL
from stereosplat.stats.scaling import ScaleModel, estimate_scores, fit_scale
from stereosplat.stats.simulate import PAPER, Design, Truth


def build_null_design(truth, **settings):
    """Both conditions have the same parameters, so there is no interaction."""
    return Design(truths=dict.fromkeys(["stereo", "mono"], truth), options=("a", "b", "c"), **settings)


DESIGNS = {
    "7 scenes, 20 participants, the paper's stereo values": build_null_design(PAPER["stereo"]),
    "7 scenes, 20 participants, the paper's mono values": build_null_design(PAPER["mono"]),
    "5 scenes, 12 participants in both conditions": build_null_design(
        Truth(1, 0.8, 0.5), participants=12, scenes=5, views=2, within=True, correlation=0.5
    ),
    "6 scenes, 18 participants, one pair a view": build_null_design(
        Truth(1, 0.5, 0.5), participants=18, scenes=6, pairs="one", correlation=0.5
    ),
    "7 scenes that hardly vary": build_null_design(Truth(1, 0.2, 0.2)),
}


def compute_true_jods(design, condition):
    """Fit Thurstone's model to the population's win probabilities, without the package's code."""
    truth = design.truths[condition]
    z_scores = np.linspace(-8, 8, 801)
    logits = design.get_pair_logits(condition)[:, None] + np.hypot(truth.sd_scene, truth.sd_participant) * z_scores
    probabilities = np.average(expit(logits), axis=1, weights=stats.norm.pdf(z_scores))

    def compute_loss(jods):
        fitted = stats.norm.cdf(jods[design.pair_indices] @ [1, -1], scale=1.4826)
        return -(probabilities @ np.log(fitted) + (1 - probabilities) @ np.log(1 - fitted)) + jods.sum() ** 2

    return optimize.minimize(compute_loss, np.zeros(len(design.options))).x


def measure_scale_coverage(design, study_count, seed):
    """Return the coverage of the first condition's scores, and that of their differences."""
    design = design.select_condition("stereo")
    cells = design.build_cells()
    is_observed = cells["n"].to_numpy() > 0
    template = ScaleModel.from_cells(cells[is_observed])
    true_jods = compute_true_jods(design, "stereo")[[design.options.index(name) for name in template.scores["option"]]]
    hits = []
    for win_counts in design.simulate_win_counts(cells["n"].to_numpy(), study_count, seed):
        model = replace(template, win_counts=win_counts[is_observed])
        fit = fit_scale(model)
        cases = (None, true_jods), (model.pairs, true_jods[model.pairs] @ [1, -1])
        for pairs, expected in cases:
            estimates = estimate_scores(model, fit, pairs)
            hits.append(np.mean((estimates["low"] <= expected) & (expected <= estimates["high"])))
    return np.mean(hits[::2]), np.mean(hits[1::2])


def measure_pairwise_coverage(design, study_count, seed):
    """Return the coverage of the GLMM's intervals in the first condition. One that is not computed is a miss."""
    hypotheses = [hypothesis for hypothesis in list_hypotheses(design) if hypothesis.conditions == ("stereo",)]
    results = simulate_tests(design, hypotheses, study_count, seed)
    true_logits = results["test"].map({hypothesis.name: hypothesis.logit for hypothesis in hypotheses})
    return true_logits.between(results["low"], results["high"]).mean()


def measure_interaction_error_rate(design, study_count, seed):
    return (simulate_tests(design, list_hypotheses(design)[-1:], study_count, seed)["p"] < SIGNIFICANCE_LEVEL).mean()
