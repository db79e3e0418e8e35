import pandas as pd
import pytest
import yaml
from matplotlib.figure import Figure

from stereosplat.cli import main
from stereosplat.report import power as report
from stereosplat.stats import power
from stereosplat.stats.design_settings import estimate_settings
from stereosplat.stats.simulate import Design, Truth, simulate_responses


@pytest.fixture(autouse=True)
def fast_command(monkeypatch, tmp_path):
    monkeypatch.setattr(power, "_SIMULATION_BUDGET_MS", 0)
    monkeypatch.setattr(report, "power_by_size", lambda _: Figure((0.1, 0.1)))
    monkeypatch.chdir(tmp_path)


def run_power(directory, content, *arguments):
    (directory / "design.yml").write_text(content)
    return main(["power", "design.yml", *arguments])


def test_a_studys_design_file_is_planned_and_its_assumptions_repeat_the_plan(tmp_path, capsys):
    content = "conditions: [free]\noptions: [a, b]\nscenes: [room, garden, stump, truck]\nbreak_s: 30\n"
    assert run_power(tmp_path, content, "--logit", "1") == 0
    output = capsys.readouterr().out
    assert "assumed from the paper: sd_scene, sd_participant." in output
    assert "It lacks scenes, not people: with 4 scenes" in output
    assert main(["power", "power/assumptions.yml", "--out", "again"]) == 0
    assert (tmp_path / "again/power.csv").read_text() == (tmp_path / "power/power.csv").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("particpants: 20", "no setting called 'particpants'"),
        ("views: 4", "views cannot be 4"),
        ("power: 80", "power cannot be 80"),
        ("sd_scene: {stereo: -1}", "sd_scene cannot be -1"),
        ("sd_scene: {stereo: 1}", "no value for the condition mono"),
        ("logit: {onion: 1}", "no option called 'onion'"),
        ("conditions: [free]", "--logit"),
        ("logit: 0", "None of the tests has a true effect"),
        ("participants: 5000", "The limits are"),
        (f"options: {list(range(60))}", "over 1,000 tests"),
    ],
)
def test_an_invalid_design_is_refused_by_name(tmp_path, capsys, content, message):
    assert run_power(tmp_path, content) == 1
    error = capsys.readouterr().err
    assert "design.yml" in error
    assert message in error
    assert not (tmp_path / "power").exists()


def test_a_large_pilot_recovers_its_design():
    truths = {"stereo": Truth({"a": 1, "b": 0.3}, 0.8, 0.5), "mono": Truth({"b": 0.6}, 0.8, 0.5)}
    design = Design(30, 40, 2, within=True, correlation=0.5, truths=truths, options=tuple("abc"))
    settings = estimate_settings(simulate_responses(design), "a")
    sizes = [settings[name] for name in ("participants", "scenes", "views_per_scene", "assignment", "pairs")]
    assert sizes == [30, 40, 2, "within", "all"]
    assert settings["correlation"] == pytest.approx(0.5, abs=0.25)
    for condition in truths:
        assert list(settings["logit"][condition].values()) == pytest.approx(design.get_scores(condition), abs=0.35)
        assert [settings[name][condition] for name in ("sd_scene", "sd_participant")] == pytest.approx([0.8, 0.5], 0.25)


def test_pilot_trials_are_used_and_a_design_file_overrides_them(tmp_path, capsys):
    trials = simulate_responses(Design(5, 4).select_condition("mono")).assign(pilot=True)
    trials.to_csv(tmp_path / "pilot.csv", index=False)
    assert run_power(tmp_path, "logit: 1.5", "pilot.csv") == 0
    assert "from the simulated pilot, as if exact: sd_scene, sd_participant." in capsys.readouterr().out
    assert yaml.safe_load((tmp_path / "power/assumptions.yml").read_text())["participants"] == 5
    assert pd.read_csv(tmp_path / "power/power.csv")["logit"].tolist() == [1.5]


@pytest.mark.parametrize(("query", "message"), [("scene < 'scene 3'", "at least 3"), ("chosen == 'sfm'", "finite")])
def test_an_uninformative_pilot_is_refused(tmp_path, capsys, query, message):
    simulate_responses(Design(5, 4).select_condition("mono")).query(query).to_csv(tmp_path / "pilot.csv", index=False)
    assert main(["power", "pilot.csv"]) == 1
    assert message in capsys.readouterr().err.partition("pilot.csv, condition mono")[2]
