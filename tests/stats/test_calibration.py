from dataclasses import replace

import numpy as np
import pytest

from stereosplat.stats import calibration
from stereosplat.stats.simulate import PAPER, Design


def test_only_the_default_interval_has_nominal_coverage():
    result = calibration.coverage(Design().select_condition("mono"), 200, seed=3).set_index("method")
    assert result.loc[calibration.DEFAULT, "low"] < 0.95 < result.loc[calibration.DEFAULT, "high"]
    assert result.loc["variational Bayes", "share"] < 0.5 < result.loc["Wald", "share"] < 0.94


def test_variational_bayes_reproduces_the_published_intervals():
    result = calibration.published_intervals().set_index(["method", "condition"])[["logit", "low", "high"]]
    np.testing.assert_allclose(result.loc["variational Bayes"], result.loc["as published"], atol=0.08)
    np.testing.assert_allclose(result.loc["Wald", "logit"], [1.5618, 0.6645], atol=0.001)


def test_power_increases_with_the_effect_from_the_significance_level():
    truths = [replace(PAPER["stereo"], logit=logit) for logit in (0, 1.5, 3)]
    null, moderate, large = (
        calibration.compute_power(Design(truths={"c": truth}), 150)["share"].item() for truth in truths
    )
    assert null < 0.1 < 0.65 < moderate < 0.9 < large


def test_the_published_comparison_includes_the_variance_of_the_papers_participants():
    [row] = calibration.compare_published_conditions().itertuples()
    assert row.logit == pytest.approx(1.09, abs=0.01)
    assert row.se == pytest.approx(np.sqrt(0.14**2 + (0.27**2 + 0.91**2) / 20), abs=0.02)
