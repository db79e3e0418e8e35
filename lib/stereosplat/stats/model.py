"""Binomial mixed models with crossed random intercepts, and their small-sample confidence intervals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from stereosplat.errors import NotComputed
from stereosplat.stats.intervals import compute_satterthwaite_df, compute_t_test

RANDOM_FACTORS = "participant", "scene"
MIN_EFFECTIVE_LEVEL_COUNT = 1.5
_MAX_SD = 5.0  # logits. Above it, the Laplace approximation gives odds ratios such as 1e16 for 39 wins in 44


@dataclass(frozen=True)
class RandomTerm:
    """A random intercept for each level."""

    name: str
    factor: str  # one of RANDOM_FACTORS
    levels: np.ndarray  # [N] level index of each cell; -1 where the term does not apply


@dataclass(frozen=True)
class FactorSample:
    """The scenes or the participants of one condition."""

    condition: str
    factor: str
    term_name: str  # the term whose variance enters the tested effect
    trial_counts: np.ndarray  # by level


@dataclass(frozen=True)
class MixedModel:
    """The data and structure of a model. Each of its N cells is one participant's trials of a scene and condition."""

    trial_counts: np.ndarray  # [N]
    win_counts: np.ndarray  # [N]
    fixed_design: np.ndarray  # [N, 1] or [N, 2]; the last column is the tested effect
    terms: list[RandomTerm]
    samples: list[FactorSample]

    @classmethod
    def from_cells(cls, cells: pd.DataFrame) -> MixedModel:
        """Model one condition's preference or, with two conditions, the first's logit minus the second's.

        A factor with one level in all of `cells` has no term, and the result is conditional on that level.

        Args:
            cells: The columns `condition`, `scene`, `participant`, `n` and `preferred`.

        Raises:
            NotComputed: A factor varies in `cells`, but has one level in one of the two conditions.
        """
        is_first = (cells["condition"] == cells["condition"].iloc[0]).to_numpy()
        fixed_design = np.ones((len(cells), 1))
        if not is_first.all():
            fixed_design = np.column_stack([fixed_design, is_first])
        terms = []
        samples = []
        for factor in [factor for factor in RANDOM_FACTORS if cells[factor].nunique() > 1]:
            factor_terms = _build_terms(cells, factor, is_first)
            terms += factor_terms
            for condition, indices in cells.groupby("condition", sort=False).indices.items():
                trial_counts = cells.iloc[indices].groupby(factor)["n"].sum().to_numpy(float)
                if len(trial_counts) == 1:
                    raise NotComputed(
                        f"{condition} has one {factor}, so the difference between conditions is confounded with "
                        f"that {factor}'s effect. Each condition needs at least two {factor}s."
                    )
                term = next(term for term in factor_terms if term.levels[indices[0]] >= 0)
                samples.append(FactorSample(str(condition), factor, term.name, trial_counts))
        return cls(cells["n"].to_numpy(float), cells["preferred"].to_numpy(float), fixed_design, terms, samples)

    @property
    def is_separated(self) -> bool:
        """Whether a condition has only wins or only losses, so that its logit is infinite."""
        masks = (self.fixed_design[:, -1] == value for value in np.unique(self.fixed_design[:, -1]))
        return any(self.win_counts[mask].sum() in (0, self.trial_counts[mask].sum()) for mask in masks)

    def compute_dispersion(self, probabilities: np.ndarray) -> float:
        """Return Pearson's chi-square per residual degree of freedom, given each cell's fitted probability [N]."""
        expected_counts = self.trial_counts * probabilities
        variances = np.maximum(expected_counts * (1 - probabilities), 1e-300)
        parameter_count = len(self.terms) + self.fixed_design.shape[1]
        return np.sum((self.win_counts - expected_counts) ** 2 / variances) / max(len(variances) - parameter_count, 1)


@dataclass(frozen=True)
class ModelFit:
    logit: float  # the tested effect
    standard_error: float
    standard_deviations: dict[str, float]  # in logits, by term name
    dispersion: float = np.nan  # Pearson's chi-square over the residual degrees of freedom
    warnings: list[str] = field(default_factory=list)


Estimator = Callable[[MixedModel], ModelFit]


def fit_reliably(model: MixedModel, estimator: Estimator) -> ModelFit:
    """Return `estimator(model)`, or raise NotComputed if the data are separated or nearly so."""
    if model.is_separated:
        raise NotComputed(
            "One option won all of a condition's trials of this pair (complete separation), so the odds have no "
            "finite estimate. Report the counts and their Wilson interval."
        )
    if not model.terms:
        raise NotComputed("The model needs at least two participants or two scenes in each condition.")
    fit = estimator(model)
    if (max_sd := max(fit.standard_deviations.values())) > _MAX_SD or np.isnan(fit.standard_error):
        raise NotComputed(
            "Most scenes or participants have only wins or only losses, which is close to separation (a standard "
            f"deviation of {max_sd:.1f} logits). The fit is unreliable, so report the counts and their Wilson interval."
        )
    return fit


def count_shared_levels(cells: pd.DataFrame, factor: str) -> int:
    """Count the scenes or participants that occur in more than one condition."""
    return int((cells.groupby(factor)["condition"].nunique() > 1).sum())


def _build_terms(cells: pd.DataFrame, factor: str, is_first: np.ndarray) -> list[RandomTerm]:
    """Return the random intercepts for `factor`, the condition-specific ones first."""
    levels = pd.factorize(cells[factor])[0]
    common_term = RandomTerm(factor, factor, levels)
    if is_first.all():
        return [common_term]
    shared_count = count_shared_levels(cells, factor)
    if shared_count == levels.max() + 1:
        return [RandomTerm(f"{factor}_by_condition", factor, pd.factorize(2 * levels + is_first)[0]), common_term]
    # With different levels, a pooled variance would understate the standard error of a small, variable group.
    masks = {f"{factor}_first": is_first, f"{factor}_second": ~is_first}
    terms = [RandomTerm(name, factor, pd.Series(levels).where(mask).factorize()[0]) for name, mask in masks.items()]
    return [*terms, common_term] if shared_count else terms


def compute_degrees_of_freedom(model: MixedModel, fit: ModelFit) -> dict[str, float]:
    """Return, by factor, the smallest effective level count of any condition, minus 1.

    The effective count is Kish's, (sum w)^2 / sum w^2, where w is the precision of a level's logit. It equals the
    level count in a balanced design, and falls towards 1 as one level takes all the weight.

    Raises:
        NotComputed: A condition effectively has one level.
    """
    fraction = (model.win_counts.sum() + 0.5) / (model.trial_counts.sum() + 1)
    degrees_of_freedom: dict[str, float] = {}
    for sample in model.samples:
        binomial_variances = 1 / (sample.trial_counts * fraction * (1 - fraction))
        precisions = 1 / (fit.standard_deviations[sample.term_name] ** 2 + binomial_variances)
        effective_count = precisions.sum() ** 2 / (precisions**2).sum()
        if effective_count < MIN_EFFECTIVE_LEVEL_COUNT:
            raise NotComputed(
                f"In {sample.condition}, one {sample.factor} has {sample.trial_counts.max():,.0f} of the "
                f"{sample.trial_counts.sum():,.0f} trials, so the variance between {sample.factor}s cannot be "
                f"estimated. Add trials of other {sample.factor}s."
            )
        degrees_of_freedom[sample.factor] = min(effective_count - 1, degrees_of_freedom.get(sample.factor, np.inf))
    return degrees_of_freedom


def compute_corrected_interval(model: MixedModel, fit: ModelFit) -> dict[str, float]:
    """Return the default t test of the logit: `se_corrected`, `df`, `low`, `high` and `p`.

    The squared standard error is split into scene, participant and residual components. As in an analysis of variance,
    a factor's mean square is its component plus the residual. Maximum likelihood divides it by the level count instead
    of the degrees of freedom, and that bias is added back (docs/statistics.md, "Methods").
    """
    cell_weights = np.linalg.pinv(model.fixed_design)[-1]
    df_by_factor = compute_degrees_of_freedom(model, fit)
    component_by_factor = dict.fromkeys(df_by_factor, 0.0)
    for term in model.terms:
        level_weights = np.bincount(term.levels + 1, cell_weights)[1:]
        component_by_factor[term.factor] += fit.standard_deviations[term.name] ** 2 * float(
            level_weights @ level_weights
        )
    components = np.array(list(component_by_factor.values()))
    wald_variance = fit.standard_error**2
    mean_squares = components + max(wald_variance - components.sum(), 0)
    variance, degrees_of_freedom = correct_variance(wald_variance, mean_squares, np.array(list(df_by_factor.values())))
    test = compute_t_test(fit.logit, np.sqrt(variance), degrees_of_freedom)
    return {"se_corrected": np.sqrt(variance), "df": degrees_of_freedom, **test}


def correct_variance(wald_variance: Any, mean_squares: np.ndarray, factor_dfs: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the corrected variance [...] and its degrees of freedom, from maximum-likelihood mean squares [..., F]."""
    variance = wald_variance + (mean_squares**2 / factor_dfs).sum(axis=-1) / wald_variance
    return variance, compute_satterthwaite_df(variance, mean_squares * (1 + 1 / factor_dfs), factor_dfs)


def compute_wald_interval(_model: MixedModel, fit: ModelFit) -> dict[str, float]:
    """Return the uncorrected z test of the logit: `low`, `high` and `p`."""
    return compute_t_test(fit.logit, fit.standard_error, np.inf)
