import shutil

import pandas as pd
import pytest
from matplotlib.figure import Figure

from stereosplat.cli import main
from stereosplat.plots import preferences
from stereosplat.stats.simulate import Design, simulate_responses

MANIFEST = ".stereosplat-analyse.json"


@pytest.fixture(scope="module", autouse=True)
def blank_figures():
    """These tests concern which files are replaced, and plotting would take most of their time."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("by_participant", "by_scene", "glmm", "scores_against_people"):
            patch.setattr(preferences, name, lambda *_: Figure((0.1, 0.1)))
        yield


def run_analyse(*arguments):
    return main(["analyse", *map(str, arguments)])


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def trials():
    """Completely separated, so that no time is spent in R."""
    return simulate_responses(Design(participants=3, scenes=2).select_condition("stereo")).assign(chosen="union")


@pytest.fixture
def responses(tmp_path, trials):
    """Without metrics, so that `analyse` draws no agreement figure."""
    trials.filter(regex="^(?!psnr|ssim|binocular)").to_csv(tmp_path / "responses.csv", index=False)
    return tmp_path / "responses.csv"


@pytest.fixture(scope="module")
def first_report(tmp_path_factory, trials):
    directory = tmp_path_factory.mktemp("first")
    trials.to_csv(directory / "responses.csv", index=False)
    assert run_analyse(directory / "responses.csv", "--out", directory / "out") == 0
    return directory / "out"


@pytest.fixture
def previous_report(tmp_path, first_report):
    return shutil.copytree(first_report, tmp_path / "out")


@pytest.fixture
def legacy_report(previous_report):
    """The layout of release 0.6: no manifest, fewer tables, and no comparator column."""
    (previous_report / MANIFEST).unlink()
    shutil.rmtree(previous_report / "latex")
    for name in ("pairwise", "exclusions", "unfinished", "wins", "interaction", "ratings", "rating_comparisons"):
        (previous_report / f"{name}.csv").unlink()
    for path in previous_report.glob("*.csv"):
        pd.read_csv(path).drop(columns="comparator", errors="ignore").to_csv(path, index=False)
    return previous_report


@pytest.mark.parametrize("name", ["report.html", "figures/glmm.png", "figures/scale.pdf", "pairwise.csv"])
def test_a_users_file_is_neither_replaced_nor_deleted(tmp_path, responses, capsys, name):
    (tmp_path / "out/figures").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    assert run_analyse(responses, "--out", tmp_path / "out") == 1
    assert name in capsys.readouterr().err
    assert read_files(tmp_path / "out") == {name: b"mine"}


@pytest.mark.parametrize("fixture_name", ["previous_report", "legacy_report"])
def test_a_rerun_replaces_only_earlier_outputs(request, responses, fixture_name):
    directory = request.getfixturevalue(fixture_name)
    (directory / "figures/notes.txt").write_text("mine")
    before = read_files(directory)
    assert run_analyse(responses, "--out", directory) == 0
    after = read_files(directory)
    stale_names = {"figures/agreement.png", "figures/agreement.pdf"}
    stale_names |= {name for name in before if name.startswith(("latex/agreement.", "latex/scenes."))}
    assert before.keys() - after.keys() == stale_names
    assert after["figures/notes.txt"] == b"mine"
    assert after["report.html"] != before["report.html"]
    assert {MANIFEST, "pairwise.csv"} <= after.keys()


@pytest.mark.parametrize("name", ["figures/glmm.png", "figures/glmm.pdf", "figures/scale.png", "mean.csv"])
def test_a_users_file_in_a_legacy_report_is_kept(legacy_report, responses, capsys, name):
    (legacy_report / name).write_text("mine")
    before = read_files(legacy_report)
    assert run_analyse(responses, "--out", legacy_report) == 1
    assert name in capsys.readouterr().err
    assert read_files(legacy_report) == before


def test_an_earlier_output_given_as_input_is_kept(previous_report, capsys):
    before = read_files(previous_report)
    assert run_analyse(previous_report / "trials.csv", "--out", previous_report) == 1
    assert "trials.csv is an input" in capsys.readouterr().err
    assert read_files(previous_report) == before


def test_the_command_passes_on_recurring_ids_and_include(tmp_path, trials):
    trials.assign(pilot=True).to_csv(tmp_path / "pilot.csv", index=False)
    trials.assign(scene=trials["scene"] + "b").to_csv(tmp_path / "main.csv", index=False)
    arguments = [tmp_path / "pilot.csv", tmp_path / "main.csv", "--include", "pilot", "--out", tmp_path / "out"]
    assert run_analyse(*arguments) == 1
    assert run_analyse(*arguments, "--recurring-ids", "different-people") == 0
    assert pd.read_csv(tmp_path / "out/participants.csv")["participants"].tolist() == [6]
