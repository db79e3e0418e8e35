import pytest
from stats_materials import LOGITS, select_pair, simulate_trials

from stereosplat.report import conclusions, summaries, wording
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.simulate import Design, Truth, simulate_responses


@pytest.mark.parametrize("options", [("best", "ours"), ("best", "ours", "sfm")])
def test_the_winner_is_named_first_whichever_option_is_requested(options):
    trials = select_pair(simulate_trials(LOGITS), *options)
    [expected], [actual] = (
        conclusions.summarize_study(Analysis(trials, prefer, estimator="builtin")) for prefer in ("best", "ours")
    )
    assert actual.sentence == expected.sentence
    assert actual.fact.label == "stereo: best over ours"
    assert (0.5 if len(options) == 2 else 0) < actual.fact.low < actual.fact.value < actual.fact.high


def test_conditions_are_summarized_with_the_direction_of_their_difference():
    truths = {"stereo": Truth(0, 0.3, 0.3), "free": Truth(2, 0.3, 0.3)}
    analysis = Analysis(simulate_responses(Design(10, 6, truths=truths)), estimator="builtin")
    stereo, free, difference = (conclusion.sentence for conclusion in conclusions.summarize_study(analysis))
    assert "not shown to be preferred" in stereo
    assert free.startswith("In free, union is preferred to sfm")
    assert "union over sfm is weaker in stereo than in free" in difference


def test_many_options_get_the_fast_estimator_a_short_headline_and_every_result_in_a_table():
    design = Design(4, 4, 2, truths={"all": Truth(2, 0.3, 0.3)}, options=tuple("abcdefghi"))
    analysis = Analysis(simulate_responses(design))
    assert (analysis.estimator, analysis.software) == ("builtin", {})
    assert len(list(wording.glmm(analysis))) == 1
    row_counts = {name: len(table.text) for name, table in summaries.build_tables(analysis).items()}
    expected = {"scale": 9, "wins_1": 9, "pairwise": 36, "glmm": 8, "mean": 8, "by_scene": 32, "by_participant": 32}
    assert expected.items() <= row_counts.items()
