"""Coverage and power of the analysis, estimated over simulated studies.

In the results, `share` is the fraction of `studies` that are `hits`, and `low` and `high` are its Wilson interval.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from stereosplat.errors import NotComputed
from stereosplat.stats import glmm, laplace, variational
from stereosplat.stats.agreement import load_published_counts
from stereosplat.stats.hypotheses import Hypothesis, list_hypotheses
from stereosplat.stats.intervals import SIGNIFICANCE_LEVEL, apply_holm_correction, compute_wilson_interval
from stereosplat.stats.model import (
    Estimator,
    MixedModel,
    ModelFit,
    compute_corrected_interval,
    compute_wald_interval,
    fit_reliably,
)
from stereosplat.stats.scaling import ScaleModel, compute_interaction, fit_scale
from stereosplat.stats.simulate import PAPER, Design

IntervalMethods = Mapping[str, tuple[Estimator, Callable[[MixedModel, ModelFit], dict[str, float]]]]

# The paper's section 5.4: each estimate and its 95% confidence bounds.
_PUBLISHED_ODDS_RATIOS = {"stereo": (4.54, 3.68, 5.61), "mono": (1.94, 1.59, 2.36)}
DEFAULT = "corrected t (our default)"
METHODS: IntervalMethods = {
    "variational Bayes": (variational.fit_model, compute_wald_interval),
    "Wald": (laplace.fit_model, compute_wald_interval),
    DEFAULT: (laplace.fit_model, compute_corrected_interval),
}


def compute_intervals(models: Iterable[MixedModel], methods: IntervalMethods = METHODS) -> pd.DataFrame:
    """Return a row for each model and method. It is NaN under separation, or with effectively one level."""
    estimators = {estimator for estimator, _ in methods.values()}
    rows = []
    for model in models:
        fits = {} if model.is_separated else {estimator: estimator(model) for estimator in estimators}
        for name, (estimator, compute_interval) in methods.items():
            row: dict[str, str | float] = {"method": name}
            if fit := fits.get(estimator):
                with suppress(NotComputed):
                    row |= {"logit": fit.logit, **compute_interval(model, fit)}
            rows.append(row)
    return pd.DataFrame(rows, columns=["method", "logit", "low", "high", "p"])


def compute_p_values(models: Iterable[MixedModel], estimator: Estimator = laplace.fit_model) -> pd.Series:
    """Return the default test's p-value for each model, or NaN where it is not computed."""
    return compute_intervals(models, {DEFAULT: (estimator, compute_corrected_interval)})["p"].astype(float)


def build_published_cells() -> pd.DataFrame:
    """Return the counts of the paper's Table 2 as the table `cells` of `glmm`.

    The paper has no counts by participant, so each scene's wins are distributed evenly over participants.
    """
    design = Design()
    win_counts = []
    for _, scenes in load_published_counts().groupby("condition", sort=False):
        participant_indices = np.arange(scenes["preferred"].sum()) % design.participants
        scene_indices = np.repeat(np.arange(len(scenes)), scenes["preferred"])
        cell_indices = scene_indices * design.participants + participant_indices
        win_counts.append(np.bincount(cell_indices, minlength=design.scenes * design.participants))
    return design.build_cells().assign(preferred=np.concatenate(win_counts))


def compare_published_conditions() -> pd.DataFrame:
    """Test stereo against mono on the counts of Table 2, as `glmm.compare_conditions` does.

    The synthetic participants do not vary, so the variance of the paper's real ones is added to the fit.
    """

    def fit_with_participant_variance(model: MixedModel) -> ModelFit:
        fit = laplace.fit_model(model)
        samples = [sample for sample in model.samples if sample.factor == "participant"]
        standard_deviations = {sample.term_name: PAPER[sample.condition].sd_participant for sample in samples}
        variance = fit.standard_error**2 + sum(sd**2 for sd in standard_deviations.values()) / Design.participants
        return ModelFit(fit.logit, np.sqrt(variance), fit.standard_deviations | standard_deviations)

    return glmm.compare_conditions(build_published_cells(), "union", fit_with_participant_variance)


def published_intervals() -> pd.DataFrame:
    """Return the paper's intervals, and each method's on the counts of its Table 2."""
    tables = []
    for condition, cells in build_published_cells().groupby("condition", sort=False):
        computed = compute_intervals([MixedModel.from_cells(cells)])
        published_row = ["as published", *np.log(_PUBLISHED_ODDS_RATIOS[condition])]
        published = pd.DataFrame([published_row], columns=["method", "logit", "low", "high"])
        tables.append(pd.concat([published, computed]).assign(condition=condition))
    table = pd.concat(tables, ignore_index=True)
    table[["odds_ratio", "odds_ratio_low", "odds_ratio_high"]] = np.exp(table[["logit", "low", "high"]])
    return table


def coverage(design: Design, studies: int, seed: int = 0, methods: IntervalMethods = METHODS) -> pd.DataFrame:
    """Return how often each method's interval contains each condition's true logit, and its median `width`."""
    tables = []
    for condition in design.truths:
        true_logit = design.get_pair_logits(condition)[0]
        intervals = compute_intervals(design.select_condition(condition).simulate_models(studies, seed), methods)
        intervals["hit"] = (intervals["low"] <= true_logit) & (true_logit <= intervals["high"])
        intervals["width"] = intervals["high"] - intervals["low"]
        table = intervals.groupby("method", sort=False).agg(hits=("hit", "sum"), width=("width", "median"))
        tables.append(table.reset_index().assign(condition=condition))
    return _add_hit_rates(pd.concat(tables, ignore_index=True), studies)


def simulate_tests(
    design: Design,
    hypotheses: Sequence[Hypothesis],
    studies: int,
    seed: int = 0,
    estimator: Estimator = laplace.fit_model,
) -> pd.DataFrame:
    """Test `hypotheses` in each simulated study, as `analyse` would. They must comprise whole families.

    Returns:
        A row for each `study` and `test`, with `low`, `high`, `p` and `p_holm`. They are NaN if not computed.
    """
    cells = design.build_cells()
    row_indices = []
    models: list[MixedModel | ScaleModel] = []
    for hypothesis in hypotheses:
        rows = cells[cells["condition"].isin(hypothesis.conditions) & (cells["n"] > 0)]
        if hypothesis.pair_index is not None:
            rows = rows[rows["pair"] == hypothesis.pair_index]
        row_indices.append(rows.index.to_numpy())
        models.append(ScaleModel.from_cells(rows) if hypothesis.pair_index is None else MixedModel.from_cells(rows))
    results = []
    for study, win_counts in enumerate(design.simulate_win_counts(cells["n"].to_numpy(), studies, seed)):
        for hypothesis, template, indices in zip(hypotheses, models, row_indices):
            model = replace(template, win_counts=win_counts[indices])
            results.append({"study": study, "test": hypothesis.name, "family": hypothesis.family})
            with suppress(NotComputed):
                if isinstance(model, ScaleModel):
                    results[-1] |= compute_interaction(model, fit_scale(model))
                else:
                    results[-1] |= compute_corrected_interval(model, fit_reliably(model, estimator))
    table = pd.DataFrame(results, columns=["study", "test", "family", "low", "high", "p"]).astype({"p": float})
    return table.assign(p_holm=table.groupby(["study", "family"])["p"].transform(apply_holm_correction))


def compute_power(
    design: Design,
    studies: int,
    seed: int = 0,
    hypotheses: Sequence[Hypothesis] = (),
    estimator: Estimator = laplace.fit_model,
) -> pd.DataFrame:
    """Return the power of each of `hypotheses`, by default of all the design's, after Holm's correction."""
    results = simulate_tests(design, hypotheses or list_hypotheses(design), studies, seed, estimator)
    rejection_counts = (results["p_holm"] < SIGNIFICANCE_LEVEL).groupby(results["test"], sort=False).sum()
    return _add_hit_rates(rejection_counts.reset_index(name="hits"), studies)


def power_curves(design: Design, sizes: Mapping[str, Iterable[int]], studies: int) -> pd.DataFrame:
    """Return the power as one size is varied at a time.

    Args:
        design: The base design.
        sizes: The values to try for any of "participants", "scenes" and "views".
        studies: The number of simulated studies for each value.
    """
    base_power = compute_power(design, studies)
    tables = []
    for name, values in sizes.items():
        for size in values:
            varied_design = replace(design, **{name: size})  # type: ignore[arg-type]
            power = base_power if varied_design == design else compute_power(varied_design, studies)
            tables.append(power.assign(varied=name, size=size))
    return pd.concat(tables, ignore_index=True)


def _add_hit_rates(table: pd.DataFrame, study_count: int) -> pd.DataFrame:
    low, high = compute_wilson_interval(table["hits"], study_count)
    return table.assign(studies=study_count, share=table["hits"] / study_count, low=low, high=high)
