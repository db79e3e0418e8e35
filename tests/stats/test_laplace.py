import numpy as np
import pytest
from scipy import differentiate
from unbalanced_designs import BETWEEN

from stereosplat.stats import laplace, lme4
from stereosplat.stats.simulate import Design


@pytest.mark.parametrize(
    "design", [Design().select_condition("stereo"), Design().select_condition("mono"), Design(), Design(within=True)]
)
def test_fit_matches_lme4(design):
    for model in design.simulate_models(4, seed=5):
        actual = laplace.fit_model(model)
        expected = lme4.fit_model(model)
        assert actual.logit == pytest.approx(expected.logit, abs=0.015)
        assert actual.standard_error == pytest.approx(expected.standard_error, rel=0.025)
        assert actual.standard_deviations == pytest.approx(expected.standard_deviations, abs=0.03)
        assert actual.dispersion == pytest.approx(expected.dispersion, rel=0.02)


def test_gradient_matches_finite_differences():
    [model] = Design(4, 6, within=True).simulate_models(1, seed=0)
    arguments = laplace._build_arguments(model)
    parameters = np.array([0.3, -0.8, 0.5, 1.2, 0.4, -0.7])
    expected = differentiate.jacobian(
        lambda points: np.apply_along_axis(
            lambda point: laplace._compute_deviance_and_gradient(point.copy(), *arguments)[0], 0, points
        ),
        parameters,
        maxiter=2,
        initial_step=0.1,
    ).df
    np.testing.assert_allclose(laplace._compute_deviance_and_gradient(parameters, *arguments)[1], expected, atol=1e-3)


@pytest.mark.parametrize(("mono_scenes", "common_terms"), [([4, 5, 6], set()), ([0, 1, 2, 3, 4, 5, 6], {"scene"})])
def test_different_scenes_get_separate_variances_and_match_lme4(mono_scenes, common_terms):
    is_observed = BETWEEN.build_cells().eval(
        "(condition == 'stereo' & scene < 4) | (condition == 'mono' & scene in @mono_scenes)"
    )
    trial_counts = 4 * is_observed.to_numpy()
    [model] = BETWEEN.simulate_models(1, seed=0, trial_counts=trial_counts)
    expected = lme4.fit_model(model)
    actual = laplace.fit_model(model)
    specific_terms = {"scene_first", "scene_second", "participant_first", "participant_second"}
    assert set(expected.standard_deviations) == specific_terms | common_terms
    assert actual.logit == pytest.approx(expected.logit, abs=0.015)
    assert actual.standard_error == pytest.approx(expected.standard_error, rel=0.025)
