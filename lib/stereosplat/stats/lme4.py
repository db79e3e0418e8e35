"""The reported fit: lme4's glmer, called through pymer4 in a child process."""

import functools
import importlib.metadata
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stereosplat.errors import NotComputed
from stereosplat.stats.model import MixedModel, ModelFit
from stereosplat.stats.r_process import RProcess

_INSTALL_HINT = "`make env` installs R, lme4 and pymer4. To use another R, set R_HOME."
_R_PROCESS = RProcess()
_R_SUMMARIZE_FIT = """function(fit) list(
    logit = tail(lme4::fixef(fit), 1),
    # If the fit failed lme4's checks, the finite-difference Hessian can give a standard error 50 times too small.
    se = tail(sqrt(diag(as.matrix(suppressWarnings(
        if (length(fit@optinfo$conv$lme4$code)) vcov(fit, use.hessian = FALSE) else vcov(fit))))), 1),
    probabilities = fitted(fit),
    warnings = as.character(grep("singular", unlist(c(fit@optinfo$conv$lme4$messages, fit@optinfo$warnings)),
                                 value = TRUE, invert = TRUE)),
    terms = names(lme4::getME(fit, "cnms")),
    standard_deviations = lme4::getME(fit, "theta"))"""


def fit_model(model: MixedModel) -> ModelFit:
    """Fit `model` by maximum likelihood. Raises NotComputed if R is missing or lme4 fails."""
    return _R_PROCESS.call(_fit_in_r, model)


def get_versions() -> dict[str, str]:
    """Return the versions of R, lme4 and pymer4. Raises NotComputed if one is missing."""
    return _R_PROCESS.call(_get_versions_in_r) | {"pymer4": importlib.metadata.version("pymer4")}


def _get_versions_in_r() -> dict[str, str]:
    return dict(zip(["R", "lme4"], _get_r_evaluator()('c(format(getRversion()), format(packageVersion("lme4")))')))


def _fit_in_r(model: MixedModel) -> ModelFit:
    r_model = _call_glmer(model)
    summary = {name: list(values) for name, values in _get_r_evaluator()(_R_SUMMARIZE_FIT)(r_model).items()}
    cell_indices, _, _ = _expand_outcomes(model)
    probabilities = np.array(summary["probabilities"])[np.unique(cell_indices, return_index=True)[1]]
    return ModelFit(
        logit=summary["logit"][0],
        standard_error=summary["se"][0],
        standard_deviations=dict(zip(summary["terms"], summary["standard_deviations"])),
        dispersion=model.compute_dispersion(probabilities),
        warnings=summary["warnings"],
    )


def _expand_outcomes(model: MixedModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return weighted Bernoulli rows: cell indices, outcomes and counts. lme4 fails on fractions that are all equal."""
    counts = np.column_stack([model.trial_counts - model.win_counts, model.win_counts])
    cell_indices, outcomes = np.nonzero(counts)
    return cell_indices, outcomes, counts[cell_indices, outcomes]


def _call_glmer(model: MixedModel) -> Any:
    evaluate = _get_r_evaluator()
    import polars as pl
    from pymer4.tidystats.lmerTest import glmer
    from rpy2.rinterface_lib.embedded import RRuntimeError

    cell_indices, outcomes, counts = _expand_outcomes(model)
    columns = {"won": outcomes, "first": model.fixed_design[cell_indices, -1]}
    formula = "won ~ " + ("first" if model.fixed_design.shape[1] > 1 else "1")
    for term in model.terms:
        levels = term.levels[cell_indices]
        columns |= {term.name: levels.clip(0), f"in_{term.name}": (levels >= 0).astype(float)}
        formula += f" + (0 + in_{term.name} | {term.name})"
    control = evaluate('lme4::glmerControl(optimizer = "bobyqa")')  # the default often stops early on two conditions
    try:
        return glmer(evaluate(formula), pl.DataFrame(columns), family="binomial", weights=counts, control=control)
    except RRuntimeError as error:
        raise NotComputed(f"lme4 could not fit these responses ({' '.join(str(error).split())}).") from error


def _get_r_evaluator() -> Any:
    """Return rpy2's `r`, starting R in this process if necessary."""
    if isinstance(result := _start_r(), Exception):
        raise NotComputed(f"R or pymer4 is missing ({' '.join(str(result).split())}). {_INSTALL_HINT}") from result
    return result


@functools.cache
def _start_r() -> Any:
    """Return rpy2's `r` or, so that a failure is cached too, the exception that its import raised."""
    if (r_home := Path(sys.prefix, "lib/R")).is_dir():  # an environment that is not activated has no R on its PATH
        os.environ.setdefault("R_HOME", str(r_home))
    os.environ.setdefault("RPY2_CFFI_MODE", "ABI")  # API mode needs the exact R that rpy2 was built with
    logging.getLogger("rpy2").setLevel(logging.CRITICAL)  # R's warnings are read from each fit instead
    try:
        from rpy2.robjects import packages, r

        r("suppressPackageStartupMessages(library(lme4))")
        import_package = packages.importr
        packages.importr = functools.partial(_LazyRPackage, functools.cache(import_package))
        try:
            import pymer4  # noqa: F401
        finally:
            packages.importr = import_package
    except Exception as error:
        return error
    return r


class _LazyRPackage:
    """Imports an R package on first use. Importing pymer4 would spend seconds on packages that glmer does not need."""

    def __init__(self, import_package: Callable[[str], Any], name: str) -> None:
        self._import_package = functools.partial(import_package, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._import_package(), name)
