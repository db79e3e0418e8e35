"""Approximate power of a design's tests, in a time that does not depend on its size.

Instead of trials, it draws each test's estimate and mean squares from their normal and chi-square distributions, and
applies the analysis's small-sample and Holm corrections. The F factors are in the order of RANDOM_FACTORS.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtri, stdtr

from stereosplat.stats.hypotheses import INTERACTION, list_hypotheses
from stereosplat.stats.intervals import SIGNIFICANCE_LEVEL, apply_holm_correction, compute_satterthwaite_df
from stereosplat.stats.model import correct_variance
from stereosplat.stats.simulate import Design

_TOTAL_DRAW_COUNT = 36_000  # over all tests
_DRAW_COUNT_RANGE = 1000, 6000  # of each test
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_GRID_NODES = np.array(list(itertools.product(_NODES, repeat=2)))  # [Q, 2]
_GRID_WEIGHTS = np.outer(_WEIGHTS, _WEIGHTS).ravel()


@dataclass(frozen=True)
class _Quadrature:
    """One pair in C = 1 or 2 conditions, at Q nodes for the effects of one scene or one participant."""

    signs: np.ndarray  # [C] of the conditions in the tested contrast
    logits: np.ndarray  # [F, Q, C]
    probabilities: np.ndarray  # [F, Q, C], averaged over the other factor
    trial_variances: np.ndarray  # [F, Q, C] p (1 - p), averaged likewise

    @classmethod
    def from_design(cls, design: Design, conditions: Sequence[str], pair_index: int) -> _Quadrature:
        truths = [design.truths[condition] for condition in conditions]
        standard_deviations = np.array([[truth.sd_participant, truth.sd_scene] for truth in truths]).T[:, None]
        correlations = design.correlation * design.within, design.correlation
        z_scores = np.array([_GRID_NODES @ [[1, value], [0, np.sqrt(1 - value**2)]] for value in correlations])
        mean_logits = [design.get_pair_logits(condition)[pair_index] for condition in conditions]
        logits = mean_logits + standard_deviations * z_scores[..., : len(conditions)]
        probabilities = expit(logits[..., None] + standard_deviations[::-1, ..., None] * _NODES)
        trial_variances = np.maximum(probabilities * (1 - probabilities) @ _WEIGHTS, 1e-12)
        return cls(np.array([1, -1][: len(conditions)]), logits, probabilities @ _WEIGHTS, trial_variances)

    def compute_glmm_moments(self, level_counts: np.ndarray, trial_count: float) -> np.ndarray:
        """Return the estimate's mean, then its variance components: of each factor, and of the trials."""
        effects = self.logits @ self.signs
        level_variances = _compute_variance(effects)
        # A level near the ceiling has an imprecise logit, and so less weight.
        sampling_variances = (1 / self.trial_variances).sum(axis=-1) * level_counts[:, None] / trial_count
        weights = _GRID_WEIGHTS / (level_variances[:, None] + sampling_variances)
        residuals = (1 / weights.sum(axis=1) - level_variances) / level_counts
        pooled_residual = (1 / (_GRID_WEIGHTS @ self.trial_variances[0])).sum() / trial_count
        residual = max(residuals.sum() - pooled_residual, residuals.max())
        mean = _GRID_WEIGHTS @ effects[0]
        if len(self.signs) == 2:
            # The model treats a scene's difference as independent of its mean logit. If the conditions' standard
            # deviations differ it is not, and the estimate leans towards the scenes with the most weight.
            totals = (self.logits[1] - _GRID_WEIGHTS @ self.logits[1]).sum(axis=-1)
            explained = totals * (_GRID_WEIGHTS @ (totals * effects[1])) / (_GRID_WEIGHTS @ totals**2 + 1e-12)
            bias = np.average(explained, weights=weights[1])
            level_variances[1] += np.average((explained - bias) ** 2, weights=weights[1]) - _GRID_WEIGHTS @ explained**2
            mean += bias
        return np.array([mean, *(level_variances.clip(0) / level_counts), residual])

    def compute_scale_moments(self, level_counts: np.ndarray, trial_count: float) -> np.ndarray:
        """Like `compute_glmm_moments`, for the probits of the pooled counts."""
        probits = ndtri((_GRID_WEIGHTS @ self.probabilities[0]).clip(1e-9, 1 - 1e-9))
        slopes = self.signs * np.sqrt(2 * np.pi) * np.exp(probits**2 / 2)
        residual = _GRID_WEIGHTS @ self.trial_variances[0] @ slopes**2 / trial_count
        return np.array(
            [probits @ self.signs, *_compute_variance(self.probabilities @ slopes) / level_counts, residual]
        )


def build_power_function(design: Design) -> Callable[[int, int], pd.Series]:
    """Return a function from a participant count and a scene count to the power of each test, by name.

    Its random draws are the same in every call, so that power is a smooth function of both.
    """
    hypotheses = [hypothesis for hypothesis in list_hypotheses(design) if hypothesis.pair_index is not None]
    pair_indices = [hypothesis.pair_index or 0 for hypothesis in hypotheses]
    families = np.array([hypothesis.family for hypothesis in hypotheses])
    quadratures = [_Quadrature.from_design(design, h.conditions, index) for h, index in zip(hypotheses, pair_indices)]
    interaction_quadratures = [
        _Quadrature.from_design(design, conditions, index)
        for conditions in itertools.combinations(design.truths, 2)
        for index in range(len(design.pair_indices))
        if len(design.options) > 2
    ]

    # A Latin hypercube of D draws for each of the H tests. Pairs that share an option have correlated random effects.
    draw_count = int(np.clip(_TOTAL_DRAW_COUNT // len(hypotheses), *_DRAW_COUNT_RANGE))
    quantiles = (np.arange(draw_count) + 0.5) / draw_count
    rng = np.random.default_rng(0)

    def draw_ranks(count: int) -> np.ndarray:
        return rng.permuted(np.tile(np.arange(draw_count)[:, None], count), axis=0)

    option_normals = ndtri(quantiles)[draw_ranks(len(design.options) - 1)]
    effect_normals = option_normals @ design.pair_loadings[pair_indices].T
    trial_normals = ndtri(quantiles)[draw_ranks(len(hypotheses))]
    mean_square_ranks = np.stack([draw_ranks(len(hypotheses)) for _ in range(2)], axis=-1)
    has_two_groups = np.array([len(hypothesis.conditions) == 2 and not design.within for hypothesis in hypotheses])

    @functools.cache
    def compute_variance_ratios(degrees_of_freedom: int) -> np.ndarray:
        return stats.chi2.ppf(quantiles, degrees_of_freedom) / degrees_of_freedom

    def compute_power(participant_count: int, scene_count: int) -> pd.Series:
        level_counts = np.array([participant_count, scene_count])
        factor_dfs = level_counts - 1
        trial_count = participant_count * scene_count * design.trials_per_pair
        moments = np.array([quadrature.compute_glmm_moments(level_counts, trial_count) for quadrature in quadratures])
        means, components, residuals = moments[:, 0], moments[:, 1:3], moments[:, 3]
        estimates = means + np.sqrt(components.sum(axis=1)) * effect_normals + np.sqrt(residuals) * trial_normals

        sample_dfs = factor_dfs, factor_dfs * [2, 1]  # of one group of participants, and of two
        ratios = np.array([[compute_variance_ratios(df) for df in dfs] for dfs in sample_dfs])
        ratios = ratios[has_two_groups[:, None].astype(int), [0, 1], mean_square_ranks]
        unbiased = np.maximum((components + residuals[:, None]) * ratios, residuals[:, None])
        # Maximum likelihood loses one degree of freedom, which the factors share in proportion to their mean squares.
        shares = unbiased / (unbiased.sum(axis=-1) - residuals)[..., None]
        mean_squares = np.maximum(unbiased * factor_dfs / (factor_dfs + shares), residuals[:, None])
        variances, dfs = correct_variance(mean_squares.sum(axis=-1) - residuals, mean_squares, factor_dfs)
        p_values = 2 * stdtr(dfs, -abs(estimates) / np.sqrt(variances))
        for family in np.unique(families):
            p_values[:, families == family] = apply_holm_correction(p_values[:, families == family])
        power = pd.Series((p_values < SIGNIFICANCE_LEVEL).mean(axis=0), [hypothesis.name for hypothesis in hypotheses])
        if interaction_quadratures:
            moments = np.array(
                [item.compute_scale_moments(level_counts, trial_count) for item in interaction_quadratures]
            )
            power[INTERACTION] = _compute_interaction_power(design, moments, factor_dfs)
        return power

    return compute_power


def _compute_interaction_power(design: Design, moments: np.ndarray, factor_dfs: np.ndarray) -> float:
    """Return the power of a noncentral F test, from the `moments` of every pair's difference between conditions."""
    components = moments[:, 1:3].mean(axis=0)
    residual = moments[:, 3].mean() * 2 / len(design.options)  # the scale also compares a pair through the others
    variance = components.sum() + residual
    df_numerator = (len(design.options) - 1) * (len(design.truths) - 1)
    df_denominator = df_numerator * compute_satterthwaite_df(variance, components + residual, factor_dfs)
    noncentrality = df_numerator * np.mean(moments[:, 0] ** 2) / variance
    critical_value = stats.f.isf(SIGNIFICANCE_LEVEL, df_numerator, df_denominator)
    return stats.ncf.sf(critical_value, df_numerator, df_denominator, max(noncentrality, 1e-9))


def _compute_variance(values: np.ndarray) -> np.ndarray:
    """Return the variance [F] of `values` [F, Q] over the quadrature nodes."""
    return (values - (values @ _GRID_WEIGHTS)[:, None]) ** 2 @ _GRID_WEIGHTS
