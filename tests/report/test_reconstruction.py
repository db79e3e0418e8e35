import numpy as np
import pytest
from report_materials import SEED_RESULTS, concat_results, make_run_results
from scipy import stats

from stereosplat import tables
from stereosplat.report import reconstruction


def test_the_margin_over_two_scenes_has_welchs_interval():
    rng = np.random.default_rng(0)
    gains = {"garden": rng.normal(1, 0.3, 8), "room": rng.normal(2, 1, 8)}
    scores = concat_results(
        *(make_run_results(scene) for scene in gains),
        *(make_run_results(scene, "mvs", 20.5) for scene in gains),
        *(make_run_results(scene, "union", 20 + gain) for scene, gain in gains.items()),
    )
    over_next_best, over_baseline = reconstruction.compute_margins(scores)
    # The mean of two means is the difference between half of one and minus half of the other.
    expected = stats.ttest_ind(gains["garden"] / 2, -gains["room"] / 2, equal_var=False).confidence_interval()
    assert (over_baseline.label, over_next_best.label) == ("union over sfm", "union over mvs")
    assert (over_baseline.low, over_baseline.high) == pytest.approx(expected)
    assert over_next_best.value == pytest.approx(np.mean(list(gains.values())) - 0.5)


def test_methods_are_ranked_on_shared_scenes_and_a_disagreeing_metric_is_named():
    scores = concat_results(
        make_run_results("garden", psnr=20, scores={"lpips_vgg": 0.2}),
        make_run_results("garden", "union", 21, {"lpips_vgg": 0.3}),
        make_run_results("easy", psnr=40),
    )
    assert reconstruction.describe_best_method(scores) == (
        "Over 1 scene, union has the highest mean PSNR, 21.00 dB, which is 1.00 dB above sfm. "
        "However, LPIPS (VGG) favours sfm."
    )


def test_one_method_has_no_margin_and_no_results_give_no_answer():
    assert reconstruction.compute_margins(make_run_results()) == []
    assert "only method with results is sfm" in reconstruction.describe_best_method(make_run_results())
    assert reconstruction.describe_best_method(make_run_results(psnr=np.nan)) == ""
    assert reconstruction.describe_gains(tables.differences(make_run_results(), "start", "sfm", SEED_RESULTS)) == ""
    assert reconstruction.describe_ablations([]) == ""
    no_seeds = tables.seed_deviations(SEED_RESULTS.iloc[:0])
    assert reconstruction.describe_seed_noise(no_seeds.assign(bound=tables.seed_noise(no_seeds, no_seeds))) == ""


def test_gains_are_stated_by_stride_and_counted_against_random_variation():
    offsets = np.linspace(-0.01, 0.01, 8)
    results = concat_results(
        *(make_run_results(stride=stride) for stride in (1, 8)),
        make_run_results(start="union", psnr=20.1 + offsets, stride=1),
        make_run_results(start="union", psnr=23 + offsets, stride=8),
    )
    text = reconstruction.describe_gains(tables.differences(results, "start", "sfm", SEED_RESULTS))
    assert "union changes PSNR by +0.10 dB with all views and +3.00 dB with 1/8 of the views" in text
    assert "In 1 of 2 comparisons" in text
    without_seeds = reconstruction.describe_gains(tables.differences(results, "start", "sfm", SEED_RESULTS.iloc[:0]))
    assert "In 2 of 2 comparisons the difference exceeds the variation over views, but seed" in without_seeds
