"""Scores of three or more options on one scale, and the test of option by condition.

Scores are fitted to the counts pooled over scenes and participants, as by pwcmp. Their covariance is a sandwich
estimate clustered by scene and by participant (Cameron, Gelbach and Miller 2011). `cells` is as in `glmm`.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.linalg import helmert
from scipy.sparse.csgraph import connected_components

from stereosplat.errors import InputError, NotComputed
from stereosplat.stats.intervals import apply_holm_correction, compute_satterthwaite_df, compute_t_test
from stereosplat.stats.model import MIN_EFFECTIVE_LEVEL_COUNT, RANDOM_FACTORS
from stereosplat.stats.regression import PRIOR_SD, Link, evaluate_jod_link, evaluate_logit_link, fit_binomial

MAX_OPTIONS = 500
_MAX_SCORE_COUNT = 1000  # of all conditions in one test. Its covariance matrices are dense
_MIN_VARIANCE_FRACTION = 0.25  # of the binomial variance. A few clusters can agree exactly by chance
_ASYMPTOTIC_DF = 1e9  # finite, for the F distribution
_JOD_COLUMNS = ["jod", "jod_se", "jod_low", "jod_high"]
_SCALE_COLUMNS = ["condition", "group", "option", "logit", "se", "low", "high", "one_sided", *_JOD_COLUMNS]
_INTERACTION_COLUMNS = ["conditions", "options", "f", "df_numerator", "df_denominator", "p", "p_holm", "not_computed"]


@dataclass(frozen=True)
class ScaleModel:
    """N cells of P pairs of K scores. Each condition has its own score of each option."""

    scores: pd.DataFrame  # [K] `condition`, `option`, and `group`: the connected component of the comparison graph
    pairs: np.ndarray  # [P, 2] score indices of the option and the comparator
    pair_indices: np.ndarray  # [N]
    levels: dict[str, np.ndarray]  # [N] level indices, by factor
    effective_counts: dict[str, np.ndarray]  # [K] Kish's level counts, by each factor that has several levels
    trial_counts: np.ndarray  # [N]
    win_counts: np.ndarray  # [N]

    @classmethod
    def from_cells(cls, cells: pd.DataFrame) -> ScaleModel:
        sides = pd.concat([cells, cells.assign(option=cells["comparator"])]).groupby(
            ["condition", "option"], sort=False
        )
        score_indices = sides.ngroup().to_numpy()
        pairs, pair_indices = np.unique(score_indices.reshape(2, -1).T, axis=0, return_inverse=True)
        scores = sides.size().index.to_frame(index=False)
        if (option_count := scores["option"].nunique()) > MAX_OPTIONS:
            raise InputError(
                f"The responses have {option_count:,} options, and the limit is {MAX_OPTIONS}. "
                "option_a and option_b must name methods, not images."
            )
        scores["group"] = _label_components(pairs, len(scores), "weak")
        trial_counts = cells["n"].to_numpy(float)
        levels = {factor: pd.factorize(cells[factor])[0] for factor in RANDOM_FACTORS}
        effective_counts = {}
        for factor, indices in levels.items():
            if indices.max() > 0:
                counts = sparse.csr_array((np.tile(trial_counts, 2), (score_indices, np.tile(indices, 2))))
                effective_counts[factor] = counts.sum(axis=1) ** 2 / (counts**2).sum(axis=1)
        win_counts = cells["preferred"].to_numpy(float)
        return cls(scores, pairs, pair_indices, levels, effective_counts, trial_counts, win_counts)


@dataclass(frozen=True)
class ScaleFit:
    """The K scores of a ScaleModel, with mean zero in each group, and their covariance matrices [K, K]."""

    scores: np.ndarray
    is_one_sided: np.ndarray  # [K] in a group in which some options never lost to the others
    binomial_covariance: np.ndarray  # if all trials were independent
    residual_covariance: np.ndarray  # from the trials within a scene. Each clustered covariance includes it
    clustered_covariances: dict[str, np.ndarray]  # by factor


def fit_scale(model: ScaleModel, link: Link = evaluate_jod_link) -> ScaleFit:
    """Fit Thurstone's case V or, with the logit link, the Bradley-Terry model."""
    one_hot = sparse.eye_array(len(model.scores), format="csr")
    design = one_hot[model.pairs[:, 0]] - one_hot[model.pairs[:, 1]]
    win_counts = np.bincount(model.pair_indices, model.win_counts)
    trial_counts = np.bincount(model.pair_indices, model.trial_counts)
    scores, information = fit_binomial(design, win_counts, trial_counts, link)
    inverse_information = np.linalg.inv(information)
    probabilities, residual_weights = link(design @ scores)

    def compute_sandwich(gradients: sparse.csr_array) -> np.ndarray:
        return inverse_information @ (gradients.T @ gradients).toarray() @ inverse_information

    def sum_by_level_and_pair(values: np.ndarray, factor: str) -> sparse.csr_array:
        return sparse.csr_array((values, (model.levels[factor], model.pair_indices)))

    weighted_design = sparse.diags_array(residual_weights) @ design
    residuals = model.win_counts - model.trial_counts * probabilities[model.pair_indices]
    clustered_covariances = {}
    for factor, counts in model.effective_counts.items():
        corrections = np.sqrt(counts / np.maximum(counts - 1, MIN_EFFECTIVE_LEVEL_COUNT - 1))
        gradients = sum_by_level_and_pair(residuals, factor) @ weighted_design
        clustered_covariances[factor] = compute_sandwich(gradients) * np.outer(corrections, corrections)

    # The unbiased binomial variance of each scene's win count, or the pooled one where it has a single trial.
    scene_trials = sum_by_level_and_pair(model.trial_counts, "scene").toarray()
    scene_wins = sum_by_level_and_pair(model.win_counts, "scene").toarray()
    variances = scene_wins * (scene_trials - scene_wins) / np.maximum(scene_trials - 1, 1)
    variances += (scene_trials == 1) * probabilities * (1 - probabilities)
    residual_covariance = compute_sandwich(sparse.diags_array(np.sqrt(variances.sum(axis=0))) @ weighted_design)

    groups = model.scores["group"].to_numpy()
    # A group's mean is not identified, so its prior variance is subtracted.
    binomial_covariance = inverse_information - PRIOR_SD**2 * (groups[:, None] == groups) / np.bincount(groups)[groups]
    wins = np.vstack([model.pairs[win_counts > 0], model.pairs[win_counts < trial_counts, ::-1]])
    components = _label_components(wins, len(scores), "strong")
    is_one_sided = np.bincount(components)[components] < np.bincount(groups)[groups]
    return ScaleFit(scores, is_one_sided, binomial_covariance, residual_covariance, clustered_covariances)


def estimate_scores(model: ScaleModel, fit: ScaleFit, pairs: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Return `estimate`, `se`, `low`, `high` and `p` of each score or, given `pairs` [P, 2], of each difference.

    Only `estimate` is finite for an option that effectively has one scene or one participant.
    """
    score_indices = np.arange(len(fit.scores))[:, None] if pairs is None else pairs

    def project(covariance: np.ndarray) -> np.ndarray:
        variances = covariance[score_indices, score_indices].sum(axis=1)
        return variances if pairs is None else variances - 2 * covariance[*pairs.T]

    variances, degrees_of_freedom = _combine_variances(model, fit, project, score_indices)
    estimates = fit.scores if pairs is None else fit.scores[pairs] @ [1, -1]
    standard_errors = np.sqrt(variances)
    return {"estimate": estimates, "se": standard_errors} | compute_t_test(
        estimates, standard_errors, degrees_of_freedom
    )


def compute_interaction(model: ScaleModel, fit: ScaleFit) -> dict[str, float]:
    """Test that the differences between options are equal in all of the model's conditions, by a quasi-F statistic.

    Hotelling's test would need more scenes than contrasts. This one divides by the trace of their covariance, and
    corrects the degrees of freedom for non-sphericity (Box 1954; Huynh and Feldt 1976).

    Raises:
        NotComputed: The conditions share no pair of options, or a shared option has no finite score or variance.
    """
    table = model.scores.reset_index().pivot(index="option", columns="condition").dropna().astype(int)
    if not table["group"].duplicated().any():
        raise NotComputed("These conditions share no two options that were compared, directly or through others.")
    # The largest set of options that is connected in every condition, [conditions, options].
    indices = table["index"].to_numpy()[max(table["group"].groupby([*table["group"]]).indices.values(), key=len)].T
    if fit.is_one_sided[indices].any():
        raise NotComputed("In one condition, some options never lost to the others, so their scores are not bounded.")
    contrasts = np.zeros((np.prod(np.subtract(indices.shape, 1)), len(fit.scores)))
    contrasts[:, indices.ravel()] = np.kron(*map(helmert, indices.shape))

    def project(covariance: np.ndarray) -> np.ndarray:
        return np.array([np.sum(contrasts @ covariance * contrasts)])

    [variance], [degrees_of_freedom] = _combine_variances(model, fit, project, indices.reshape(1, -1))
    if np.isnan(variance):
        raise NotComputed("Each option needs at least two scenes and two participants in each condition.")
    clustered = list(fit.clustered_covariances.values()) or [fit.binomial_covariance]
    covariance = contrasts @ (sum(clustered) - (len(clustered) - 1) * fit.residual_covariance) @ contrasts.T
    rank = np.trace(covariance) ** 2 / (np.sum(covariance**2) or 1)
    df_numerator = np.clip(
        ((degrees_of_freedom + 1) * rank - 2) / max(degrees_of_freedom - rank, 1e-9), 1, len(contrasts)
    )
    f_statistic = np.sum((contrasts @ fit.scores) ** 2) / variance
    df_denominator = df_numerator * degrees_of_freedom
    test = {"f": f_statistic, "df_numerator": df_numerator, "df_denominator": df_denominator}
    return {"options": indices.shape[1], **test, "p": stats.f.sf(f_statistic, df_numerator, df_denominator)}


def fit_scales(cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scale each condition that has at least three options.

    Returns:
        A row for each option, in descending order of `jod`, as in scale.csv. And a row for each compared pair, with
        `jod`, `jod_se`, `jod_low` and `jod_high` of the option minus the comparator.
    """
    scales = [pd.DataFrame(columns=_SCALE_COLUMNS)]
    differences = [
        pd.DataFrame(columns=["condition", "option", "comparator"]).assign(**dict.fromkeys(_JOD_COLUMNS, 0.0))
    ]
    for condition, condition_cells in cells.groupby("condition", sort=False):
        model = ScaleModel.from_cells(condition_cells)
        if len(model.scores) < 3:
            continue
        fit = fit_scale(model)
        table = model.scores.assign(group=model.scores["group"] + 1, one_sided=fit.is_one_sided)
        table = table.assign(**estimate_scores(model, fit_scale(model, evaluate_logit_link))).rename(
            columns={"estimate": "logit"}
        )
        table = table.assign(**dict(zip(_JOD_COLUMNS, estimate_scores(model, fit).values())))
        scales.append(table.sort_values(["group", "jod"], ascending=[True, False])[_SCALE_COLUMNS])
        pairs = pd.DataFrame(model.scores["option"].to_numpy()[model.pairs], columns=["option", "comparator"])
        estimates = dict(zip(_JOD_COLUMNS, estimate_scores(model, fit, model.pairs).values()))
        differences.append(pairs.assign(condition=condition, **estimates))
    return pd.concat(scales[1:] or scales, ignore_index=True), pd.concat(differences[1:] or differences)


def find_top_option(cells: pd.DataFrame) -> str:
    """Return the option with the highest score over all conditions."""
    model = ScaleModel.from_cells(cells.assign(condition=""))
    return model.scores["option"][fit_scale(model).scores.argmax()]


def compute_interactions(cells: pd.DataFrame) -> pd.DataFrame:
    """Test all conditions together and, if there are over two, each pair. `p_holm` corrects over those pairs."""
    conditions = tuple(cells["condition"].unique())
    subsets = list(itertools.combinations(conditions, 2))
    rows = []
    for subset in [conditions, *subsets] if len(conditions) > 2 else subsets:
        row: dict[str, object] = {
            "conditions": " against ".join(subset) if len(subset) == 2 else "all conditions",
            "not_computed": "",
        }
        model = ScaleModel.from_cells(cells[cells["condition"].isin(subset)])
        try:
            if len(model.scores) > _MAX_SCORE_COUNT:
                raise NotComputed(f"The test is limited to {_MAX_SCORE_COUNT:,} scores in all its conditions.")
            rows.append(row | compute_interaction(model, fit_scale(model)))
        except NotComputed as reason:
            rows.append(row | {"not_computed": str(reason)})
    table = pd.DataFrame(rows, columns=_INTERACTION_COLUMNS).astype({"p": float})
    overall_p_values, pair_p_values = np.split(table["p"].to_numpy(), [len(table) - len(subsets)])
    return table.assign(p_holm=[*overall_p_values, *apply_holm_correction(pair_p_values)])


def _combine_variances(
    model: ScaleModel, fit: ScaleFit, project: Callable[[np.ndarray], np.ndarray], score_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances [M] of contrasts, and their degrees of freedom [M].

    Args:
        model: The data.
        fit: Its fit.
        project: Maps a covariance of the scores to the contrasts' variances.
        score_indices: The scores that each contrast involves, [M, any].
    """
    binomial_variances = project(fit.binomial_covariance)
    if not fit.clustered_covariances:
        return binomial_variances, np.full(len(score_indices), _ASYMPTOTIC_DF)
    # The factor with fewer levels comes first. Only the other's component is truncated at zero, as truncating both
    # would give 99% coverage where scenes and participants hardly vary.
    factors = sorted(model.effective_counts, key=lambda factor: model.effective_counts[factor].mean())
    level_counts = np.column_stack([model.effective_counts[factor][score_indices].min(axis=1) for factor in factors])
    mean_squares = np.column_stack([project(fit.clustered_covariances[factor]) for factor in factors])
    residual_variances = project(fit.residual_covariance)
    mean_squares[:, 1:] = np.maximum(mean_squares[:, 1:], residual_variances[:, None])
    other_components = (mean_squares[:, 1:] - residual_variances[:, None]).sum(axis=1)
    minimum_fractions = np.where(fit.is_one_sided[score_indices].any(axis=1), 1, _MIN_VARIANCE_FRACTION)
    mean_squares[:, 0] = np.maximum(mean_squares[:, 0], minimum_fractions * binomial_variances - other_components)
    variances = mean_squares[:, 0] + other_components
    level_counts[level_counts < MIN_EFFECTIVE_LEVEL_COUNT] = np.nan
    degrees_of_freedom = compute_satterthwaite_df(variances, mean_squares, level_counts - 1)
    return np.where(np.isnan(degrees_of_freedom), np.nan, variances), degrees_of_freedom


def _label_components(edges: np.ndarray, node_count: int, connection: str) -> np.ndarray:
    """Return each node's "weak" or "strong" component in the directed graph of `edges` [E, 2]."""
    graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (node_count, node_count))
    return connected_components(graph, connection=connection)[1]
