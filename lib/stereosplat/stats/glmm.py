"""Result tables of the GLMM: one model for each condition and pair of options, and one for each pair of conditions.

`cells` has a row for each condition, option, comparator, scene and participant, with the counts `n` and `preferred`.
docs/statistics.md describes the output columns. A row that cannot be estimated states why in `not_computed`.
"""

import itertools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from stereosplat.errors import NotComputed
from stereosplat.stats import laplace, lme4
from stereosplat.stats.intervals import apply_holm_correction
from stereosplat.stats.model import (
    RANDOM_FACTORS,
    Estimator,
    MixedModel,
    ModelFit,
    compute_corrected_interval,
    compute_wald_interval,
    count_shared_levels,
    fit_reliably,
)

log = logging.getLogger(__name__)

Row = dict[str, Any]

ESTIMATORS: dict[str, Estimator] = {"lme4": lme4.fit_model, "builtin": laplace.fit_model}
PAIR_COLUMNS = ["condition", "option", "comparator"]
_SINGULAR_SD = 1e-3  # logits
_PAIRS_PER_LOG_LINE = 20

_ESTIMATE_COLUMNS = [
    *("logit", "se", "p", "p_wald", "sd_scene", "sd_participant", "low", "high", "se_corrected", "df"),
    *("wald_low", "wald_high", "odds_ratio", "odds_ratio_low", "odds_ratio_high", "singular", "dispersion"),
]
_MESSAGE_COLUMNS = ["lme4_warnings", "not_computed"]
_PAIRWISE_COLUMNS = [
    *(*PAIR_COLUMNS, "n", "preferred", "logit", "se", "p", "p_holm", *_ESTIMATE_COLUMNS[3:]),
    *("scenes", "participants", *_MESSAGE_COLUMNS),
]
_DETAILED_COLUMNS = [
    *("condition", "n", "preferred", *_ESTIMATE_COLUMNS),
    *("conditional", "conditional_low", "conditional_high", "marginal", "marginal_low", "marginal_high"),
    *("sd_scene_low", "sd_scene_high", "sd_participant_low", "sd_participant_high"),
    *("outlying_scene", "logit_without", *_MESSAGE_COLUMNS, "comparator"),
]
_COMPARISON_COLUMNS = [
    *("first", "second", "shared_participants", *_ESTIMATE_COLUMNS),
    *("sd_scene_by_condition", "sd_participant_first", "sd_participant_second", "sd_participant_by_condition"),
    *(*_MESSAGE_COLUMNS, "p_holm", "sd_scene_first", "sd_scene_second", "comparator"),
]


def fit_pairs(cells: pd.DataFrame, estimator: Estimator) -> pd.DataFrame:
    """Test every pair of options. Holm's correction is over the pairs of one condition."""
    rows = []
    for condition, condition_cells in cells.groupby("condition", sort=False):
        pairs = condition_cells.groupby(PAIR_COLUMNS, sort=False)
        for index, (key, pair_cells) in enumerate(pairs):
            if index % _PAIRS_PER_LOG_LINE == 0:
                log.info("Fitting %s: pair %d of %d", condition, index + 1, len(pairs))
            totals = pair_cells[["n", "preferred"]].sum()
            level_counts = {f"{factor}s": pair_cells[factor].nunique() for factor in RANDOM_FACTORS}
            estimates = _try_estimate(_estimate_effect, estimator, pair_cells, condition_cells)
            rows.append({**dict(zip(PAIR_COLUMNS, key)), **totals, **level_counts, **estimates})
    table = pd.DataFrame(rows, columns=_PAIRWISE_COLUMNS)
    return table.assign(p_holm=table["p"].astype(float).groupby(table["condition"]).transform(apply_holm_correction))


def fit_option(cells: pd.DataFrame, option: str, estimator: Estimator) -> pd.DataFrame:
    """Fit `option` against each comparator in each condition, with profile intervals and diagnostics."""
    rows = []
    for (condition, _, comparator), pair_cells in cells[cells["option"] == option].groupby(PAIR_COLUMNS, sort=False):
        log.info("Fitting profile intervals: %s, against %s", condition, comparator)
        estimates = _try_estimate(
            _estimate_with_diagnostics, estimator, pair_cells, cells[cells["condition"] == condition]
        )
        totals = pair_cells[["n", "preferred"]].sum()
        rows.append({"condition": condition, "comparator": comparator, **totals, **estimates})
    return pd.DataFrame(rows, columns=_DETAILED_COLUMNS)


def compare_conditions(cells: pd.DataFrame, option: str, estimator: Estimator) -> pd.DataFrame:
    """Compare the preference for `option` over each comparator between conditions.

    Each pair of conditions has its own model, so that a third condition's design and variance do not affect its test.
    """
    rows = []
    for comparator, pair_cells in cells[cells["option"] == option].groupby("comparator", sort=False):
        conditions = pair_cells.groupby("condition", sort=False)
        for (first, first_cells), (second, second_cells) in itertools.combinations(conditions, 2):
            log.info("Fitting %s against %s", first, second)
            compared_cells = pd.concat([first_cells, second_cells])
            estimates = _try_estimate(
                _estimate_effect, estimator, compared_cells, cells[cells["condition"].isin([first, second])]
            )
            names = {"first": first, "second": second, "comparator": comparator}
            rows.append(names | {"shared_participants": count_shared_levels(compared_cells, "participant")} | estimates)
    table = pd.DataFrame(rows, columns=_COMPARISON_COLUMNS)
    return table.assign(p_holm=apply_holm_correction(table["p"].astype(float)))


def _try_estimate(
    estimate: Callable[[pd.DataFrame, Estimator], Row],
    estimator: Estimator,
    pair_cells: pd.DataFrame,
    all_cells: pd.DataFrame,
) -> Row:
    """Return `estimate(pair_cells, estimator)`, or the reason why it is not computed.

    `all_cells` has every pair of the same conditions. A factor that varies there must vary in `pair_cells`.
    """
    try:
        for factor in RANDOM_FACTORS:
            if pair_cells[factor].nunique() == 1 < all_cells[factor].nunique():
                raise NotComputed(
                    f"This pair has trials of one {factor} only, so the variance between {factor}s cannot be estimated."
                )
        return estimate(pair_cells, estimator) | {"not_computed": ""}
    except NotComputed as reason:
        return {"not_computed": str(reason)}


def _estimate_effect(cells: pd.DataFrame, estimator: Estimator) -> Row:
    return _summarize_fit(*_fit_cells(cells, estimator))


def _estimate_with_diagnostics(cells: pd.DataFrame, estimator: Estimator) -> Row:
    model, fit = _fit_cells(cells, estimator)
    row = _summarize_fit(model, fit)
    total_sd = float(np.linalg.norm(list(fit.standard_deviations.values())))
    row |= _transform_estimate("conditional", expit, row)
    row |= _transform_estimate("marginal", lambda logit: _compute_marginal_probability(logit, total_sd), row)
    for name, (low, high) in laplace.compute_profile_intervals(model, fit).items():
        row |= {f"sd_{name}_low": low, f"sd_{name}_high": high}
    return row | _refit_without_outlier(cells, estimator)


def _fit_cells(cells: pd.DataFrame, estimator: Estimator) -> tuple[MixedModel, ModelFit]:
    model = MixedModel.from_cells(cells)
    return model, fit_reliably(model, estimator)


def _summarize_fit(model: MixedModel, fit: ModelFit) -> Row:
    estimate = {"logit": fit.logit, "se": fit.standard_error, **compute_corrected_interval(model, fit)}
    wald = compute_wald_interval(model, fit)
    standard_deviations = {
        f"sd_{name}": sd if sd > _SINGULAR_SD else 0.0 for name, sd in fit.standard_deviations.items()
    }
    return {
        **estimate,
        **standard_deviations,
        **_transform_estimate("odds_ratio", np.exp, estimate),
        "p_wald": wald["p"],
        "wald_low": wald["low"],
        "wald_high": wald["high"],
        "singular": 0 in standard_deviations.values(),
        "dispersion": fit.dispersion,
        "lme4_warnings": " ".join(" ".join(fit.warnings).split()),
    }


def _refit_without_outlier(cells: pd.DataFrame, estimator: Estimator) -> Row:
    """Omit the scene whose empirical logit is farthest from the mean. Return {} if that leaves no fit."""
    scenes = cells.groupby("scene", sort=False)[["n", "preferred"]].sum()
    if len(scenes) < 3:
        return {}
    logits = np.log((scenes["preferred"] + 0.5) / (scenes["n"] - scenes["preferred"] + 0.5))
    outlier = (logits - logits.mean()).abs().idxmax()
    try:
        _, fit = _fit_cells(cells[cells["scene"] != outlier], estimator)
    except NotComputed:
        return {}
    return {"outlying_scene": outlier, "logit_without": fit.logit}


def _compute_marginal_probability(logit: float, standard_deviation: float) -> float:
    """Average the probability over a normal distribution of random effects, by quadrature."""
    z_scores = np.linspace(-8, 8, 801)
    return float(np.average(expit(logit + standard_deviation * z_scores), weights=np.exp(-(z_scores**2) / 2)))


def _transform_estimate(name: str, transform: Callable[[float], float], estimate: Row) -> Row:
    """Return the logit and its confidence bounds on another scale, as `name`, `name_low` and `name_high`."""
    keys = {name: "logit", f"{name}_low": "low", f"{name}_high": "high"}
    with np.errstate(over="ignore"):
        return {column: transform(estimate[key]) for column, key in keys.items()}
