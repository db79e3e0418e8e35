import os
import subprocess
import sys

import pandas as pd
import pytest

from stereosplat.cli import main
from stereosplat.io.text import format_csv
from stereosplat.stats import lme4
from stereosplat.stats.simulate import Design, simulate_responses


@pytest.fixture(scope="module")
def trials():
    return simulate_responses(Design(participants=6, scenes=4))


def write_responses(directory, trials):
    """Write `trials`, and return the arguments that analyse them."""
    (directory / "responses.csv").write_text(format_csv(trials))
    return ["analyse", str(directory / "responses.csv"), "--out", str(directory / "out")]


def read_outputs(directory):
    return pd.read_csv(directory / "out/glmm.csv"), (directory / "out/report.html").read_text()


def test_command_finds_r_without_activation_and_escapes_names(tmp_path, trials, monkeypatch, capfd):
    for name in [name for name in os.environ if name.startswith(("R_", "RPY2"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    lme4._R_PROCESS.stop()  # R restarts in this environment, and later tests reuse it
    assert main(write_responses(tmp_path, trials.replace({"mono": "=<b>$x$", "scene 1": "<script>"}))) == 0
    assert all(line.startswith(("Fitting", "Starting R")) for line in capfd.readouterr().err.splitlines())
    table, page = read_outputs(tmp_path)
    leading_columns = ["condition", "n", "preferred", "logit", "se", "p", "p_wald", "sd_scene", "sd_participant"]
    assert table.columns.tolist()[:9] == leading_columns
    assert table["condition"].tolist() == ["stereo", "'=<b>$x$"]
    assert table["logit"].notna().all()
    assert (table["p"] < 0.05).tolist() == (table["low"] * table["high"] > 0).tolist()
    assert not any(text in page for text in ("<script>", "<b>", "http", str(tmp_path)))
    assert page.count(" Simulated responses.<") == page.count("<table") == 10
    assert all("simulated" in pd.read_csv(file) for file in (tmp_path / "out").glob("*.csv"))


def test_command_runs_without_r_and_torch(tmp_path, trials):
    script = "import sys; from stereosplat.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, *write_responses(tmp_path, trials.assign(simulated=False))]
    subprocess.run(command, env=os.environ | {"R_HOME": str(tmp_path / "no R")}, check=True)
    table, page = read_outputs(tmp_path)
    assert table["n"].tolist() == [96, 96]
    assert table["logit"].isna().all()
    assert "make env" in page
    assert page.count("<img") == 4
    assert "imulated" not in page


def test_input_is_never_overwritten(tmp_path, trials, capsys):
    (tmp_path / "trials.csv").write_text(format_csv(trials))
    assert main(["analyse", str(tmp_path / "trials.csv"), "--out", str(tmp_path)]) == 1
    assert "already holds trials.csv" in capsys.readouterr().err
    assert (tmp_path / "trials.csv").read_text() == format_csv(trials)
