"""Regression on binomial counts, in logits or in JOD."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_ndtr, ndtr, ndtri

# Maps linear predictors to probabilities p, and to the weights p' / (p (1 - p)) of their residuals in the gradient.
Link = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

PRIOR_SD = 10.0  # logits or JOD. It keeps estimates finite under separation, and is otherwise negligible
PROBITS_PER_JOD = float(ndtri(0.75))  # a difference of 1 JOD is a preference of 75%
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-7


def evaluate_logit_link(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return expit(logits), np.ones_like(logits)


def evaluate_jod_link(differences_jod: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    probits = PROBITS_PER_JOD * differences_jod
    log_density = -(probits**2 + np.log(2 * np.pi)) / 2
    return ndtr(probits), PROBITS_PER_JOD * np.exp(log_density - log_ndtr(probits) - log_ndtr(-probits))


def fit_binomial(
    design: Any, win_counts: np.ndarray, trial_counts: np.ndarray, link: Link = evaluate_logit_link
) -> tuple[np.ndarray, np.ndarray]:
    """Maximize the posterior under a zero-mean normal prior, by damped Fisher scoring.

    Args:
        design: Dense or sparse design matrix [N, K].
        win_counts: Successes [N].
        trial_counts: Trials [N].
        link: Sets the unit of the coefficients.

    Returns:
        The coefficients [K] and their information matrix [K, K].
    """
    design = sparse.csr_array(design)
    coefficients = np.zeros(design.shape[1])
    prior_precision = np.eye(design.shape[1]) / PRIOR_SD**2
    for _ in range(_MAX_ITERATIONS):
        probabilities, residual_weights = link(design @ coefficients)
        weights = trial_counts * probabilities * (1 - probabilities) * residual_weights**2
        information = (design.T * weights @ design).toarray() + prior_precision
        residuals = (win_counts - trial_counts * probabilities) * residual_weights
        step = np.linalg.solve(information, residuals @ design - prior_precision @ coefficients)
        coefficients += step / max(1, abs(step).max())
        if abs(step).max() < _TOLERANCE:
            break
    return coefficients, information
