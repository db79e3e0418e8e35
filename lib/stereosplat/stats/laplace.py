"""A compiled maximum-likelihood fit with lme4's Laplace approximation, for simulations and studies of many pairs.

The parameter vector holds each random term's standard deviation, followed by the fixed effects.
"""

import functools
from contextlib import suppress

import numpy as np
from scipy import optimize, special, stats

from stereosplat.kernels.jit import kernel
from stereosplat.stats.intervals import CONFIDENCE_LEVEL
from stereosplat.stats.model import MixedModel, ModelFit

_HESSIAN_STEP = 3e-3
_MODE_TOLERANCE = 1e-7
_SINGULAR_SD = 0.01
_INITIAL_SD = 0.7
_MAX_PROFILE_SD = 30.0  # logits. An upper confidence bound beyond it is reported as infinite


def fit_model(model: MixedModel) -> ModelFit:
    """Minimize the Laplace deviance, and take the standard error from its finite-difference Hessian."""
    term_count = len(model.terms)
    data = _build_arguments(model)
    empirical_logits = special.logit((model.win_counts + 0.5) / (model.trial_counts + 1))
    initial = np.r_[np.full(term_count, _INITIAL_SD), np.linalg.lstsq(model.fixed_design, empirical_logits)[0]]
    # The deviance is an even function of each standard deviation, so a singular fit needs no bounds.
    optimum = optimize.minimize(
        _compute_deviance_and_gradient, initial, data, "L-BFGS-B", jac=True, options={"ftol": 1e-8}
    ).x

    # As in lme4, the standard deviations count as known if the fit is singular or the Hessian is not positive definite.
    is_singular = abs(optimum[:term_count]).min() < _SINGULAR_SD
    directions = np.eye(len(optimum))[term_count if is_singular else 0 :]
    backward, forward = (
        np.array([_compute_deviance_and_gradient(optimum + step * row, *data)[1] for row in directions])
        for step in (-_HESSIAN_STEP, _HESSIAN_STEP)
    )
    hessian = (forward - backward) @ directions.T / (2 * _HESSIAN_STEP)
    hessian = (hessian + hessian.T) / 2
    if np.linalg.eigvalsh(hessian)[0] <= 0:
        fixed_count = model.fixed_design.shape[1]
        hessian = hessian[-fixed_count:, -fixed_count:]
    variance = 2 * np.linalg.inv(hessian)[-1, -1]
    standard_error = np.sqrt(variance) if variance > 0 else np.nan  # it can fail close to separation
    standard_deviations = {term.name: abs(value) for term, value in zip(model.terms, optimum)}
    _compute_deviance_and_gradient(optimum, *data)  # restores the modes
    _, mode_indices, _, _, modes = data
    logits = model.fixed_design @ optimum[term_count:] + np.append(modes, 0)[mode_indices] @ optimum[:term_count]
    return ModelFit(optimum[-1], standard_error, standard_deviations, model.compute_dispersion(special.expit(logits)))


def compute_profile_intervals(model: MixedModel, fit: ModelFit) -> dict[str, tuple[float, float]]:
    """Return the profile-likelihood confidence bounds of each standard deviation of one condition, or NaN on failure.

    They equal those of R's `confint`, which fails on some singular fits.
    """
    data = _build_arguments(model)
    optimum = np.array([*(fit.standard_deviations[term.name] for term in model.terms), fit.logit])
    critical_deviance = _compute_deviance_and_gradient(optimum, *data)[0] + stats.chi2.ppf(CONFIDENCE_LEVEL, 1)

    def find_bounds(index: int) -> tuple[float, float]:
        @functools.cache
        def compute_excess_deviance(standard_deviation: float) -> float:
            def compute_objective(nuisance_parameters: np.ndarray) -> tuple[float, np.ndarray]:
                parameters = np.insert(nuisance_parameters, index, standard_deviation)
                deviance, gradient = _compute_deviance_and_gradient(parameters, *data)
                return deviance, np.delete(gradient, index)

            initial = np.delete(optimum, index)
            initial[:-1] += 0.1  # a standard deviation of zero is always a stationary point
            result = optimize.minimize(compute_objective, initial, method="L-BFGS-B", jac=True, options={"ftol": 1e-8})
            return result.fun - critical_deviance

        low = 0.0
        if not compute_excess_deviance(0.0) <= 0:
            low = optimize.brentq(compute_excess_deviance, 0.0, optimum[index], xtol=1e-3)
        inside = optimum[index]
        outside = 2 * inside + 0.2
        while compute_excess_deviance(outside) < 0:
            if outside > _MAX_PROFILE_SD:
                return low, np.inf
            inside = outside
            outside = 2 * outside
        return low, optimize.brentq(compute_excess_deviance, inside, outside, xtol=1e-3)

    intervals = dict.fromkeys(fit.standard_deviations, (np.nan, np.nan))
    for index, term in enumerate(model.terms):
        with suppress(ValueError):  # brentq found no sign change
            intervals[term.name] = find_bounds(index)
    return intervals


def _build_arguments(model: MixedModel) -> tuple[np.ndarray, ...]:
    """Return the arguments of `_compute_deviance_and_gradient` that follow `parameters`.

    The modes of the factor with more levels come first. Their block of the Hessian is sparse, which limits fill-in.
    """
    level_counts = {sample.factor: len(sample.trial_counts) for sample in model.samples}
    mode_indices = np.empty((len(model.trial_counts), len(model.terms)), int)
    mode_count = 0
    for index, term in sorted(enumerate(model.terms), key=lambda item: -level_counts[item[1].factor]):
        mode_indices[:, index] = np.where(term.levels < 0, -1, term.levels + mode_count)
        mode_count += term.levels.max() + 1
    return model.fixed_design, mode_indices, model.trial_counts, model.win_counts, np.zeros(mode_count)


@kernel
def _compute_deviance_and_gradient(
    parameters: np.ndarray,
    fixed_design: np.ndarray,
    mode_indices: np.ndarray,
    trial_counts: np.ndarray,
    win_counts: np.ndarray,
    modes: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the Laplace deviance and its gradient, after updating `modes` in place by damped Newton steps.

    `modes` [M] holds the conditional modes of the standardized random effects. `mode_indices` [N, terms] indexes it
    for each cell, with -1 where a term does not apply.
    """
    cell_count, term_count = mode_indices.shape
    mode_count = len(modes)
    scales = parameters[:term_count]
    upper = np.zeros((0, 0))
    logits = np.zeros(cell_count)
    probabilities = np.zeros(cell_count)
    residuals = np.zeros(cell_count)
    weights = np.zeros(cell_count)
    for _ in range(200):
        logits = _gather(modes, scales, mode_indices)
        for cell in range(cell_count):
            for j in range(fixed_design.shape[1]):
                logits[cell] += fixed_design[cell, j] * parameters[term_count + j]
            probabilities[cell] = 1 / (1 + np.exp(min(-logits[cell], 500)))
            residuals[cell] = win_counts[cell] - trial_counts[cell] * probabilities[cell]
            weights[cell] = trial_counts[cell] * probabilities[cell] * (1 - probabilities[cell])
        upper = _factorize_hessian(weights, scales, mode_indices, mode_count)
        step = _scatter(residuals, scales, mode_indices, mode_count)
        for i in range(mode_count):
            step[i] -= modes[i]
        max_step = _find_max_magnitude(_solve(upper, step))
        if max_step < _MODE_TOLERANCE:
            break
        damping = max(1, max_step * max(1, _find_max_magnitude(scales)))  # at most 1 logit, so it cannot overshoot
        for i in range(mode_count):
            modes[i] += step[i] / damping
    deviance = 0.0
    for i in range(mode_count):
        deviance += modes[i] ** 2 + np.log(upper[i, i])
    for cell in range(cell_count):
        loss_count = trial_counts[cell] - win_counts[cell]
        deviance += 2 * (loss_count * logits[cell] - trial_counts[cell] * np.log(probabilities[cell]))

    # The log determinant depends on the parameters directly, through the weights, and through the modes.
    inverse = _invert_selected(upper)
    gradient = np.zeros(len(parameters))
    determinant_derivatives = np.zeros(cell_count)  # with respect to each cell's logit
    for cell in range(cell_count):
        for j in range(term_count):
            for k in range(term_count):
                if mode_indices[cell, j] >= 0 and mode_indices[cell, k] >= 0:
                    product = weights[cell] * scales[k] * inverse[mode_indices[cell, j], mode_indices[cell, k]]
                    gradient[j] += 2 * product
                    determinant_derivatives[cell] += scales[j] * product * (1 - 2 * probabilities[cell])
    adjoints = _solve(upper, _scatter(determinant_derivatives, scales, mode_indices, mode_count))
    adjoint_logits = _gather(adjoints, scales, mode_indices)
    for cell in range(cell_count):
        derivative = determinant_derivatives[cell] - 2 * residuals[cell] - weights[cell] * adjoint_logits[cell]
        for j in range(term_count):
            index = mode_indices[cell, j]
            if index >= 0:
                gradient[j] += modes[index] * derivative + adjoints[index] * residuals[cell]
        for j in range(fixed_design.shape[1]):
            gradient[term_count + j] += fixed_design[cell, j] * derivative
    return deviance, gradient


@kernel
def _find_max_magnitude(values: np.ndarray) -> float:
    maximum = 0.0
    for value in values:
        maximum = max(maximum, abs(value))
    return maximum


@kernel
def _gather(mode_values: np.ndarray, scales: np.ndarray, mode_indices: np.ndarray) -> np.ndarray:
    """Multiply `mode_values` [M] by the scaled random-effects design matrix [N, M]."""
    result = np.zeros(len(mode_indices))
    for cell in range(len(mode_indices)):
        for j in range(len(scales)):
            if mode_indices[cell, j] >= 0:
                result[cell] += scales[j] * mode_values[mode_indices[cell, j]]
    return result


@kernel
def _scatter(cell_values: np.ndarray, scales: np.ndarray, mode_indices: np.ndarray, mode_count: int) -> np.ndarray:
    """Multiply `cell_values` [N] by the transpose of that matrix."""
    result = np.zeros(mode_count)
    for cell in range(len(mode_indices)):
        for j in range(len(scales)):
            if mode_indices[cell, j] >= 0:
                result[mode_indices[cell, j]] += scales[j] * cell_values[cell]
    return result


@kernel
def _factorize_hessian(weights: np.ndarray, scales: np.ndarray, mode_indices: np.ndarray, size: int) -> np.ndarray:
    """Return the upper triangle [M, M] that Gaussian elimination leaves of the modes' Hessian."""
    upper = np.zeros((size, size))
    for i in range(size):
        upper[i, i] = 1
    for cell in range(len(mode_indices)):
        for j in range(len(scales)):
            for k in range(len(scales)):
                if 0 <= mode_indices[cell, j] <= mode_indices[cell, k]:
                    upper[mode_indices[cell, j], mode_indices[cell, k]] += scales[j] * scales[k] * weights[cell]
    columns = np.empty(size, np.uint64)
    for i in range(size):
        column_count = _list_nonzero_columns(upper, i, columns)
        for j in range(column_count):
            multiplier = upper[i, columns[j]] / upper[i, i]
            for k in range(j, column_count):
                upper[columns[j], columns[k]] -= multiplier * upper[i, columns[k]]
    return upper


@kernel
def _solve(upper: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """Solve the system that `upper` factorizes, in place."""
    size = len(right_side)
    for i in range(size):
        multiplier = right_side[i] / upper[i, i]
        for j in range(i + 1, size):
            right_side[j] -= multiplier * upper[i, j]
    for i in range(size - 1, -1, -1):
        total = right_side[i]
        for j in range(i + 1, size):
            total -= upper[i, j] * right_side[j]
        right_side[i] = total / upper[i, i]
    return right_side


@kernel
def _invert_selected(upper: np.ndarray) -> np.ndarray:
    """Return the inverse Hessian where `upper` or its transpose is nonzero, by Takahashi's recurrence."""
    inverse = np.zeros(upper.shape)
    columns = np.empty(len(upper), np.uint64)
    for i in range(len(upper) - 1, -1, -1):
        column_count = _list_nonzero_columns(upper, i, columns)
        inverse[i, i] = 1 / upper[i, i]
        for j in range(column_count):
            total = 0.0
            for k in range(column_count):
                total -= upper[i, columns[k]] * inverse[columns[j], columns[k]]
            inverse[i, columns[j]] = inverse[columns[j], i] = total / upper[i, i]
            inverse[i, i] -= upper[i, columns[j]] * total / upper[i, i] ** 2
    return inverse


@kernel
def _list_nonzero_columns(upper: np.ndarray, row: int, columns: np.ndarray) -> int:
    """Write the columns of `row` that are nonzero and right of the diagonal to `columns`, and return their count."""
    count = 0
    for column in range(row + 1, len(upper)):
        if upper[row, column] != 0:
            columns[count] = column
            count += 1
    return count
