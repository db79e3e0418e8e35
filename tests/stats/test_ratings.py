import pandas as pd
import pytest
from scipy import stats

from stereosplat.errors import InputError
from stereosplat.io.text import format_csv
from stereosplat.stats import ratings
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.simulate import Design, simulate_responses
from stereosplat.study.simulation import simulate_ratings

HEADER = "participant,condition,when,rating,item,value,minimum,maximum,pilot\n"


def read_means(directory, rows):
    (directory / "ratings.csv").write_text(HEADER + rows)
    return ratings.average_by_participant(ratings.read_ratings([directory / "ratings.csv"]))


def format_rows(condition, values, first_participant=0, when="block"):
    return "".join(
        f"p{index},{condition},{when},r,,{value},0,9,\n" for index, value in enumerate(values, first_participant)
    )


def test_participants_weigh_equally_and_items_and_pilots_are_omitted(tmp_path):
    rows = (
        format_rows("free", [1, 4, 5])
        + "p0,free,block,r,,3,0,9,\np1,free,block,r,nausea,0,0,9,\nx,free,block,r,,9,0,9,1"
    )
    [row] = ratings.summarize_ratings(read_means(tmp_path, rows)).itertuples()
    expected_low, expected_high = stats.ttest_1samp([2, 4, 5], 0).confidence_interval()
    assert expected_low < 0
    assert [row.participants, row.mean, row.low, row.high] == pytest.approx([3, 11 / 3, 0, expected_high])


@pytest.mark.parametrize("is_paired", [True, False])
def test_conditions_are_compared_as_by_scipy(tmp_path, is_paired):
    stereo = [1, 2, 4, 3]
    free = [3, 6, 5, 9]
    rows = format_rows("stereo", stereo) + format_rows("free", free, 0 if is_paired else 4)
    [row] = ratings.compare_ratings(read_means(tmp_path, rows)).itertuples()
    expected = stats.ttest_rel(stereo, free) if is_paired else stats.ttest_ind(stereo, free, equal_var=False)
    assert row.paired == is_paired
    assert [row.low, row.high, row.p] == pytest.approx([*expected.confidence_interval(), expected.pvalue])


def test_groups_are_compared_by_their_change_from_the_baseline(tmp_path):
    rows = format_rows("stereo", [0, 1], when="baseline") + format_rows("free", [5, 6], 2, "baseline")
    means = read_means(tmp_path, rows + format_rows("stereo", [2, 4]) + format_rows("free", [6, 8], 2))
    assert ratings.summarize_ratings(means)["change"].dropna().tolist() == [2.5, 1.5]
    assert ratings.compare_ratings(means)["difference"].item() == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("p,free,block,r,,high,0,9,", "'high'"),
        ("p,free,block,r,,10,0,9,", "outside"),
        ("p,free,end,r,,1,0,9,", "'end'"),
    ],
)
def test_an_invalid_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=rf"ratings.csv, row 2: .*{message}"):
        read_means(tmp_path, row)


def test_exported_ratings_are_found_beside_the_responses_and_must_share_their_provenance(tmp_path):
    trials = simulate_responses(Design(3, 2, 1))
    (tmp_path / "ratings").mkdir()
    (tmp_path / "study.csv").write_text(format_csv(trials))
    (tmp_path / "ratings/study.csv").write_text(format_csv(simulate_ratings(trials)))
    expected = Analysis(trials, ratings=simulate_ratings(trials)).ratings
    assert {"comfort", "confidence", "ssq_total"} <= set(expected["rating"])
    pd.testing.assert_frame_equal(Analysis.of_folder(tmp_path).ratings, expected, check_dtype=False)
    (tmp_path / "study.csv").write_text(format_csv(trials.assign(simulated=False)))
    with pytest.raises(InputError, match="only one set is simulated"):
        Analysis.of_folder(tmp_path)
