import pandas as pd
import pytest
from stats_materials import read_content

from stereosplat.errors import InputError
from stereosplat.report import wording
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.responses import read_response_directory, read_responses, real_responses

RESPONSES = """participant,condition,scene,view,option_a,option_b,chosen,pilot,passed_screening,finished
done,mono,s,1,union,sfm,union,False,True,True
done,mono,s,2,union,sfm,union,False,True,True
unmarked,mono,s,1,union,sfm,union,,,
tester,mono,s,1,union,sfm,sfm,yes,,no
tester,mono,s,2,union,sfm,sfm,,,
failed,mono,s,1,union,sfm,sfm,False,True,False
failed,stereo,s,1,union,sfm,sfm,False,False,False
left,mono,s,1,union,sfm,sfm,False,True,False
left,mono,s,2,union,sfm,union,False,True,False
left,mono,s,3,union,sfm,sfm,False,True,False
"""


HEADER = "participant,condition,scene,view,option_a,option_b,chosen,pilot\n"


def write_files(directory, *contents):
    paths = [directory / f"{index}.csv" for index in range(len(contents))]
    for path, content in zip(paths, contents):
        path.write_text(content)
    return paths


def build_group(condition, chosen, pilot=False):
    return HEADER + "".join(f"{number},{condition},s,1,union,sfm,{chosen},{pilot}\n" for number in (1, 2))


@pytest.fixture
def trials(tmp_path):
    return read_responses(write_files(tmp_path, RESPONSES))


def test_pilots_failed_screenings_and_unfinished_sessions_are_excluded_and_counted(trials):
    analysis = Analysis(trials)
    assert analysis.trials["participant"].tolist() == ["done", "done", "unmarked"]
    assert analysis.cells[["n", "preferred"]].sum().tolist() == [3, 3]
    assert analysis.exclusions.to_numpy().tolist() == [
        ["failed screening", 1, 2],
        ["pilot", 1, 2],
        ["unfinished", 1, 3],
    ]
    assert analysis.unfinished.to_numpy().tolist() == [["mono", "union", "sfm", 3, 1, 1 / 3]]
    assert "Excluded: 3 trials of 1 participant who did not finish." in wording.source(analysis)


@pytest.mark.parametrize(
    ("include", "added"), [(["unfinished"], {"left"}), (["pilot", "unfinished"], {"left", "tester"})]
)
def test_include_never_admits_a_failed_screening(trials, include, added):
    analysis = Analysis(trials, include=include)
    assert set(analysis.trials["participant"]) == {"done", "unmarked", *added}
    assert analysis.unfinished.empty
    assert list(wording.source(analysis))[-1].startswith("Included on request")


def test_real_responses_omits_excluded_trials(tmp_path):
    write_files(tmp_path, RESPONSES)
    assert real_responses(tmp_path)["participant"].tolist() == ["done", "done", "unmarked"]
    assert len(read_response_directory(tmp_path)) == 10
    write_files(tmp_path, build_group("mono", "sfm", pilot=True))
    assert real_responses(tmp_path) is None
    with pytest.raises(InputError, match=r"0\.csv is excluded \(pilot\).*--include pilot"):
        Analysis.of_folder(tmp_path)


def test_an_unreadable_flag_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"0\.csv, row 5: pilot is 'x'"):
        read_responses(write_files(tmp_path, RESPONSES.replace("yes", "x")))


@pytest.mark.parametrize("second_condition", ["stereo", "mono"])
def test_an_identifier_in_two_files_is_refused(tmp_path, second_condition):
    write_files(tmp_path, build_group("stereo", "union"), build_group(second_condition, "sfm"))
    with pytest.raises(InputError, match=r"1\.csv, row 2: participant '1' is also in .*0\.csv.*--recurring-ids"):
        read_response_directory(tmp_path)


def test_an_identifier_in_two_sheets_is_refused(tmp_path):
    paths = write_files(tmp_path, build_group("stereo", "union"), build_group("mono", "sfm"))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as workbook:
        for path in paths:
            pd.read_csv(path).to_excel(workbook, sheet_name=path.stem, index=False)
    with pytest.raises(InputError, match="sheet 1, row 2: participant '1' is also in"):
        read_responses([tmp_path / "book.xlsx"])


@pytest.mark.parametrize(
    ("meaning", "expected"),
    [
        ("same-person", ["1", "2", "1", "2"]),
        ("different-people", ["1 (file 1)", "2 (file 1)", "1 (file 2)", "2 (file 2)"]),
    ],
)
def test_the_stated_meaning_is_applied_and_saved_in_the_trials_table(tmp_path, meaning, expected):
    paths = write_files(tmp_path, build_group("stereo", "union"), build_group("mono", "sfm"))
    Analysis(read_responses(paths, recurring_ids=meaning)).save(tmp_path, "trials")
    assert read_responses([tmp_path / "trials.csv"])["participant"].tolist() == expected


def test_a_copied_file_is_refused_even_as_different_people(tmp_path):
    paths = write_files(tmp_path, build_group("stereo", "union"), build_group("stereo", "union"))
    with pytest.raises(InputError, match="Pass each file once"):
        read_responses(paths, recurring_ids="different-people")


def test_pilots_may_reuse_identifiers_unless_they_are_analysed(tmp_path):
    paths = write_files(tmp_path, build_group("mono", "sfm", pilot=True), build_group("mono", "union"))
    assert Analysis(read_responses(paths)).trials["chosen"].tolist() == ["union", "union"]
    with pytest.raises(InputError, match="--recurring-ids"):
        read_responses(paths, include_pilots=True)


def test_a_low_frame_rate_excludes_only_its_trial_and_a_lost_condition_is_named(tmp_path):
    rows = ["p1,free,room,1,a,b,a,True", "p1,stereo,room,1,a,b,a,", "p1,stereo,room,2,a,b,b,"]
    header = "participant,condition,scene,view,option_a,option_b,chosen,low_frame_rate"
    trials = read_content(tmp_path, "\n".join([header, *rows]))
    notes = " ".join(wording.source(Analysis(trials)))
    assert "Excluded: 1 trial of 1 participant with a low frame rate." in notes
    assert "Every trial of the condition free is excluded" in notes
    assert len(Analysis(trials, include=["low-frame-rate"]).trials) == 3
