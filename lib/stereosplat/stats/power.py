"""The numbers of participants and scenes that give a design's tests a target power.

Simulating every size would take hours. The curves therefore come from `power_approximation`, and are calibrated by
simulating and analysing whole studies at the size that they recommend.
"""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from stereosplat.errors import InputError, validate_choices
from stereosplat.parallel import map_in_threads
from stereosplat.stats import calibration
from stereosplat.stats.hypotheses import Hypothesis, list_hypotheses
from stereosplat.stats.intervals import UPPER_QUANTILE
from stereosplat.stats.power_approximation import build_power_function
from stereosplat.stats.simulate import Design

log = logging.getLogger(__name__)

MAX_PARTICIPANTS = 1000
MAX_SCENES = 200
MAX_TESTS = 1000
SIZE_COLUMNS = ["participants", "scenes"]
_SIZE_RATIO = 1.4  # between the points of a curve
_SIMULATION_BUDGET_MS = 13_000  # as estimated by `_estimate_cost_ms`, so the result does not depend on the machine
_STUDY_COUNT_RANGE = 100, 2000  # with fewer, the approximation is the more accurate
_SEEDS_BY_ROUND = range(2), range(2, 8)  # one for each batch of studies
_MIN_FACTOR = 0.2
_MAX_TRIAL_RATIO = 2  # participants are added rather than scenes, unless that takes this many times the trials


@dataclass(frozen=True)
class StudyPlan:
    """The result of `plan_study`. docs/statistics.md describes the columns of its tables.

    Attributes:
        design: The design whose sizes were varied.
        target: The required power.
        tests: A row for each test, with the sizes that it needs.
        curves: A row for each test and size, with its power. `varied` is "participants", "scenes" or "both".
        size: The participants and scenes that give the target to every test that can reach it, or None if none can.
    """

    design: Design
    target: float
    tests: pd.DataFrame
    curves: pd.DataFrame
    size: tuple[int, int] | None


def plan_study(design: Design, target: float = 0.8, tests: Collection[str] = (), studies: int = 0) -> StudyPlan:
    """Find the participants needed with the design's scenes, and the scenes needed with its participants.

    Args:
        design: The true parameters, and the sizes to vary from.
        target: The required power of each test, after Holm's correction.
        tests: Names from `list_hypotheses`. By default, every test with a true effect.
        studies: The simulated studies for each family of tests. By default, as many as fit in about 13 CPU-seconds.

    Raises:
        InputError: `target` or a name in `tests` is invalid, or the design exceeds a limit or has no true effect.
    """
    if not 0.5 <= target <= 0.99:
        raise InputError(f"The target power must be between 0.5 and 0.99, such as 0.8, but is {target:g}.")
    if studies < 0:
        raise InputError(f"The number of simulated studies cannot be {studies}.")
    if design.participants > MAX_PARTICIPANTS or design.scenes > MAX_SCENES:
        raise InputError(f"The limits are {MAX_PARTICIPANTS:,} participants and {MAX_SCENES} scenes. Plan for fewer.")
    if len(design.truths) * (len(design.pair_indices) + len(design.truths) * len(design.options) / 2) > MAX_TESTS:
        raise InputError(f"The design has over {MAX_TESTS:,} tests. Plan for fewer options or conditions.")
    hypotheses = list_hypotheses(design)
    validate_choices("test", tests, [hypothesis.name for hypothesis in hypotheses])
    effects = pd.Series({hypothesis.name: hypothesis.logit for hypothesis in hypotheses})
    effects = effects[(effects.abs() > 1e-9) & effects.index.isin(tests or effects.index)]
    if effects.empty:
        raise InputError("None of the tests has a true effect, so none has power. State a logit other than 0.")

    approximate_power = build_power_function(design)
    sizes = _list_sizes(design)
    curves = pd.DataFrame([approximate_power(*size) for size in sizes.droplevel("varied")], sizes)[effects.index]
    family_by_test = pd.Series({hypothesis.name: hypothesis.family for hypothesis in hypotheses})[effects.index]
    study_counts = pd.Series(0, effects.index)
    budget_ms = _SIMULATION_BUDGET_MS / family_by_test.nunique()
    for names in family_by_test.groupby(family_by_test).groups.values():
        curves[names], study_counts[names] = _calibrate_family(
            design, target, curves[names], approximate_power, studies, budget_ms
        )

    required = {varied: _find_required_sizes(curves.loc[varied], target) for varied in sizes.unique("varied")}
    table = pd.DataFrame({"logit": effects, "power": curves.loc["participants", design.participants, design.scenes]})
    table = table.assign(
        **{name: required[name][name] for name in SIZE_COLUMNS},
        max_power=curves.loc["participants"].iloc[-1],
        **{f"both_{name}": required["both"][name].where(table["power"] < target) for name in SIZE_COLUMNS},
        studies=study_counts,
    )
    long_curves = curves.melt(var_name="test", value_name="power", ignore_index=False).reset_index()
    return StudyPlan(design, target, table.reset_index(names="test"), long_curves, _choose_size(curves, target)[0])


def _calibrate_family(
    design: Design,
    target: float,
    curves: pd.DataFrame,
    approximate_power: Callable[[int, int], pd.Series],
    studies: int,
    budget_ms: float,
) -> tuple[pd.DataFrame, int]:
    """Return one family's approximated `curves` [points, tests] after calibration, and the number of studies simulated.

    Each noncentrality is multiplied by a factor, whose z-score under `_compute_factor_prior` the family shares. Each
    round simulates the size that is then recommended, and updates that z-score as a Kalman filter does.
    """
    hypothesis_by_name = {hypothesis.name: hypothesis for hypothesis in list_hypotheses(design)}
    tested = [hypothesis_by_name[name] for name in curves]
    family = [hypothesis for hypothesis in hypothesis_by_name.values() if hypothesis.family == tested[0].family]
    factor_means, factor_sds = _compute_factor_prior(design, tested, curves.index.to_frame()[SIZE_COLUMNS].to_numpy())

    def scale_curves(z_score: float) -> pd.DataFrame:
        factors = (factor_means + z_score * factor_sds).clip(_MIN_FACTOR)
        return ndtr(_convert_to_noncentrality(curves) * factors - ndtri(UPPER_QUANTILE))

    z_score = 0.0
    z_variance = 1.0
    total_count = 0
    for seeds in _SEEDS_BY_ROUND:
        size, limiting_test = _choose_size(scale_curves(z_score), target)
        if size is None:
            break
        sized_design = replace(design, participants=size[0], scenes=size[1])
        affordable_count = min(budget_ms / _estimate_cost_ms(sized_design, family), _STUDY_COUNT_RANGE[1])
        if not studies and affordable_count < _STUDY_COUNT_RANGE[0]:
            break
        batch_size = math.ceil((studies or affordable_count) / sum(map(len, _SEEDS_BY_ROUND)))
        study_count = batch_size * len(seeds)
        log.info("Simulating %d studies of %d participants and %d scenes: %s", study_count, *size, limiting_test)
        hit_count = _count_rejections(sized_design, family, batch_size, seeds)[limiting_test]
        factor, variance = _estimate_factor(approximate_power(*size)[limiting_test], hit_count, study_count)
        [[mean]], [[sd]] = _compute_factor_prior(design, [hypothesis_by_name[limiting_test]], np.array([size]))
        gain = z_variance / (z_variance + variance / sd**2)
        z_score += gain * ((factor - mean) / sd - z_score)
        z_variance *= 1 - gain
        total_count += study_count
    return scale_curves(z_score), total_count


def _list_sizes(design: Design) -> pd.MultiIndex:
    """Return the points of the three curves, each in ascending order."""
    base = np.array([design.participants, design.scenes])
    limits = np.array([MAX_PARTICIPANTS, MAX_SCENES])
    multipliers = _SIZE_RATIO ** np.arange(-20, 21)[:, None]
    curves = {
        "participants": base * multipliers ** [1, 0],
        "scenes": base * multipliers ** [0, 1],
        "both": np.maximum(base, base.min() * multipliers),  # the smaller count catches up, and then they are equal
    }
    points = [
        (varied, *size)
        for varied, sizes in curves.items()
        for size in np.unique(sizes.round().clip(2, limits).astype(int), axis=0).tolist()
    ]
    return pd.MultiIndex.from_tuples(points, names=["varied", *SIZE_COLUMNS])


def _find_required_sizes(curves: pd.DataFrame, target: float) -> pd.DataFrame:
    """Interpolate each test's smallest sufficient sizes along one curve [points, tests], or NaN if it has none."""
    log_sizes = np.log(curves.index.to_frame())
    noncentralities = _convert_to_noncentrality(curves.cummax())
    sizes = {
        name: [np.interp(_convert_to_noncentrality(target), noncentralities[test], log_sizes[name]) for test in curves]
        for name in SIZE_COLUMNS
    }
    return np.ceil(np.exp(pd.DataFrame(sizes, curves.columns)) - 1e-6).where(curves.max() >= target)


def _choose_size(curves: pd.DataFrame, target: float) -> tuple[tuple[int, int] | None, str]:
    """Return the size for all tests that can reach `target`, and the test that sets it.

    The size varies the participants if that suffices and is not much more costly, else the scenes, else both.
    """
    reachable = curves.loc[:, curves.max() >= target]
    candidates = {}
    for varied in curves.index.unique("varied") if reachable.size else []:
        required = _find_required_sizes(reachable.loc[varied], target)
        if required.notna().all(axis=None):
            limiting_test = required.prod(axis=1).idxmax()
            candidates[varied] = tuple(required.loc[limiting_test].astype(int).tolist()), limiting_test
    if {"participants", "scenes"} <= candidates.keys():
        with_participants, with_scenes = np.array([candidates[varied][0] for varied in SIZE_COLUMNS])
        if with_scenes[1] > with_participants[1] and with_participants.prod() > _MAX_TRIAL_RATIO * with_scenes.prod():
            del candidates["participants"]
    return next(iter(candidates.values()), (None, ""))


def _compute_factor_prior(
    design: Design, hypotheses: Sequence[Hypothesis], sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation [points, tests] of the calibration factor at `sizes` [points, 2].

    The constants are empirical. Against simulations, the approximation understates power by about one point,
    overstates it where few trials have the rarer outcome, and errs most between conditions.
    """
    logits = {condition: abs(design.get_pair_logits(condition)) for condition in design.truths}
    rare_fractions = [
        expit(-max(logits[name][hypothesis.pair_index or 0] for name in hypothesis.conditions))
        for hypothesis in hypotheses
    ]
    rare_counts = sizes.prod(axis=1, keepdims=True) * design.trials_per_pair * rare_fractions
    minimum_sds = [0.015 if len(hypothesis.conditions) == 1 else 0.04 for hypothesis in hypotheses]
    return 1.015 - 0.9 / rare_counts, minimum_sds + 0.6 / rare_counts


def _count_rejections(design: Design, hypotheses: Sequence[Hypothesis], batch_size: int, seeds: range) -> pd.Series:
    batches = map_in_threads(lambda seed: calibration.compute_power(design, batch_size, seed, hypotheses), seeds)
    return pd.concat(batches).groupby("test")["hits"].sum()


def _estimate_factor(approximate_power: float, hit_count: int, study_count: int) -> tuple[float, float]:
    """Return the ratio of the simulated noncentrality to the approximated one, and its sampling variance."""
    power = (hit_count + 0.5) / (study_count + 1)
    noncentrality = _convert_to_noncentrality(approximate_power)
    probit_variance = power * (1 - power) / study_count * 2 * np.pi * np.exp(ndtri(power) ** 2)
    return _convert_to_noncentrality(power) / noncentrality, probit_variance / noncentrality**2


def _convert_to_noncentrality[Power](power: Power) -> Power:
    """Return the mean of a z statistic that has this power."""
    return ndtri(np.minimum(power, 1 - 1e-6)) + ndtri(UPPER_QUANTILE)  # type: ignore[call-overload]


def _estimate_cost_ms(design: Design, hypotheses: Sequence[Hypothesis]) -> float:
    """Estimate the CPU time of one simulated study. The constants were measured on a core of an AMD EPYC."""
    cell_count = design.participants * design.scenes
    cost_ms = 1e-4 * cell_count * len(design.truths) * len(design.pair_indices)
    for hypothesis in hypotheses:
        if hypothesis.pair_index is None:
            cost_ms += 8 + 2e-4 * cell_count * len(design.truths) * len(design.pair_indices)
        else:
            complexity = 1 if len(hypothesis.conditions) == 1 else 7
            cost_ms += 2 + complexity * (5e-3 * cell_count + 1e-4 * (design.participants + design.scenes) ** 2)
    return cost_ms
