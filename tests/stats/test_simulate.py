import numpy as np
import pytest

from stereosplat.stats.descriptives import count_cells
from stereosplat.stats.simulate import Design, Truth, simulate_responses


def test_every_pair_has_the_stated_logit_deviations_and_correlation():
    truths = {"stereo": Truth({"a": 1, "c": -0.5}, 1.2, 0), "mono": Truth(1, 0.6, 0)}
    design = Design(2, 20_000, correlation=0.7, truths=truths, options=tuple("abc"))
    scores = design.sample_scores(np.random.default_rng(0))[..., 0]
    stereo, mono = scores[:, [0, 0, 1]] - scores[:, [1, 2, 2]]
    np.testing.assert_allclose([stereo.mean(axis=1), mono.mean(axis=1)], [[1, 1.5, 0.5], [0.5, 1, 0.5]], atol=0.03)
    np.testing.assert_allclose([stereo.std(axis=1), mono.std(axis=1)], [[1.2] * 3, [0.6] * 3], atol=0.03)
    assert np.corrcoef(stereo[2], mono[2])[0, 1] == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize(("pairs", "trials_per_view"), [("all", 3), ("one", 1)])
def test_responses_have_the_trial_counts_of_the_cells(pairs, trials_per_view):
    design = Design(6, 2, 2, options=tuple("abc"), pairs=pairs)
    trials = simulate_responses(design)
    assert set(trials.groupby(["participant", "scene", "view"]).size()) == {trials_per_view}
    assert count_cells(trials, "a")["n"].tolist() == design.build_cells().query("n > 0")["n"].tolist()
    assert set(design.build_cells().groupby(["condition", "pair"])["n"].sum()) == {8 * trials_per_view}
