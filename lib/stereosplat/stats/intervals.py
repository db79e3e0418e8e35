"""Confidence intervals and tests that several estimators share. Arguments may be scalars or arrays."""

from typing import Any

import numpy as np
from scipy import stats

CONFIDENCE_LEVEL = 0.95
UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
SIGNIFICANCE_LEVEL = 0.05


def compute_wilson_interval(success_count: Any, trial_count: Any) -> tuple[Any, Any]:
    """Return the confidence bounds of a binomial fraction (Wilson 1927)."""
    z = stats.norm.ppf(UPPER_QUANTILE)
    centre = success_count + z**2 / 2
    half_width = z * np.sqrt(success_count * (trial_count - success_count) / trial_count + z**2 / 4)
    denominator = trial_count + z**2
    return np.maximum((centre - half_width) / denominator, 0), np.minimum((centre + half_width) / denominator, 1)


def compute_t_test(estimate: Any, standard_error: Any, degrees_of_freedom: Any) -> dict[str, Any]:
    """Return the confidence bounds `low` and `high`, and the two-sided `p` against zero."""
    half_width = stats.t.ppf(UPPER_QUANTILE, degrees_of_freedom) * standard_error
    p_value = 2 * stats.t.sf(abs(estimate / standard_error), degrees_of_freedom)
    return {"low": estimate - half_width, "high": estimate + half_width, "p": p_value}


def compute_satterthwaite_df(variance: Any, mean_squares: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return the degrees of freedom of a `variance` composed of `mean_squares` [..., S] (Satterthwaite 1946).

    The result is at least the minimum of `degrees_of_freedom` [..., S].
    """
    return np.maximum(
        variance**2 / (mean_squares**2 / degrees_of_freedom).sum(axis=-1), degrees_of_freedom.min(axis=-1)
    )


def apply_holm_correction(p_values: Any) -> np.ndarray:
    """Return step-down adjusted p-values over the last axis (Holm 1979). NaN stays NaN, and is not counted."""
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values, axis=-1)
    multipliers = np.isfinite(p_values).sum(axis=-1, keepdims=True) - np.arange(p_values.shape[-1])
    ascending = np.maximum.accumulate(np.take_along_axis(p_values, order, -1) * multipliers, axis=-1)
    return np.take_along_axis(np.minimum(ascending, 1), np.argsort(order, axis=-1), -1)
