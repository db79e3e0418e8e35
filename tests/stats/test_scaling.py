from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scale_error_rates import DESIGNS, measure_interaction_error_rate, measure_scale_coverage
from scipy import stats
from sklearn.linear_model import LogisticRegression
from stats_materials import call_r

from stereosplat.stats.descriptives import count_cells, count_wins
from stereosplat.stats.responses import read_responses
from stereosplat.stats.scaling import compute_interactions, fit_scales
from stereosplat.stats.simulate import Design, Truth, simulate_responses

# pwcmp's examples/ex3_tmo_cmp_scaled.csv at commit 6dbed81, rows "all". The signs are reversed here, because its
# commit a519d26 later corrected the data's column of choices.
PWCMP_JODS = {
    "ferwerda96": -0.1215,
    "hateren06": -1.3692,
    "irawan05": 1.0389,
    "mantiuk08": 0.6147,
    "pattanaik00": -0.5669,
    "ronan12": 0.0361,
    "tmo_camera": 0.3679,
}


def simulate_cells(logits_by_condition, options="abc", **settings):
    truths = {name: Truth(logit, 0.4, 0.3) for name, logit in logits_by_condition.items()}
    design = Design(truths=truths, options=tuple(options), **settings)
    cells = design.build_cells()
    return cells.assign(preferred=next(design.simulate_win_counts(cells["n"].to_numpy(), 1, seed=0)))


def fit_thurstone_in_r(trials):
    """Return the JOD of each option, by name, from R's probit regression on single trials."""
    options = sorted({*trials["option_a"], *trials["option_b"]})
    function_source = """function(a, b, won, options) {
        design <- outer(unlist(a), unlist(options), "==") - outer(unlist(b), unlist(options), "==")
        scores <- c(0, coef(glm(unlist(won) ~ 0 + design[, -1], binomial("probit")))) / qnorm(0.75)
        scores - mean(scores)}"""
    columns = trials["option_a"], trials["option_b"], trials["chosen"] == trials["option_a"]
    return dict(zip(options, call_r(function_source, *(column.tolist() for column in columns), options)))


def test_scores_match_independent_thurstone_and_bradley_terry_fits():
    trials = simulate_responses(Design(6, 4, 2, options=tuple("abcd"), pairs="one").select_condition("mono"))
    scale = fit_scales(count_cells(trials, "c"))[0].set_index("option").sort_index()
    assert scale["jod"].to_dict() == pytest.approx(fit_thurstone_in_r(trials), abs=0.002)
    design = pd.get_dummies(trials["option_a"], dtype=int) - pd.get_dummies(trials["option_b"], dtype=int)
    regression = LogisticRegression(alpha=1e-6, fit_intercept=False, tol=1e-8)
    expected = regression.fit(design, trials["chosen"] == trials["option_a"]).coef_[0]
    np.testing.assert_allclose(scale["logit"], expected, atol=0.002)


@pytest.mark.slow
def test_real_scores_match_pwcmp_and_r(real_data):
    trials = read_responses([real_data / "responses/tone-mapping.csv"])
    jods = fit_scales(count_cells(trials, "irawan05"))[0].set_index("option")["jod"].to_dict()
    assert jods == pytest.approx(fit_thurstone_in_r(trials), abs=0.001)
    assert jods == pytest.approx(PWCMP_JODS, abs=0.025)  # pwcmp has a prior on the distances


def test_one_participants_interval_is_students_over_scenes():
    """With no loops in the comparison graph, a difference is the probit of its pair's mean win fraction."""
    cells = simulate_cells({"c": 1}, views=400).query("participant == 0 and pair < 2")
    difference = fit_scales(cells)[1].iloc[0]
    fractions = cells.query("pair == 0").eval("preferred / n")
    expected = stats.norm.ppf(fractions.mean(), scale=1.4826)
    half_width = stats.t.ppf(0.975, 6) * fractions.sem() / stats.norm.pdf(expected, scale=1.4826)
    actual = difference[["jod", "jod_low", "jod_high"]].tolist()
    assert actual == pytest.approx([expected, expected - half_width, expected + half_width], abs=1e-3)


@pytest.mark.slow
def test_intervals_and_the_interaction_test_are_calibrated_with_five_scenes():
    design = DESIGNS["5 scenes, 12 participants in both conditions"]
    assert measure_scale_coverage(design, 600, seed=3) == pytest.approx((0.95, 0.95), abs=0.025)
    assert 0.02 <= measure_interaction_error_rate(design, 300, seed=3) <= 0.08


def test_disconnected_groups_and_unbeaten_options_are_marked():
    cells = pd.concat([simulate_cells({"c": {"a": 50}}), simulate_cells({"c": 0}, "xyz")])
    scale = fit_scales(cells)[0].set_index("option").sort_index()
    assert scale["group"].tolist() == [1, 1, 1, 2, 2, 2]
    assert scale["one_sided"].tolist() == [True] * 3 + [False] * 3
    assert scale.groupby("group")["jod"].sum().tolist() == pytest.approx([0, 0], abs=1e-6)


def test_an_option_of_one_scene_has_no_interval():
    cells = simulate_cells({"stereo": 1, "mono": 1}).query("pair == 0 or scene == 0")
    scale, differences = fit_scales(cells)
    assert set(scale.loc[scale["jod_low"].isna(), "option"]) == {"c"}
    assert differences["jod_low"].isna().tolist() == [False, True, True] * 2
    assert "two scenes" in compute_interactions(cells)["not_computed"].item()


def test_the_interaction_finds_the_condition_that_differs():
    table = compute_interactions(simulate_cells({"stereo": 1, "mono": 1, "free": {"b": 1.5}}, within=True))
    assert table["conditions"].tolist()[:2] == ["all conditions", "stereo against mono"]
    assert (table["p_holm"] < 0.05).tolist() == [True, False, True, True]


def test_the_interaction_uses_only_shared_options_in_any_order():
    cells = simulate_cells({"stereo": 1, "mono": 0.3}, "abcd")
    shared = cells.query("condition == 'stereo' or comparator != 'd'")
    [expected] = compute_interactions(shared).itertuples()
    [shuffled] = compute_interactions(shared.sample(frac=1, random_state=0)).itertuples()
    assert (expected.options, shuffled.p) == (3, pytest.approx(expected.p))
    disjoint = pd.concat([simulate_cells({"stereo": 1}), simulate_cells({"mono": 1}, "axy")])
    assert "share no two options" in compute_interactions(disjoint)["not_computed"].item()


def test_the_win_matrix_counts_each_ordered_pair():
    trials = simulate_responses(replace(Design(3, 2, 2), options=tuple("abc")))
    losers = trials["option_a"].where(trials["chosen"] != trials["option_a"], trials["option_b"])
    expected = trials.groupby(["condition", "chosen", losers]).size()
    wins = count_wins(count_cells(trials, "b")).set_index(["condition", "option", "comparator"])
    assert wins.loc[wins["preferred"] > 0, "preferred"].to_dict() == expected.to_dict()
    assert wins["n"].tolist() == [12] * 12
