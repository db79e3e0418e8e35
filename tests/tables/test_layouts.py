import numpy as np
import pandas as pd
import pytest
from report_materials import SEED_RESULTS, concat_results, make_run_results

from stereosplat import tables


def test_means_bold_cells_and_missing_values_reach_every_format(tmp_path):
    results = concat_results(
        make_run_results("=a_<b>", psnr=20, scores={"lpips_vgg": 0.3}),
        make_run_results("=a_<b>", "union", 21.004, {"lpips_vgg": 0.4}),
        make_run_results("room", psnr=30),
        make_run_results("room", "union", np.nan),
    )
    table = tables.main_table(results)
    assert table.text["PSNR ↑"].to_numpy().tolist() == [
        ["20.00", "21.00"],
        ["30.00", "not computed"],
        ["25.00", "not computed"],
    ]
    assert table.bold["PSNR ↑"].to_numpy().tolist() == [[False, True], [False, False], [False, False]]
    assert table.bold["LPIPS (VGG) ↓"].iloc[0].tolist() == [True, False]
    assert (table.text["iSQoE ↓"] == "not computed").to_numpy().all()

    table.save(tmp_path, "main")
    latex = (tmp_path / "main.tex").read_text()
    assert r"=a\_$<$b$>$ & 20.00 & \bfseries 21.00" in latex
    assert latex.isascii()
    assert "% isqoe not computed: no weights" in latex
    assert "no weights" in table.to_html()
    assert "<b>" not in table.to_html()
    saved = pd.read_csv(tmp_path / "main.csv")
    assert saved.loc[1, ["scene", "psnr"]].tolist() == ["'=a_<b>", pytest.approx(21.004)]


def test_the_assumed_scale_note_follows_the_flag_and_not_the_description():
    results = concat_results(
        make_run_results("garden").assign(scale="no longer assumed"),
        make_run_results("room").assign(scale="median depth", scale_is_assumed=True),
    )
    [note] = [note for note in tables.main_table(results).notes if "scale" in note]
    assert note.endswith("is assumed for room.")


def test_the_seed_table_has_the_mean_and_sample_standard_deviation():
    text = tables.seed_table(SEED_RESULTS).text["PSNR ↑"]
    assert text.to_dict() == {"garden 1/8 sfm": "20.03 ± 0.153", "Mean SD": "0.153", "Maximum SD": "0.153"}


def test_only_a_difference_beyond_seed_noise_is_bold():
    offsets = np.linspace(-0.01, 0.01, 8)
    results = concat_results(
        make_run_results(),
        make_run_results(start="union", psnr=22 + offsets),
        make_run_results(start="mvs", psnr=20.5 + offsets),
    )
    differences = tables.differences(results, "start", "sfm", SEED_RESULTS)
    table = tables.difference_table(differences, "start")
    assert table.text.loc[("garden 1/8", "union"), "PSNR ↑"] == "+2.00 [+1.99, +2.01]"
    assert table.bold.loc["garden 1/8", "PSNR ↑"].to_dict() == {"union": True, "mvs": False}
    assert "union against initialization sfm: +2.00 in PSNR" in tables.findings(differences, "start")
