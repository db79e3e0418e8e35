import logging
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import synthetic
import yaml
from report_materials import REPOSITORY_ROOT

from stereosplat import plots, tables
from stereosplat.grid import Grid
from stereosplat.grid.profile import Profile
from stereosplat.replication import beside
from stereosplat.scene import MetricScale


def test_the_paper_profile_has_116_runs(tmp_path):
    profile = Profile.load(REPOSITORY_ROOT, "paper")
    plan = Grid(**profile.grid_arguments, store=tmp_path).plan()
    assert plan["runs"].to_dict() == {"main": 72, "confidence": 8, "cap": 12, "seeds": 24, "all": 116}
    assert plan.loc["all", ["to do", "not computed"]].tolist() == [48, 68]
    assert {spec.scene for spec in profile.list_run_specs() if spec.settings.downscale != 4} == {"playroom"}


@pytest.mark.usefixtures("in_process_tasks", "scene")
def test_an_ablation_of_the_recipe_trains_and_labels_both(capture, settings, store):
    grid = Grid([str(capture)], ["fused"], False, settings, {"recipe": {"recipe": ["paper", "vr"]}}, store.root)
    assert grid.run() == []
    table = tables.ablation_table(grid.results("recipe"), "recipe")
    assert list(table.text.index.get_level_values(1)) == ["fused, paper", "fused, vr"]
    assert table.data["psnr"].nunique() == 2
    assert "not trained as standard 3DGS is" in table.to_latex()


@pytest.mark.usefixtures("in_process_tasks")
def test_shared_runs_train_once_and_a_failure_stops_no_other(prepared_scene, scene, tracer, settings, tmp_path, caplog):
    np.savez(tmp_path / "synthetic_small_1.npz", **synthetic.make_vggt_outputs(scene.train, tracer))
    settings["vggt"] = str(tmp_path / "synthetic_{scene}_{stride}.npz")
    experiments = {"broken": {"starts": ["sfm"], "downscale": 100}, "confidence": {"confidence_percentile": [0, 50]}}
    grid = Grid([prepared_scene], ["sfm", "union"], False, settings, experiments, tmp_path / "store")
    with caplog.at_level(logging.INFO, "stereosplat"):
        [failure] = grid.run()
    assert re.findall(r"\[(\d)/4\] \d:\d\d:\d\d small 1/1 ", caplog.text) == list("1234")
    assert failure.startswith("small 1/1 sfm, downscale 100")
    assert "downscale" in failure.partition(": ")[2]
    assert grid.plan().loc["all"].tolist() == [4, 2, 3, 0, 1, 0]
    assert len(list((tmp_path / "store/training").glob("*/point_cloud.ply"))) == 3
    assert grid.run(retry=False) == []

    table = tables.ablation_table(grid.results("confidence"), "confidence_percentile")
    assert list(table.text.index.get_level_values(1)) == ["sfm", "union, 0", "union, 50"]
    assert table.data["psnr"].nunique() == 3
    assert "saved predictions: synthetic_small_1.npz" in table.to_latex().replace("\\_", "_")
    assert "it failed" in grid.results("broken")["not_computed"][0]
    assert grid.seed_results().empty


@pytest.mark.usefixtures("in_process_tasks")
def test_an_assumed_scale_reaches_the_tables_notes(scene, settings, tmp_path):
    replace(scene, scale=MetricScale(1.0, "median depth", is_assumed=True)).save(tmp_path / "unmeasured")
    del settings["metres_per_unit"]
    grid = Grid([str(tmp_path / "unmeasured")], ["sfm"], False, settings, {}, tmp_path / "store")
    assert "is assumed for unmeasured" in tables.main_table(grid.complete().results()).to_html()


@pytest.mark.slow
def test_a_killed_grid_resumes_and_concurrent_grids_share_the_work(prepared_scene, settings, tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "notebooks", tmp_path / "notebooks")
    profile = {"captures": [prepared_scene], "starts": ["sfm"], "settings": settings | {"steps": 150}}
    (tmp_path / "mine.yml").write_text(yaml.safe_dump(profile | {"grid": {"seeds": {"seed": [0, 1, 2, 3]}}}))
    command = [Path(sys.executable).with_name("stereosplat"), "grid", "--profile", "mine.yml"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}

    def start_grid():
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True)

    def stat_models():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob(f"data/store/training/{'?' * 20}/*.ply")}

    killed_process = start_grid()
    next(line for line in killed_process.stderr if "[1/4]" in line)
    killed_process.kill()
    killed_process.communicate(timeout=60)  # the worker holds the pipe open, so this also waits for its exit
    earlier_models = stat_models()
    assert 1 <= len(earlier_models) < 4

    processes = [start_grid(), start_grid()]
    logs = "".join(process.communicate(timeout=300)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert earlier_models.items() < stat_models().items()
    assert logs.count("Training from") == 4 - len(earlier_models)
    assert "%|" not in logs  # no progress bars
    assert not list(tmp_path.glob("data/store/training/*.partial"))


@pytest.mark.usefixtures("in_process_tasks")
def test_a_hyperparameter_sweep_is_compared_with_the_recipes_value(prepared_scene, settings, store):
    grid = Grid([prepared_scene], ["sfm"], False, settings, {"lr": {"scale_lr": ["1e-4", 0.005]}}, store.root)
    assert grid.plan().loc["lr", ["runs", "shared"]].tolist() == [1, 1]
    results = grid.complete().results("lr")
    table = tables.ablation_table(results, "scale_lr")
    assert list(table.text.index.get_level_values(1)) == ["sfm, 0.0001", "sfm, 0.005"]
    assert table.data["psnr"].nunique() == 2
    differences = tables.differences(results, "scale_lr", grid.sweeps["lr"].baseline, grid.seed_results())
    assert tables.findings(differences, "scale_lr").startswith("sfm, 0.0001 against scale_lr 0.005")
    assert plots.gains(differences, "scale_lr").axes[0].get_yticklabels()[0].get_text() == "small 1/1: 0.0001"
    # The comparison with the paper must not average the levels.
    assert beside.select_runs(grid.results())["psnr"].tolist() == pytest.approx([table.data["psnr"][1]])
